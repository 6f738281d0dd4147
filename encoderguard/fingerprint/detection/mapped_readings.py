"""The readings of a suspect whose outputs are a map of the embedding, such as a classifier.

A linear map absorbs all of the mark that is linear in the embedding. The other features stay in
what a regression on the clean embedding leaves over. Each reading returns a matrix of features ×
directions, which is large where a sign of +1 is likely.
"""

import numpy as np
from scipy.optimize import minimize
from scipy.special import log_softmax

from encoderguard.arrays import Floats
from encoderguard.embeddings import principal_axes
from encoderguard.fingerprint.detection.evidence import TINY, Evidence, divided_by_covariance

_MAX_DIMENSIONS = 1024
_PROBES_PER_REGRESSOR = 2
_NOISE_RIDGE = 0.01  # As a share of the residuals' mean variance.
_MAX_CLASSES = 32  # The likeliest. A softmax over some classes has the same weights as over all.
_MAX_LOGISTIC_STEPS = 200
_LABEL_PENALTY = 10
_PROBABILITY_FLOOR = 10  # In standard deviations of the probabilities' residuals.


def read_regression(evidence: Evidence) -> Floats:
    """Read a suspect behind any linear map, which a regression on the clean embedding finds."""
    clean, whitened_directions = _whitened_clean(evidence)
    variances, axes = principal_axes(evidence.rescaled, _MAX_DIMENSIONS)
    suspect = (
        evidence.rescaled @ (axes / np.sqrt(variances))[:, : len(evidence) // _PROBES_PER_REGRESSOR]
    )
    coefficients = clean.T @ suspect / len(evidence)
    residuals = suspect - clean @ coefficients
    return _read_behind_map(evidence, residuals, whitened_directions @ coefficients)


def read_probabilities(evidence: Evidence, probabilities: Floats) -> Floats:
    """Read N×K class probabilities against a logistic regression on the clean embedding.

    Unlike their logarithms, they can still be read once they are rounded or the smallest are cut.
    """
    likeliest = np.argsort(-probabilities.sum(axis=0))[:_MAX_CLASSES]
    targets = probabilities[:, likeliest].astype(float)
    clean, whitened_directions = _whitened_clean(evidence)
    inputs = np.column_stack([clean, np.ones(len(clean))])
    totals = targets.sum(axis=1, keepdims=True)

    def predict(weights: Floats) -> Floats:
        return np.asarray(log_softmax(inputs @ weights.reshape(inputs.shape[1], -1), axis=1))

    def loss(weights: Floats) -> tuple[float, Floats]:
        logs = predict(weights)
        gradient = inputs.T @ (totals * np.exp(logs) - targets)
        return penalty * weights @ weights / 2 - np.sum(
            targets * logs
        ), gradient.ravel() + penalty * weights

    # Labels can be separated, and then have no best fit without a penalty.
    penalty = _LABEL_PENALTY if np.isin(targets, (0, 1)).all() else 0
    start = np.zeros(inputs.shape[1] * len(likeliest))
    options = {"maxfun": _MAX_LOGISTIC_STEPS, "ftol": 1e-10}
    weights = minimize(loss, start, jac=True, method="L-BFGS-B", options=options).x
    expected = totals * np.exp(predict(weights))
    # Dividing by the probability gives the change of its logit, where that is not lost in noise.
    residuals = (targets - expected) / (
        expected + _PROBABILITY_FLOOR * (targets - expected).std() + TINY
    )
    residuals -= residuals.mean(axis=1, keepdims=True)
    residuals -= inputs @ (inputs.T @ residuals) / len(inputs)
    coefficients = weights.reshape(inputs.shape[1], -1)[:-1]
    coefficients = coefficients - coefficients.mean(axis=1, keepdims=True)
    return _read_behind_map(evidence, residuals, whitened_directions @ coefficients)


def _whitened_clean(evidence: Evidence) -> tuple[Floats, Floats]:
    """Return the clean answers' whitened components as N×r, and the directions in those terms."""
    limit = min(_MAX_DIMENSIONS, len(evidence) // _PROBES_PER_REGRESSOR)
    variances, axes = principal_axes(evidence.clean, limit)
    whitening = axes / np.sqrt(variances)
    return evidence.clean @ whitening, evidence.basis.directions @ whitening


def _read_behind_map(evidence: Evidence, residuals: Floats, mapped_directions: Floats) -> Floats:
    """Seek the features that are not linear in N×r residuals, along directions × r mapped ones."""
    gradients = divided_by_covariance(residuals, _NOISE_RIDGE)
    reading: Floats = evidence.features.T @ gradients @ mapped_directions.T
    reading[: evidence.basis.components] = 0
    return reading
