"""The basis: every part of a fingerprint that does not depend on the key."""

import math
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import NDArray
from pydantic import model_validator

from encoderguard.arrays import Floats
from encoderguard.fingerprint.pixel_statistics import FILTERS_SHAPE, STATISTICS, pixel_statistics
from encoderguard.images.preprocessing import Preprocessing
from encoderguard.storage.record_arrays import Array, require_shapes
from encoderguard.storage.records import Record, canonical_hash, optional_field

MAX_FEATURES = 384
MAX_DIRECTIONS = 512
MAX_PIXEL_DIRECTIONS = 16
MAX_SIGNS = 20_000

_MAX_RMS = 2  # Whitened features usually have a root mean square of 1.


class Basis(Record):
    """The features, amplitudes and directions of a mark, committed before the key exists.

    answer = z + strength · φ(x) · (amplitudes ∘ signs) · directions

    φ is k whitened principal components of the d-dimensional embedding z, then c curved features,
    which are cosines of those components, and then m whitened pixel statistics. The first k
    directions are the axes of the components. Version 1 has no curved features, and version 2 may
    lack the pixel statistics.
    """

    description = "a fingerprint's basis"
    newest_version = 2

    preprocessing: Preprocessing
    unit_length: bool
    """Whether the encoder's answers have length one, which marked answers then keep."""
    embedding_mean: Array
    embedding_whitening: Array
    """The d×k matrix that takes a centred embedding to its whitened components."""
    frequencies: Array | None = optional_field()
    """The k×c matrix that takes the whitened components to the curved features' angles."""
    phases: Array | None = optional_field()
    """The c angles that are added to those, in radians."""
    filters: Array | None = optional_field()
    """The random filters from which the pixel statistics are computed."""
    pixel_mean: Array | None = optional_field()
    pixel_whitening: Array | None = optional_field()
    """The 960×m matrix that takes centred pixel statistics to their whitened components."""
    directions: Array
    """The unit vectors along which the mark is added, as directions × d."""
    common_amplitudes: Array
    """The amplitudes, features × directions, that take the common signs in row-major order."""
    slot_amplitudes: Array
    """The amplitudes, features × directions, that take a slot's signs in row-major order."""

    @model_validator(mode="after")
    def _fits_together(self) -> Self:
        curved_part = (self.frequencies, self.phases)
        pixel_part = (self.filters, self.pixel_mean, self.pixel_whitening)
        if any(len({each is None for each in part}) > 1 for part in (curved_part, pixel_part)):
            raise ValueError(
                "frequencies and phases go together, as do filters, pixel_mean and pixel_whitening"
            )
        if self.format_version == 1 and (self.frequencies is not None or not self.needs_images):
            raise ValueError("version 1 has filters and no frequencies")
        matrices = (
            self.embedding_whitening,
            self.frequencies,
            self.pixel_whitening,
            self.directions,
        )
        if any(each is not None and (each.ndim != 2 or not each.size) for each in matrices):
            raise ValueError("its whitenings, frequencies and directions must be matrices")
        features, directions = self.pixel_rows.stop, len(self.directions)
        shapes = {
            "embedding_mean": (self.dimension,),
            "embedding_whitening": (self.dimension, self.components),
            "common_amplitudes": (features, directions),
            "slot_amplitudes": (features, directions),
        }
        if self.frequencies is not None:
            curved = self.frequencies.shape[1]
            shapes |= {"frequencies": (self.components, curved), "phases": (curved,)}
        if self.pixel_whitening is not None:
            shapes |= {
                "filters": FILTERS_SHAPE,
                "pixel_mean": (STATISTICS,),
                "pixel_whitening": (STATISTICS, self.pixel_whitening.shape[1]),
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
        if signed[self.pixel_rows].any(axis=0).sum() > MAX_PIXEL_DIRECTIONS:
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
    def pixel_rows(self) -> slice:
        """The positions of the m pixel statistics, which are the last of the features."""
        start = self.components + (0 if self.frequencies is None else self.frequencies.shape[1])
        count = 0 if self.pixel_whitening is None else self.pixel_whitening.shape[1]
        return slice(start, start + count)

    @property
    def needs_images(self) -> bool:
        """Whether the mark depends on an image's pixels, and not on its embedding alone."""
        return self.pixel_whitening is not None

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

    def features(self, embeddings: Floats, thumbnails: Floats | None = None) -> Floats:
        """Return φ as N×(k + c + m), from N clean embeddings and, if m > 0, their thumbnails."""
        parts = [
            components := _capped((embeddings - self.embedding_mean) @ self.embedding_whitening)
        ]
        if self.frequencies is not None and self.phases is not None:
            parts.append(math.sqrt(2) * np.cos(components @ self.frequencies + self.phases))
        if self.filters is not None:
            if thumbnails is None:
                raise ValueError("This basis needs the images' thumbnails.")
            assert self.pixel_mean is not None
            assert self.pixel_whitening is not None
            statistics = pixel_statistics(thumbnails, self.filters)
            parts.append(_capped((statistics - self.pixel_mean) @ self.pixel_whitening))
        return np.concatenate(parts, axis=1)


def _capped(features: Floats) -> Floats:
    """Scale down each row whose root mean square is above `_MAX_RMS`.

    An image unlike any of the owner's would otherwise get a mark of any size.
    """
    mean_squares = np.einsum("nm,nm->n", features, features) / features.shape[1]
    capped: Floats = features * (_MAX_RMS / np.sqrt(np.maximum(mean_squares, _MAX_RMS**2)))[:, None]
    return capped
