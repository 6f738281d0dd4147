"""The coverage file: buckets over an encoder's embeddings, and the noise for filling them."""

from typing import Self

import numpy as np
from pydantic import Field, PositiveFloat, model_validator

from encoderguard.arrays import Floats, Indices
from encoderguard.storage.record_arrays import Array
from encoderguard.storage.records import Record

MAX_BUCKETS = 4096


class CoverageGrid(Record):
    """One encoder's buckets, and the noise that an account gets as it fills them."""

    description = "a coverage file"

    encoder_identity: str
    mean: Array
    """The mean of the owner's embeddings."""
    centres: Array
    """The buckets' centres as buckets × d, relative to `mean`."""
    spared: float = Field(gt=0, lt=1)
    """The share of the buckets that narrow customers stay within."""
    spared_noise: PositiveFloat
    """The noise's σ at the spared share."""
    most_noise: PositiveFloat
    """The noise's largest σ, which it reaches halfway between the spared share and all buckets."""

    @model_validator(mode="after")
    def _fits_together(self) -> Self:
        if self.centres.ndim != 2 or self.centres.shape[1:] != self.mean.shape:
            raise ValueError("centres must have a row like the mean for each bucket")
        if not 2 <= len(self.centres) <= MAX_BUCKETS or self.spared_noise > self.most_noise:
            raise ValueError(f"it needs 2 to {MAX_BUCKETS} buckets, and noise that grows")
        return self

    def buckets(self, embeddings: Floats) -> Indices:
        """Return each embedding's bucket: the centre with the largest product, after centring."""
        buckets: Indices = np.argmax((embeddings - self.mean) @ self.centres.T, axis=1)
        return buckets

    def sigma(self, coverage: float) -> float:
        """Return the noise's σ for an account that has filled this share of the buckets.

        σ grows exponentially with the share, as in Dubiński et al. (2023).
        """
        still_to_go = max(0.0, 1 - 2 * (coverage - self.spared) / (1 - self.spared))
        return float(self.most_noise * (self.spared_noise / self.most_noise) ** still_to_go)
