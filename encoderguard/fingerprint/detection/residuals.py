"""The readings that seek the mark in what is left of a suspect once the clean answers explain it.

Each returns a matrix of features × directions, which is large where a sign of +1 is likely.
"""

import numpy as np
from scipy.optimize import minimize_scalar
from scipy.special import expit, log_expit

from encoderguard.arrays import Floats
from encoderguard.embeddings import principal_axes
from encoderguard.fingerprint.detection.coordinates import Pairing
from encoderguard.fingerprint.detection.evidence import Evidence, centred

_TINY = 1e-30  # Keeps a divisor above zero.
_NOISE_RIDGE = 0.1  # As a share of the residuals' mean variance.
_REGRESSION_RIDGE = 0.01
_MIN_SUSPECT_VARIANCE = 1e-3
_MAX_DIMENSIONS = 1024
_PROBES_PER_REGRESSOR = 2


def read_residual(evidence: Evidence, expected: Floats) -> Floats:
    """Read a suspect that keeps the coordinates, against the N×d answers expected without a mark.

    A copy's error is far larger than the mark, and goes with the clean components, since the copy
    shrinks whatever it cannot predict. But it does not go with the copy's own predictions of those
    components, so they take the features' place.
    """
    basis, pairing = evidence.basis, Pairing.of(evidence.clean, evidence.rescaled)
    target = expected[:, pairing.clean]
    suspect = _scaled_to_predict(evidence.rescaled[:, pairing.suspect], target)
    residuals = suspect - target
    # Along a direction that the suspect has dropped, the residual is the clean embedding itself.
    variances, axes = principal_axes(suspect)
    clean_variances = np.square(evidence.clean[:, pairing.clean] @ axes).mean(axis=0)
    if len(evidence) > len(pairing.clean):
        kept = axes[:, variances > _MIN_SUSPECT_VARIANCE * clean_variances]
        residuals = residuals @ kept @ kept.T
    features = evidence.features.copy()
    predicted = expected.copy()
    predicted[:, pairing.clean] = suspect
    features[:, : basis.components] = predicted @ basis.embedding_whitening
    gradients = _divided_by_covariance(residuals, _NOISE_RIDGE)
    return np.asarray(features.T @ gradients @ basis.directions[:, pairing.clean].T)


def _scaled_to_predict(suspect: Floats, target: Floats) -> Floats:
    """Scale a suspect's columns to predict the target's: by one factor, unless that fits badly."""
    products, squares = np.sum(suspect * target, axis=0), np.square(suspect).sum(axis=0)
    separately = suspect * (products / np.maximum(squares, _TINY))
    together = suspect * (products.sum() / max(squares.sum(), _TINY))
    errors = [np.square(each - target).sum() for each in (separately, together)]
    return separately if errors[0] < 0.8 * errors[1] else together


def read_bits(evidence: Evidence, clean: Floats, bits: Floats) -> Floats:
    """Read N×b bits, each of which says whether a coordinate of the N×d answers passes a threshold.

    `clean` is the answers that are expected without a mark, and is not centred.
    """
    pairing = Pairing.of(evidence.clean, evidence.suspect)
    values, ones = clean[:, pairing.clean].astype(float), bits[:, pairing.suspect] > 0
    ones ^= pairing.correlations < 0
    # The threshold is zero, or else it is where each coordinate has as many ones as the suspect.
    ordered, zeros = np.sort(values, axis=0), (~ones).sum(axis=0)
    around = np.take_along_axis(ordered, np.clip([zeros - 1, zeros], 0, len(values) - 1), axis=0)
    fits = [_fit_bits(values - each, ones) for each in (0, around.mean(axis=0))]
    residuals = centred(ones - min(fits, key=lambda fit: fit[0])[1])
    gradients = _divided_by_covariance(residuals, 10 * _NOISE_RIDGE)
    return np.asarray(
        evidence.features.T @ gradients @ evidence.basis.directions[:, pairing.clean].T
    )


def _fit_bits(margins: Floats, ones: Floats) -> tuple[float, Floats]:
    """Fit P(one) = σ(margin / noise), and return the loss and those probabilities."""
    margins = margins / max(margins.std(), _TINY)
    signed = np.where(ones, margins, -margins)[:: 1 + margins.size // 200_000]
    best = minimize_scalar(
        lambda log_slope: -log_expit(signed * np.exp(log_slope)).mean(),
        bounds=(-3, 6),
        options={"xatol": 0.05},
    )
    return float(best.fun), expit(margins * np.exp(best.x))


def read_regression(evidence: Evidence) -> Floats:
    """Read a suspect behind any linear map, which a regression on the clean embedding finds.

    The map absorbs all of the mark that is linear in the embedding, and leaves the other features.
    """
    basis, limit = evidence.basis, min(_MAX_DIMENSIONS, len(evidence) // _PROBES_PER_REGRESSOR)
    variances, axes = principal_axes(evidence.clean, limit)
    whitening = axes / np.sqrt(variances * len(evidence))
    clean = evidence.clean @ whitening
    suspect_variances, suspect_axes = principal_axes(evidence.rescaled, limit)
    suspect = evidence.rescaled @ (suspect_axes / np.sqrt(suspect_variances))
    coefficients = clean.T @ suspect
    gradients = _divided_by_covariance(suspect - clean @ coefficients, _REGRESSION_RIDGE)
    mapped_directions = basis.directions @ whitening @ coefficients
    reading: Floats = evidence.features.T @ gradients @ mapped_directions.T
    reading[: basis.components] = 0
    return reading


def _divided_by_covariance(residuals: Floats, ridge: float) -> Floats:
    """Return N×r residuals times the inverse of their covariance, so that quiet ones count most."""
    count, width = residuals.shape
    covariance = residuals.T @ residuals / count
    # Few rows give a rough covariance, which is then trusted less.
    loading = (ridge + width / count) * np.trace(covariance) / max(width, 1) + _TINY
    return np.linalg.solve(covariance + loading * np.eye(width), residuals.T).T
