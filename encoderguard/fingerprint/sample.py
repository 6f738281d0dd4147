"""Images in the form in which a fingerprint is fitted, measured and read."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from encoderguard.arrays import Floats, Pixels
from encoderguard.fingerprint.basis import Basis
from encoderguard.fingerprint.pixel_statistics import thumbnails
from encoderguard.images.image_set import ImageSet
from encoderguard.images.preprocessing import Preprocessing, in_batches


@dataclass(frozen=True)
class Sample:
    """The clean embeddings and the thumbnails of N images, from which their features follow."""

    embeddings: Floats
    """The N×d embeddings, before any adapter or mark."""
    thumbnails: Floats | None = None
    """The N×32×32×3 thumbnails, from −½ to ½, or None for a mark that needs no images."""

    @classmethod
    def of(
        cls, images: ImageSet | Pixels, embeddings: Floats, preprocessing: Preprocessing
    ) -> Self:
        """Make the images' thumbnails, and pair them with their clean embeddings."""
        batches = in_batches(map(preprocessing.prepare, images))
        return cls(np.asarray(embeddings), np.concatenate([thumbnails(each) for each in batches]))

    @classmethod
    def for_basis(cls, basis: Basis, images: ImageSet | Pixels, embeddings: Floats) -> Self:
        """Return the sample that a basis needs. The images are read only if its mark uses them."""
        if basis.needs_images:
            return cls.of(images, embeddings, basis.preprocessing)
        return cls(np.asarray(embeddings))

    def first(self, count: int) -> Self:
        """Return the sample of the first `count` images."""
        small = None if self.thumbnails is None else self.thumbnails[:count]
        return type(self)(self.embeddings[:count], small)

    def __len__(self) -> int:
        return len(self.embeddings)
