"""The readings by name, each as a form in the common signs and one in a slot's."""

from collections.abc import Collection
from dataclasses import dataclass

import numpy as np
from scipy.optimize import linear_sum_assignment

from encoderguard.arrays import Floats
from encoderguard.embeddings import principal_axes, unit_rows
from encoderguard.fingerprint.detection.evidence import Evidence
from encoderguard.fingerprint.detection.outcomes import ReadingName
from encoderguard.fingerprint.detection.statistic import SignStatistic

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


_GEOMETRY_RIDGE = 3e-5
_FLOOR = 0.1


def read_geometry(evidence: Evidence) -> Floats:
    """Components × components: the cosine between the vectors that carry two of them.

    In a clean copy those are at right angles, and a mark's shear tilts each pair one way.
    """
    components = evidence.features[:, : evidence.basis.components]
    variances = evidence.suspect_variances
    covariances = components.T @ evidence.suspect_components / len(evidence)
    # Against the part of each component that the suspect has learnt, or its errors would tilt them.
    learnt = covariances / (variances + _GEOMETRY_RIDGE * variances.sum()) @ covariances.T
    carriers = unit_rows(np.linalg.pinv(learnt, rcond=1e-6, hermitian=True) @ covariances)
    # The logarithm damps the few large modes that components which were not learnt bring.
    eigenvalues, modes = np.linalg.eigh(carriers @ carriers.T)
    reading: Floats = modes * np.log(eigenvalues + _FLOOR) @ modes.T
    return reading


_MOST_REMOVED = 512
_PROBES_PER_REMOVED = 8
_SPAN_RIDGE = 0.03


def read_span(evidence: Evidence) -> Floats:
    """Pixel features × pixel features: M, where wᵀMw is how much of φ·w the suspect can express.

    A copy can express the few combinations that the mark added, wherever it has put them.
    """
    features = evidence.features[:, evidence.basis.components :]
    removed = min(_MOST_REMOVED, len(evidence) // _PROBES_PER_REMOVED)
    variances, axes = principal_axes(evidence.clean, removed)
    clean = evidence.clean @ axes / np.sqrt(variances * len(evidence))
    features = features - clean @ (clean.T @ features)
    spreads = evidence.suspect_variances
    whitened = evidence.suspect_components / np.sqrt(
        spreads + _SPAN_RIDGE * spreads.sum() / max(1, len(spreads))
    )
    covariances: Floats = features.T @ whitened / len(evidence)
    return covariances @ covariances.T


@dataclass(frozen=True)
class Readings:
    common: dict[ReadingName, SignStatistic]
    slot: dict[ReadingName, SignStatistic]
    """A slot has no signs in the shear, and so no geometry."""


def take_readings(evidence: Evidence, names: Collection[ReadingName]) -> Readings:
    basis = evidence.basis
    direct, span = read_direct(evidence), read_span(evidence)
    shear = np.s_[: basis.components, : basis.components]
    direct[shear] = 0  # A copy's own errors are largest there, and would drown the rest.

    def forms(amplitudes: Floats) -> dict[ReadingName, SignStatistic]:
        return {"direct": _linear_form(direct, amplitudes), "span": _span_form(span, amplitudes)}

    common, slot = forms(basis.common_amplitudes), forms(basis.slot_amplitudes)
    angles = np.zeros_like(direct)
    inverse_spreads = np.linalg.norm(basis.embedding_whitening.astype(float), axis=0)
    angles[shear] = read_geometry(evidence) * inverse_spreads[:, None]
    common["geometry"] = _linear_form(angles, basis.common_amplitudes)
    common["geometry and span"] = common["geometry"].plus(common["span"])
    return Readings(
        {name: common[name] for name in names}, {name: slot[name] for name in names if name in slot}
    )


def _linear_form(reading: Floats, amplitudes: Floats) -> SignStatistic:
    return SignStatistic.of((amplitudes * reading)[amplitudes > 0])


def _span_form(span: Floats, amplitudes: Floats) -> SignStatistic:
    """One block for each direction that carries pixel features, which are the last rows."""
    entries = amplitudes > 0
    places = (np.cumsum(entries) - 1).reshape(entries.shape)[-len(span) :]
    blocks = tuple(
        (column[weights > 0], (span * np.outer(weights, weights))[weights > 0][:, weights > 0])
        for column, weights in zip(places.T, amplitudes[-len(span) :].T.astype(float), strict=True)
        if (weights > 0).any()
    )
    return SignStatistic.of(np.zeros(entries.sum()), blocks)
