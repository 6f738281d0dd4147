"""Comparing an imported encoder with embeddings from the user's own code."""

from dataclasses import dataclass

import numpy as np

from encoderguard.arrays import Floats
from encoderguard.embeddings import row_cosines
from encoderguard.encoders.encoder import Encoder
from encoderguard.errors import DataError, EncoderError
from encoderguard.images.image_set import ImageSet
from encoderguard.progress import Progress, silent

MIN_COSINE = 0.9999
_LENGTH_TOLERANCE = 0.02


@dataclass(frozen=True)
class Agreement:
    images: int
    mean_cosine: float
    least_cosine: float
    length_ratio: float
    """An imported embedding's length over the expected one's, where that is furthest from 1."""

    @property
    def error(self) -> float:
        """For telling the better of two guesses. A wrong length matters least."""
        return 1 - self.mean_cosine + 1e-6 * min(1, abs(self.length_ratio - 1))

    @property
    def fault(self) -> str | None:
        if self.least_cosine < MIN_COSINE:
            return (
                f"the cosine is {self.mean_cosine:.5f} on average and {self.least_cosine:.5f} at "
                f"least, where {MIN_COSINE} is needed"
            )
        if abs(self.length_ratio - 1) > _LENGTH_TOLERANCE:
            return f"an embedding is {self.length_ratio:.3g} times as long"
        return None


@dataclass(frozen=True)
class Expectation:
    images: ImageSet
    embeddings: Floats

    def __post_init__(self) -> None:
        if len(self.embeddings) != len(self.images):
            raise DataError(
                f"--expect has {len(self.embeddings):,} rows, and --check {len(self.images):,} "
                "images. Give one row for each, in the order of their paths."
            )

    def first(self, count: int) -> "Expectation":
        return Expectation(self.images.select(slice(count)), self.embeddings[:count])

    def compare(self, encoder: Encoder, progress: Progress = silent) -> Agreement:
        if encoder.spec.dimension != self.embeddings.shape[1]:
            raise EncoderError(
                f"--expect has dimension {self.embeddings.shape[1]}, and the import "
                f"{encoder.spec.dimension}. Check --head and --pool."
            )
        found = encoder.embed(self.images, progress)
        cosines = row_cosines(found, self.embeddings)
        ours, theirs = (
            np.linalg.norm(rows, axis=1).clip(1e-30) for rows in (found, self.embeddings)
        )
        ratio = float(max(ours / theirs, key=lambda ratio: abs(ratio - 1)))
        return Agreement(len(found), float(cosines.mean()), float(cosines.min()), ratio)
