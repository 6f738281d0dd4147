"""Images in the form in which a fingerprint is fitted, measured and read."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from encoderguard.arrays import Floats, Pixels
from encoderguard.fingerprint.pixel_statistics import thumbnails
from encoderguard.images.image_set import ImageSet
from encoderguard.images.preprocessing import Preprocessing, in_batches


@dataclass(frozen=True)
class Sample:
    """The clean embeddings and the thumbnails of N images, from which their features follow."""

    embeddings: Floats
    """The N×d embeddings, before any adapter or mark."""
    thumbnails: Floats
    """The N×32×32×3 thumbnails, from −½ to ½."""

    @classmethod
    def of(
        cls, images: ImageSet | Pixels, embeddings: Floats, preprocessing: Preprocessing
    ) -> Self:
        """Make the images' thumbnails, and pair them with their clean embeddings."""
        batches = in_batches(map(preprocessing.prepare, images))
        return cls(np.asarray(embeddings), np.concatenate([thumbnails(each) for each in batches]))

    def __len__(self) -> int:
        return len(self.embeddings)
