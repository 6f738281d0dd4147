"""The input of every reading, which never includes the key."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from encoderguard.arrays import Floats
from encoderguard.embeddings import principal_axes, row_cosines, unit_rows
from encoderguard.fingerprint.basis import Basis
from encoderguard.fingerprint.detection.coordinates import Pairing
from encoderguard.fingerprint.sample import Sample
from encoderguard.similarity.alignment import linear_cka

TINY = 1e-30
"""A number that keeps a divisor above zero."""

_MAX_AXES = 512
_MIN_FIT_TO_RESCALE = 0.9  # The mean correlation. A rough copy's lengths are not the clean ones.


@dataclass(frozen=True)
class Evidence:
    """A basis, and the owner's and the suspect's view of N probes. Every column is centred."""

    basis: Basis
    features: Floats
    """The probes' features φ, as N × features."""
    clean: Floats
    """The registered N×d answers without the mark: the adapter's, or else the encoder's own."""
    suspect: Floats
    """The suspect's N answers, which may have any dimension."""
    rescaled: Floats
    """The suspect's answers at the lengths of the clean ones, if it has changed each one's length.

    Otherwise they are the same as `suspect`.
    """

    @classmethod
    def of(
        cls, basis: Basis, probes: Sample, suspect: Floats, adapted: Floats | None = None
    ) -> Self:
        """Gather the evidence from the probes and the suspect's answers to them.

        `adapted` is the adapter's answers, which replace the clean embeddings if the suspect is
        more like them. A suspect that copied an exempt account's answers, or undid the adapter, is
        more like the clean ones.
        """
        unmarked = probes.embeddings
        if adapted is not None and linear_cka(adapted, suspect) > linear_cka(unmarked, suspect):
            unmarked = adapted
        arrays = (unmarked, suspect, _at_clean_lengths(unmarked, suspect))
        return cls(basis, centred_features(basis, probes), *map(centred, arrays))

    def __len__(self) -> int:
        return len(self.clean)

    @cached_property
    def pairing(self) -> Pairing:
        """The clean coordinates that the coordinates of `rescaled` stand for."""
        return Pairing.of(self.clean, self.rescaled)

    @cached_property
    def _suspect_axes(self) -> tuple[Floats, Floats]:
        variances, axes = principal_axes(self.suspect, _MAX_AXES)
        return variances, self.suspect @ axes

    @property
    def suspect_variances(self) -> Floats:
        """The variance of each of the suspect's principal components, the largest first."""
        return self._suspect_axes[0]

    @property
    def suspect_components(self) -> Floats:
        """The suspect's principal components as N×r, which no rotation or padding changes."""
        return self._suspect_axes[1]


def centred(rows: Floats) -> Floats:
    """Return N×d rows less their mean, as float64."""
    return np.asarray(rows - rows.mean(axis=0, dtype=np.float64))


def centred_features(basis: Basis, probes: Sample) -> Floats:
    """Return the probes' features φ less their mean, as N × features, with zeros for overflows."""
    with np.errstate(all="ignore"):  # The basis is the claimant's, and may overflow.
        features = basis.features(probes.embeddings, probes.thumbnails)
    return centred(np.nan_to_num(features, posinf=0, neginf=0))


def divided_by_covariance(residuals: Floats, ridge: float) -> Floats:
    """Return N×r residuals times the inverse of their covariance, so that quiet ones count most."""
    count, width = residuals.shape
    covariance = residuals.T @ residuals / count
    # Few rows give a rough covariance, which is then trusted less.
    loading = (ridge + width / count) * np.trace(covariance) / max(width, 1) + TINY
    return np.linalg.solve(covariance + loading * np.eye(width), residuals.T).T


def _at_clean_lengths(clean: Floats, suspect: Floats) -> Floats:
    """Undo a scaling of each answer, such as to length one, if that brings it nearer the clean one.

    A suspect with fewer dimensions is compared with the first of the clean ones.
    """
    leading = clean[:, : suspect.shape[1]]
    if leading.shape != suspect.shape:
        return suspect
    rescaled = unit_rows(suspect.astype(float)) * np.linalg.norm(leading, axis=1, keepdims=True)
    columns = centred(leading).T
    fits = [row_cosines(columns, centred(each).T).mean() for each in (suspect, rescaled)]
    return rescaled if fits[1] > max(fits[0], _MIN_FIT_TO_RESCALE) else suspect
