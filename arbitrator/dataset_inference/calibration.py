"""The linear algebra that the calibrated tests share: whitening, and regression on references."""

import numpy as np

from encoderguard.arrays import Floats

MIN_IMAGES_PER_PREDICTOR = 10
# Scores come from float32 embeddings. Residuals, and shares of variance, below these are rounding.
_MIN_RESIDUAL_SPREAD = 1e-5
_MIN_VARIANCE_SHARE = 1e-7


def whitening_matrix(covariance: Floats) -> Floats:
    """Return a d×k matrix that whitens, with its columns from the most variance to the least."""
    variances, directions = np.linalg.eigh(covariance)
    kept = np.flatnonzero(variances > max(variances[-1], 0) * _MIN_VARIANCE_SHARE)[::-1]
    return np.asarray(directions[:, kept] / np.sqrt(variances[kept]))


def whitened_components(rows: Floats, count: int) -> Floats:
    """Return the first `count` principal components of N×d rows, each with a variance of 1.

    Rows that span fewer directions have fewer components.
    """
    centred = rows - rows.mean(axis=0, dtype=np.float64)
    return np.asarray(centred @ whitening_matrix(centred.T @ centred / len(rows))[:, :count])


def residuals(scores: Floats, predictors: Floats) -> Floats:
    """Return what a least-squares fit on N×f predictors leaves of N or N×s scores."""
    predictors = np.column_stack([np.ones(len(scores)), predictors])
    return np.asarray(scores - predictors @ np.linalg.lstsq(predictors, scores)[0])


def standardised_mean(columns: Floats) -> Floats:
    """Return each row's mean of N×s residuals, each in units of its column's spread."""
    spreads = columns.std(axis=0)
    standardised = columns / np.where(spreads > _MIN_RESIDUAL_SPREAD, spreads, np.inf)
    return np.asarray(standardised.mean(axis=1))
