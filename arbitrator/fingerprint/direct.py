"""The direct reading, for a copy that keeps the coordinates, in any order and at any scale."""

import numpy as np
from scipy.optimize import linear_sum_assignment

from arbitrator.fingerprint.evidence import Evidence
from encoderguard.arrays import Floats
from encoderguard.embeddings import unit_rows

_SHRINKAGE = 0.2
_TINY = 1e-30


def in_clean_order(clean: Floats, suspect: Floats) -> Floats:
    """Each clean coordinate gets the suspect's that stands for it, at the clean one's scale."""
    ours, theirs = (unit_rows(rows.T.astype(np.float32)) for rows in (clean, suspect))
    correlations = ours @ theirs.T
    fit = np.abs(correlations)
    if clean.shape == suspect.shape:
        # In a rough copy a coordinate can resemble another more than its own.
        fit += np.eye(len(fit)) * 2 * max(0, fit.diagonal().mean() - fit.mean())
    rows, columns = linear_sum_assignment(fit, maximize=True)
    signs = np.sign(correlations[rows, columns])
    scales = signs * clean.std(axis=0)[rows] / np.maximum(suspect.std(axis=0)[columns], _TINY)
    ordered: Floats = clean * np.abs(correlations[rows, columns]).mean()
    ordered[:, rows] = suspect[:, columns] * scales
    return ordered


def read_direct(evidence: Evidence) -> Floats:
    """Features × directions: how each feature shows in what the clean embedding leaves over."""
    directions = evidence.basis.directions.T
    clean = evidence.clean @ directions
    suspect = in_clean_order(evidence.clean, evidence.suspect) @ directions
    gains = np.sum(clean * suspect, axis=0) / np.maximum(np.square(clean).sum(axis=0), _TINY)
    residuals = suspect - gains * clean
    spreads = np.maximum(residuals.std(axis=0), _TINY)
    residuals /= spreads
    # A copy's errors along different directions go together, so each helps to cancel the others.
    noise = residuals.T @ residuals / len(evidence)
    noise = (1 - _SHRINKAGE) * noise + _SHRINKAGE * np.eye(len(noise))
    covariances = evidence.features.T @ residuals / len(evidence)
    reading: Floats = np.linalg.solve(noise, covariances.T).T / spreads
    return reading
