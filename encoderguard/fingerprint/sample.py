"""The owner's images, as a basis is fitted on them and a mark's cost is measured."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from encoderguard.arrays import Floats, Pixels
from encoderguard.fingerprint.pixel_statistics import thumbnails
from encoderguard.images.image_set import ImageSet
from encoderguard.images.preprocessing import Preprocessing, in_batches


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
