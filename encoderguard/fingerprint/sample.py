"""The owner's images, as a basis is fitted on them and a mark's cost is measured."""

from dataclasses import dataclass
from itertools import islice
from typing import Self

import numpy as np

from encoderguard.arrays import Floats, Pixels
from encoderguard.fingerprint.pixel_statistics import thumbnails
from encoderguard.images.image_set import ImageSet
from encoderguard.images.preprocessing import Preprocessing

_PIXELS_PER_BATCH = 1 << 19


@dataclass(frozen=True)
class Sample:
    embeddings: Floats
    """Clean ones."""
    thumbnails: Floats

    @classmethod
    def of(
        cls, images: ImageSet | Pixels, embeddings: Floats, preprocessing: Preprocessing
    ) -> Self:
        prepared = map(preprocessing.prepare, images)
        size = max(1, _PIXELS_PER_BATCH // preprocessing.input_size**2)
        batches = (np.stack(list(islice(prepared, size))) for _ in range(0, len(images), size))
        return cls(np.asarray(embeddings), np.concatenate([thumbnails(each) for each in batches]))

    def __len__(self) -> int:
        return len(self.embeddings)
