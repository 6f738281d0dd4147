"""All of a fingerprint but its signs. The owner commits to it before the key exists."""

from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import NDArray
from pydantic import model_validator

from encoderguard.arrays import Floats
from encoderguard.fingerprint import pixel_statistics
from encoderguard.images.preprocessing import Preprocessing
from encoderguard.storage.record_arrays import Array, require_shapes
from encoderguard.storage.records import Record, canonical_hash

MAX_FEATURES = 256
MAX_DIRECTIONS = 512
MAX_PIXEL_DIRECTIONS = 16
MAX_SIGNS = 20_000

_LONGEST = 2  # Times the usual length of an image's features.


class Basis(Record):
    """answer = z + strength · φ(x) · (amplitudes ∘ signs) · directions.

    φ is k whitened principal components of z, and then whitened pixel statistics. The first k
    directions are those same components.
    """

    description = "a fingerprint's basis"

    preprocessing: Preprocessing
    unit_length: bool
    """Whether the encoder's answers have length one, which marked answers then keep."""
    embedding_mean: Array
    embedding_whitening: Array
    filters: Array
    pixel_mean: Array
    pixel_whitening: Array
    directions: Array
    common_amplitudes: Array
    slot_amplitudes: Array
    """These two are features × directions. An entry above 0 takes a sign, in row-major order."""

    @model_validator(mode="after")
    def _fits_together(self) -> Self:
        wanted_axes = (self.embedding_whitening, self.pixel_whitening, self.directions)
        if any(array.ndim != 2 or not array.size for array in wanted_axes):
            raise ValueError("its whitenings and directions must be matrices")
        features, directions = self.components + self.pixel_whitening.shape[1], len(self.directions)
        shapes = {
            "embedding_mean": (self.dimension,),
            "embedding_whitening": (self.dimension, self.components),
            "filters": (
                pixel_statistics.SCALES,
                pixel_statistics.PATCH + 1,
                pixel_statistics.FILTERS,
            ),
            "pixel_mean": (pixel_statistics.COUNT,),
            "pixel_whitening": (pixel_statistics.COUNT, features - self.components),
            "common_amplitudes": (features, directions),
            "slot_amplitudes": (features, directions),
        }
        require_shapes(self, shapes)
        if features > MAX_FEATURES or not self.components <= directions <= MAX_DIRECTIONS:
            raise ValueError(
                f"it may have {MAX_FEATURES} features, and from as many directions as components "
                f"to {MAX_DIRECTIONS}"
            )
        if (self.common_entries & self.slot_entries).any():
            raise ValueError("no entry may be both common and a slot's")
        signed = self.common_entries | self.slot_entries
        if not (self.common_entries.any() and self.slot_entries.any()) or signed.sum() > MAX_SIGNS:
            raise ValueError(f"it needs common signs and a slot's, and {MAX_SIGNS:,} at most")
        if signed[self.components :].any(axis=0).sum() > MAX_PIXEL_DIRECTIONS:
            raise ValueError(f"pixel features may go along {MAX_PIXEL_DIRECTIONS} directions")
        return self

    @property
    def dimension(self) -> int:
        return int(self.directions.shape[1])

    @property
    def components(self) -> int:
        return int(self.embedding_whitening.shape[1])

    @property
    def common_entries(self) -> NDArray[np.bool_]:
        return self.common_amplitudes > 0

    @property
    def slot_entries(self) -> NDArray[np.bool_]:
        return self.slot_amplitudes > 0

    @cached_property
    def sha256(self) -> str:
        return canonical_hash(self.model_dump(mode="json"))

    def features(self, embeddings: Floats, thumbnails: Floats) -> Floats:
        """φ, for N clean embeddings and their images."""
        statistics = pixel_statistics.pixel_statistics(thumbnails, self.filters)
        parts = (
            (embeddings - self.embedding_mean) @ self.embedding_whitening,
            (statistics - self.pixel_mean) @ self.pixel_whitening,
        )
        return np.concatenate([_capped(part) for part in parts], axis=1)


def _capped(features: Floats) -> Floats:
    """An image unlike any of the owner's would otherwise get a mark of any size."""
    mean_squares = np.einsum("nm,nm->n", features, features) / features.shape[1]
    capped: Floats = features * (_LONGEST / np.sqrt(np.maximum(mean_squares, _LONGEST**2)))[:, None]
    return capped
