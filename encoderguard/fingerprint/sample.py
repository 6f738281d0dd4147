"""The owner's images, as a basis is fitted on them and a mark's cost is measured."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from typing import Self

import numpy as np

from encoderguard.arrays import Floats, Pixels
from encoderguard.fingerprint.pixel_statistics import thumbnails
from encoderguard.images.image_set import ImageSet
from encoderguard.images.preprocessing import Preprocessing

_PIXELS_PER_BATCH = 1 << 19


def in_batches(prepared: Iterator[Pixels]) -> Iterator[Pixels]:
    for first in prepared:
        yield np.stack([first, *islice(prepared, _PIXELS_PER_BATCH // len(first) ** 2)])


@dataclass(frozen=True)
class Sample:
    embeddings: Floats
    """Clean ones."""
    thumbnails: Floats

    @classmethod
    def of(
        cls, images: ImageSet | Pixels, embeddings: Floats, preprocessing: Preprocessing
    ) -> Self:
        batches = in_batches(map(preprocessing.prepare, images))
        return cls(np.asarray(embeddings), np.concatenate([thumbnails(each) for each in batches]))

    def __len__(self) -> int:
        return len(self.embeddings)
