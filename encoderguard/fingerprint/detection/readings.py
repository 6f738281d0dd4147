"""The readings of embeddings, each of which finds the mark behind another kind of disguise.

- `direct` is for a copy that keeps the coordinates, in any order and at any scale.
- `geometry` is for a copy behind a map that roughly keeps angles, as random maps do.
- `span` is for a copy behind any linear map at all.
- `geometry and span` is the sum of the last two.
- `residual` is for bought answers or a copy that keep the coordinates, less any directions.
- `regression` is for bought answers behind any linear map.

Below, k is the number of the embedding's components in the basis, and m that of its pixel features.
"""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Self

import numpy as np

from encoderguard.arrays import Floats
from encoderguard.embeddings import principal_axes, unit_rows
from encoderguard.fingerprint.basis import Basis
from encoderguard.fingerprint.detection.aligned_readings import read_residual
from encoderguard.fingerprint.detection.coordinates import Pairing
from encoderguard.fingerprint.detection.evidence import TINY, Evidence
from encoderguard.fingerprint.detection.mapped_readings import read_regression
from encoderguard.fingerprint.detection.outcomes import ReadingName
from encoderguard.fingerprint.detection.statistic import SignStatistic

_DIRECT_SHRINKAGE = 0.2  # Moves the residuals' correlation matrix towards the identity.
_GEOMETRY_RIDGE = 3e-5  # As a share of the suspect's total variance.
_GEOMETRY_FLOOR = 0.1  # Added to each eigenvalue before its logarithm is taken.
_SPAN_RIDGE = 0.03  # As a share of the mean variance of the suspect's components.
# The span reading first regresses the clean embedding's components out of the pixel features.
_MAX_REMOVED_COMPONENTS = 512
_MIN_PROBES_PER_REMOVED_COMPONENT = 8


@dataclass(frozen=True)
class Readings:
    """The statistics that the readings yield for one suspect, ready to be tested against a key."""

    common: dict[str, SignStatistic]
    """Each reading's statistic of the common signs."""
    slot: dict[str, SignStatistic]
    """The statistics of a slot's signs. They lack `geometry` if the shear has no slot signs."""

    @classmethod
    def linear(cls, basis: Basis, matrices: Mapping[str, Floats]) -> Self:
        """Turn named matrices of features × directions into statistics that are linear in signs."""
        common, slot = (
            {name: _linear_statistic(matrix, amplitudes) for name, matrix in matrices.items()}
            for amplitudes in (basis.common_amplitudes, basis.slot_amplitudes)
        )
        return cls(common, slot)

    def __or__(self, other: Self) -> Self:
        return type(self)(self.common | other.common, self.slot | other.slot)


def take_readings(evidence: Evidence, names: Collection[ReadingName]) -> Readings:
    """Take the named readings of a suspect's embeddings, without the key."""
    basis = evidence.basis
    matrices = {"direct": _read_direct(evidence)}
    shear = np.s_[: basis.components, : basis.components]
    matrices["direct"][shear] = 0  # A copy's own errors are largest there, and would hide the rest.
    if "residual" in names:
        matrices["residual"] = read_residual(evidence, evidence.clean)
    if "regression" in names:
        matrices["regression"] = read_regression(evidence)
    span, angles = _read_span(evidence), np.zeros_like(matrices["direct"])
    inverse_spreads = np.linalg.norm(basis.embedding_whitening.astype(float), axis=0)
    angles[shear] = _read_geometry(evidence) * inverse_spreads[:, None]
    matrices["geometry"] = angles

    def statistics(amplitudes: Floats, wanted: list[ReadingName]) -> dict[str, SignStatistic]:
        found = {name: _linear_statistic(each, amplitudes) for name, each in matrices.items()}
        found["span"] = _span_statistic(span, amplitudes)
        found["geometry and span"] = found["geometry"].plus(found["span"])
        return {name: found[name] for name in wanted}

    has_slot_shear = basis.slot_entries[shear].any() and basis.format_version > 1
    tracing = [name for name in names if has_slot_shear or "geometry" not in name]
    return Readings(
        statistics(basis.common_amplitudes, list(names)), statistics(basis.slot_amplitudes, tracing)
    )


def _read_direct(evidence: Evidence) -> Floats:
    """Return how strongly each feature shows along each direction, as features × directions.

    A feature is sought in the part of the suspect that the clean embedding does not explain.
    """
    directions = evidence.basis.directions.T
    clean = evidence.clean @ directions
    suspect = _match_coordinates(evidence.clean, evidence.suspect) @ directions
    gains = np.sum(clean * suspect, axis=0) / np.maximum(np.square(clean).sum(axis=0), TINY)
    residuals = suspect - gains * clean
    spreads = np.maximum(residuals.std(axis=0), TINY)
    residuals /= spreads
    # A copy's errors along different directions go together, so each helps to cancel the others.
    noise = residuals.T @ residuals / len(evidence)
    noise = (1 - _DIRECT_SHRINKAGE) * noise + _DIRECT_SHRINKAGE * np.eye(len(noise))
    covariances = evidence.features.T @ residuals / len(evidence)
    reading: Floats = np.linalg.solve(noise, covariances.T).T / spreads
    return reading


def _match_coordinates(clean: Floats, suspect: Floats) -> Floats:
    """Return the suspect's answers as N×d, in the order and at the scale of the clean coordinates.

    Coordinates are paired by correlation. A clean one with no partner is filled in from itself.
    """
    pairing = Pairing.of(clean, suspect)
    rows, columns, signs = pairing.clean, pairing.suspect, np.sign(pairing.correlations)
    scales = signs * clean.std(axis=0)[rows] / np.maximum(suspect.std(axis=0)[columns], TINY)
    ordered: Floats = clean * np.abs(pairing.correlations).mean()
    ordered[:, rows] = suspect[:, columns] * scales
    return ordered


def _read_geometry(evidence: Evidence) -> Floats:
    """Return the k×k matrix logarithm of the cosines between the components' carriers.

    A component's carrier is the vector along which it lies in the suspect. In an unmarked copy
    the carriers are at right angles, and a mark's shear tilts each pair one way.
    """
    components = evidence.features[:, : evidence.basis.components]
    variances = evidence.suspect_variances
    covariances = components.T @ evidence.suspect_components / len(evidence)
    # Regress on the part of each component that the suspect has learnt. Otherwise the suspect's
    # errors would tilt the carriers.
    learnt = covariances / (variances + _GEOMETRY_RIDGE * variances.sum()) @ covariances.T
    carriers = unit_rows(np.linalg.pinv(learnt, rcond=1e-6, hermitian=True) @ covariances)
    # Components that were not learnt bring a few large eigenvalues, which the logarithm damps.
    eigenvalues, modes = np.linalg.eigh(carriers @ carriers.T)
    reading: Floats = modes * np.log(eigenvalues + _GEOMETRY_FLOOR) @ modes.T
    return reading


def _read_span(evidence: Evidence) -> Floats:
    """Return the m×m matrix M for which wᵀMw is how much of φ·w the suspect can express.

    Here φ is the pixel features. A copy can express the few combinations of them that the mark
    added, wherever it has put them.
    """
    if not evidence.basis.needs_images:
        return np.zeros((0, 0))
    features = evidence.features[:, evidence.basis.pixel_rows]
    removed = min(_MAX_REMOVED_COMPONENTS, len(evidence) // _MIN_PROBES_PER_REMOVED_COMPONENT)
    variances, axes = principal_axes(evidence.clean, removed)
    clean = evidence.clean @ axes / np.sqrt(variances * len(evidence))
    features = features - clean @ (clean.T @ features)
    ridge = _SPAN_RIDGE * evidence.suspect_variances.sum() / max(1, len(evidence.suspect_variances))
    whitened = evidence.suspect_components / np.sqrt(evidence.suspect_variances + ridge)
    covariances: Floats = features.T @ whitened / len(evidence)
    return covariances @ covariances.T


def _linear_statistic(reading: Floats, amplitudes: Floats) -> SignStatistic:
    """Weight each sign by its amplitude times its entry in a features × directions reading."""
    return SignStatistic.of((amplitudes * reading)[amplitudes > 0])


def _span_statistic(span: Floats, amplitudes: Floats) -> SignStatistic:
    """Build a quadratic term from the span for each direction that carries pixel features.

    The pixel features are the last m rows of the amplitudes.
    """
    entries, pixel_rows = amplitudes > 0, slice(len(amplitudes) - len(span), None)
    sign_indices = (np.cumsum(entries) - 1).reshape(entries.shape)[pixel_rows]
    pixel_amplitudes = amplitudes[pixel_rows].astype(float)
    blocks = tuple(
        (column[weights > 0], (span * np.outer(weights, weights))[weights > 0][:, weights > 0])
        for column, weights in zip(sign_indices.T, pixel_amplitudes.T, strict=True)
        if (weights > 0).any()
    )
    return SignStatistic.of(np.zeros(entries.sum()), blocks)
