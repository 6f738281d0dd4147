"""What an owner chooses for a fingerprint, and what it then costs customers."""

from typing import Annotated

from pydantic import Field

from encoderguard.storage.records import Frozen, optional

DEFAULT_SLOTS = 1_000
MAX_SLOTS = 100_000
MAX_PROBES = 4_000  # Mutual information is quadratic in it.
NEIGHBOURS = 10
COLLECTION_SIZE = 5_000

Key = Annotated[str, Field(pattern=r"^[0-9a-f]{64}$")]


class QualityLimits(Frozen):
    """The least that marked answers must keep of clean ones."""

    cosine: float = Field(default=0.995, gt=0, lt=1)
    recall: float = Field(default=0.9, ge=0, lt=1)
    """Of each image's `NEIGHBOURS` nearest, among `COLLECTION` images."""


class MarkCost(Frozen):
    cosine: float
    recall: float
    images: int
    clean_probe: float | None = optional()
    marked_probe: float | None = optional()
    """These two are in percent, where the images have labels."""
