"""The readings of a suspect whose coordinates are the embedding's own, as numbers or as bits.

Each returns a matrix of features × directions, which is large where a sign of +1 is likely.
"""

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import minimize_scalar
from scipy.special import expit, log_expit

from encoderguard.arrays import Floats
from encoderguard.embeddings import principal_axes
from encoderguard.fingerprint.detection.evidence import (
    TINY,
    Evidence,
    centred,
    divided_by_covariance,
)

_NOISE_RIDGE, _BITS_NOISE_RIDGE = 0.1, 1  # As a share of the residuals' mean variance.
_MIN_KEPT_VARIANCE = 1e-3  # As a share of the clean variance along the same direction.
_MAX_SEPARATE_ERROR = 0.8  # As a share of the error with one factor for all coordinates.
_BITS_TO_FIT_NOISE = 200_000


def read_residual(evidence: Evidence, expected: Floats) -> Floats:
    """Read a suspect that keeps the coordinates, against the N×d answers expected without a mark.

    A copy's error is far larger than the mark, and goes with the clean components, since the copy
    shrinks whatever it cannot predict. But it does not go with the copy's own predictions of those
    components, so they take the features' place.
    """
    basis, pairing = evidence.basis, evidence.pairing
    target = expected[:, pairing.clean]
    suspect = _scaled_to_predict(evidence.rescaled[:, pairing.suspect], target)
    residuals = suspect - target
    # Along a direction that the suspect has dropped, the residual is the clean embedding itself.
    variances, axes = principal_axes(suspect)
    clean_variances = np.square(evidence.clean[:, pairing.clean] @ axes).mean(axis=0)
    if len(evidence) > len(pairing.clean):
        kept = axes[:, variances > _MIN_KEPT_VARIANCE * clean_variances]
        residuals = residuals @ kept @ kept.T
    features = evidence.features.copy()
    predicted = expected.copy()
    predicted[:, pairing.clean] = suspect
    features[:, : basis.components] = predicted @ basis.embedding_whitening
    gradients = divided_by_covariance(residuals, _NOISE_RIDGE)
    return np.asarray(features.T @ gradients @ basis.directions[:, pairing.clean].T)


def _scaled_to_predict(suspect: Floats, target: Floats) -> Floats:
    """Scale a suspect's columns to predict the target's: by one factor, unless that fits badly."""
    products, squares = np.sum(suspect * target, axis=0), np.square(suspect).sum(axis=0)
    separately = suspect * (products / np.maximum(squares, TINY))
    together = suspect * (products.sum() / max(squares.sum(), TINY))
    errors = [np.square(each - target).sum() for each in (separately, together)]
    return np.asarray(separately if errors[0] < _MAX_SEPARATE_ERROR * errors[1] else together)


def read_bits(evidence: Evidence, clean: Floats, bits: Floats) -> Floats:
    """Read N×b bits, each of which says whether a coordinate of the N×d answers passes a threshold.

    `clean` is the answers that are expected without a mark, and is not centred.
    """
    pairing = evidence.pairing
    values, ones = clean[:, pairing.clean].astype(float), bits[:, pairing.suspect] > 0
    ones ^= pairing.correlations < 0
    # The threshold is zero, or else it is where each coordinate has as many ones as the suspect.
    ordered, zeros = np.sort(values, axis=0), (~ones).sum(axis=0)
    around = np.take_along_axis(ordered, np.clip([zeros - 1, zeros], 0, len(values) - 1), axis=0)
    fits = [_fit_bits(values - each, ones) for each in (0, around.mean(axis=0))]
    residuals = centred(ones - min(fits, key=lambda fit: fit[0])[1])
    gradients = divided_by_covariance(residuals, _BITS_NOISE_RIDGE)
    return np.asarray(
        evidence.features.T @ gradients @ evidence.basis.directions[:, pairing.clean].T
    )


def _fit_bits(margins: Floats, ones: NDArray[np.bool_]) -> tuple[float, Floats]:
    """Fit P(one) = σ(margin / noise), and return the loss and those probabilities."""
    margins = margins / max(margins.std(), TINY)
    signed = np.where(ones, margins, -margins)[:: 1 + margins.size // _BITS_TO_FIT_NOISE]
    best = minimize_scalar(
        lambda log_slope: -log_expit(signed * np.exp(log_slope)).mean(),
        bounds=(-3, 6),
        options={"xatol": 0.05},
    )
    return float(best.fun), expit(margins * np.exp(best.x))
