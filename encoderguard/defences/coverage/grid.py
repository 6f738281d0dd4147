"""Buckets over an encoder's embeddings, and the noise that filling them brings."""

from typing import Self

import numpy as np
from pydantic import Field, PositiveFloat, model_validator

from encoderguard.arrays import Floats, Indices
from encoderguard.storage.record_arrays import Array
from encoderguard.storage.records import Record

MAX_BUCKETS = 4096


class CoverageGrid(Record):
    description = "a coverage file"

    encoder_identity: str
    mean: Array
    centres: Array
    """An embedding less the mean falls in the bucket of the centre with the largest product."""
    spared: float = Field(gt=0, lt=1)
    """The share of buckets that narrow customers stay within."""
    spared_noise: PositiveFloat
    most_noise: PositiveFloat
    """σ at that share, and from halfway between it and all buckets."""

    @model_validator(mode="after")
    def _fits_together(self) -> Self:
        if self.centres.ndim != 2 or self.centres.shape[1:] != self.mean.shape:
            raise ValueError("centres must have a row like the mean for each bucket")
        if not 2 <= len(self.centres) <= MAX_BUCKETS or self.spared_noise > self.most_noise:
            raise ValueError(f"it needs 2 to {MAX_BUCKETS} buckets, and noise that grows")
        return self

    def buckets(self, embeddings: Floats) -> Indices:
        buckets: Indices = np.argmax((embeddings - self.mean) @ self.centres.T, axis=1)
        return buckets

    def sigma(self, coverage: float) -> float:
        """Exponential in the coverage, as in Dubiński et al. (2023)."""
        still_to_go = max(0.0, 1 - 2 * (coverage - self.spared) / (1 - self.spared))
        return float(self.most_noise * (self.spared_noise / self.most_noise) ** still_to_go)
