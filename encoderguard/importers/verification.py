"""Comparing an imported encoder with embeddings from the user's own code."""

from dataclasses import dataclass
from typing import Self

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
    """How closely an imported encoder's embeddings match those that were expected."""

    images: int
    """The number of images that were compared."""
    mean_cosine: float
    """The mean, over the images, of the cosine between the imported and the expected embedding."""
    least_cosine: float
    """The lowest cosine, over the images, between the imported and the expected embedding."""
    length_ratio: float
    """The ratio of an imported embedding's length to the expected one's that is furthest from 1."""

    @classmethod
    def between(cls, found: Floats, expected: Floats) -> Self:
        """Measure how closely N×d embeddings match the N×d that were expected."""
        found, expected = found.astype(np.float64), expected.astype(np.float64)
        cosines = row_cosines(found, expected).clip(max=1)
        lengths = np.linalg.norm(found, axis=1).clip(1e-30)
        expected_lengths = np.linalg.norm(expected, axis=1).clip(1e-30)
        ratio = float(max(lengths / expected_lengths, key=lambda ratio: abs(ratio - 1)))
        return cls(len(found), float(cosines.mean()), float(cosines.min()), ratio)

    @property
    def error(self) -> float:
        """The error that ranks guesses: 1 − mean cosine, plus a trace for a wrong length."""
        return 1 - self.mean_cosine + 1e-6 * min(1, abs(self.length_ratio - 1))

    @property
    def fault(self) -> str | None:
        """Why the match is not good enough, as part of a message, or None if it is."""
        if self.least_cosine < MIN_COSINE:
            return (
                f"the cosine is {self.mean_cosine:.5f} on average and {self.least_cosine:.5f} at "
                f"least, where {MIN_COSINE} is needed"
            )
        if abs(self.length_ratio - 1) > _LENGTH_TOLERANCE:
            return f"an embedding is {self.length_ratio:.3g} times as long as expected"
        return None


@dataclass(frozen=True)
class Expectation:
    """The images of `--check`, with the N×d embeddings of `--expect` that they should get."""

    images: ImageSet
    embeddings: Floats

    def __post_init__(self) -> None:
        if len(self.embeddings) != len(self.images):
            raise DataError(
                f"--expect has {len(self.embeddings):,} rows, and --check {len(self.images):,} "
                "images. Give one row for each, in the order of their paths."
            )

    def compare(self, encoder: Encoder, progress: Progress = silent) -> Agreement:
        """Embed the images with the encoder, and measure how closely the embeddings match."""
        if encoder.spec.dimension != self.embeddings.shape[1]:
            raise EncoderError(
                f"--expect has dimension {self.embeddings.shape[1]}, and the import "
                f"{encoder.spec.dimension}. Check --head and --pool."
            )
        return Agreement.between(encoder.embed(self.images, progress), self.embeddings)
