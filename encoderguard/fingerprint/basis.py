"""The basis: every part of a fingerprint that does not depend on the key."""

from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import NDArray
from pydantic import model_validator

from encoderguard.arrays import Floats
from encoderguard.fingerprint.pixel_statistics import FILTERS_SHAPE, STATISTICS, pixel_statistics
from encoderguard.images.preprocessing import Preprocessing
from encoderguard.storage.record_arrays import Array, require_shapes
from encoderguard.storage.records import Record, canonical_hash

MAX_FEATURES = 256
MAX_DIRECTIONS = 512
MAX_PIXEL_DIRECTIONS = 16
MAX_SIGNS = 20_000

_MAX_RMS = 2  # Whitened features usually have a root mean square of 1.


class Basis(Record):
    """The features, amplitudes and directions of a mark, committed before the key exists.

    answer = z + strength · φ(x) · (amplitudes ∘ signs) · directions

    φ is k whitened principal components of the d-dimensional embedding z, followed by m whitened
    pixel statistics. The first k directions are the axes of those same components.
    """

    description = "a fingerprint's basis"

    preprocessing: Preprocessing
    unit_length: bool
    """Whether the encoder's answers have length one, which marked answers then keep."""
    embedding_mean: Array
    embedding_whitening: Array
    """The d×k matrix that takes a centred embedding to its whitened components."""
    filters: Array
    """The random filters from which the pixel statistics are computed."""
    pixel_mean: Array
    pixel_whitening: Array
    """The 960×m matrix that takes centred pixel statistics to their whitened components."""
    directions: Array
    """The unit vectors along which the mark is added, as directions × d."""
    common_amplitudes: Array
    """The amplitudes, features × directions, that take the common signs in row-major order."""
    slot_amplitudes: Array
    """The amplitudes, features × directions, that take a slot's signs in row-major order."""

    @model_validator(mode="after")
    def _fits_together(self) -> Self:
        matrices = (self.embedding_whitening, self.pixel_whitening, self.directions)
        if any(array.ndim != 2 or not array.size for array in matrices):
            raise ValueError("its whitenings and directions must be matrices")
        features, directions = self.components + self.pixel_whitening.shape[1], len(self.directions)
        shapes = {
            "embedding_mean": (self.dimension,),
            "embedding_whitening": (self.dimension, self.components),
            "filters": FILTERS_SHAPE,
            "pixel_mean": (STATISTICS,),
            "pixel_whitening": (STATISTICS, features - self.components),
            "common_amplitudes": (features, directions),
            "slot_amplitudes": (features, directions),
        }
        require_shapes(self, shapes)
        if features > MAX_FEATURES or not self.components <= directions <= MAX_DIRECTIONS:
            raise ValueError(
                f"it may have at most {MAX_FEATURES} features and {MAX_DIRECTIONS} directions, "
                "and needs a direction for each component"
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
        """The dimension d of the embeddings that are marked."""
        return int(self.directions.shape[1])

    @property
    def components(self) -> int:
        """The number k of features that are principal components of the embedding."""
        return int(self.embedding_whitening.shape[1])

    @property
    def common_entries(self) -> NDArray[np.bool_]:
        """The mask, features × directions, of the amplitudes that take a common sign."""
        return self.common_amplitudes > 0

    @property
    def slot_entries(self) -> NDArray[np.bool_]:
        """The mask, features × directions, of the amplitudes that take a slot's sign."""
        return self.slot_amplitudes > 0

    @cached_property
    def sha256(self) -> str:
        """The hash of the basis's canonical JSON, to which a registration commits."""
        return canonical_hash(self.model_dump(mode="json"))

    def features(self, embeddings: Floats, thumbnails: Floats) -> Floats:
        """Return φ as N×(k + m), from N clean embeddings and their images' thumbnails."""
        statistics = pixel_statistics(thumbnails, self.filters)
        parts = (
            (embeddings - self.embedding_mean) @ self.embedding_whitening,
            (statistics - self.pixel_mean) @ self.pixel_whitening,
        )
        return np.concatenate([_capped(part) for part in parts], axis=1)


def _capped(features: Floats) -> Floats:
    """Scale down each row whose root mean square is above `_MAX_RMS`.

    An image unlike any of the owner's would otherwise get a mark of any size.
    """
    mean_squares = np.einsum("nm,nm->n", features, features) / features.shape[1]
    capped: Floats = features * (_MAX_RMS / np.sqrt(np.maximum(mean_squares, _MAX_RMS**2)))[:, None]
    return capped
