"""All that a reading is given. The key is no part of it."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from encoderguard.arrays import Floats
from encoderguard.embeddings import principal_axes
from encoderguard.fingerprint.basis import Basis
from encoderguard.fingerprint.sample import Sample
from encoderguard.similarity.alignment import linear_cka

_MOST_AXES = 512


@dataclass(frozen=True)
class Evidence:
    """Each array has a row for each probe, and centred columns."""

    basis: Basis
    features: Floats
    clean: Floats
    suspect: Floats

    @classmethod
    def of(
        cls, basis: Basis, probes: Sample, suspect: Floats, adapted: Floats | None = None
    ) -> Self:
        """`adapted` stands in for the clean embeddings, if the suspect is more like it.

        An exempt account's answers, or a thief who undid the adapter, are more like the clean.
        """
        unmarked = probes.embeddings
        if adapted is not None and linear_cka(adapted, suspect) > linear_cka(unmarked, suspect):
            unmarked = adapted
        with np.errstate(all="ignore"):  # The basis is the claimant's, and may overflow.
            features = basis.features(probes.embeddings, probes.thumbnails)
        features = np.nan_to_num(features, posinf=0, neginf=0)
        arrays = (features, unmarked, suspect)
        return cls(basis, *(rows - rows.mean(axis=0, dtype=np.float64) for rows in arrays))

    def __len__(self) -> int:
        return len(self.clean)

    @cached_property
    def _suspect_axes(self) -> tuple[Floats, Floats]:
        variances, axes = principal_axes(self.suspect, _MOST_AXES)
        return variances, self.suspect @ axes

    @property
    def suspect_variances(self) -> Floats:
        return self._suspect_axes[0]

    @property
    def suspect_components(self) -> Floats:
        """The suspect along its own principal axes, which no rotation or padding changes."""
        return self._suspect_axes[1]
