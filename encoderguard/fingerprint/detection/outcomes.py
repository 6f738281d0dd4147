"""The terms and results of the fingerprint test."""

from typing import Literal, get_args

from pydantic import Field, field_validator

from encoderguard.fingerprint.settings import DEFAULT_SLOTS, MAX_SLOTS
from encoderguard.storage.records import Frozen, optional

TEST_NAME = "fingerprint"
DECOYS = 1_000

ReadingName = Literal["direct", "geometry", "span", "geometry and span"]


class DetectionSettings(Frozen):
    """Fixed before the key is drawn."""

    slots: int = Field(default=DEFAULT_SLOTS, ge=1, le=MAX_SLOTS)
    readings: tuple[ReadingName, ...] = Field(default=get_args(ReadingName), min_length=1)

    @field_validator("readings")
    @classmethod
    def _differ(cls, readings: tuple[ReadingName, ...]) -> tuple[ReadingName, ...]:
        if len(set(readings)) < len(readings):
            raise ValueError("a reading is named twice")
        if not {"direct", "span"} & set(readings):
            raise ValueError("tracing needs the direct reading or the span")
        return readings


class Score(Frozen):
    """For signs that the suspect knows nothing of, the statistic has mean 0 and variance 1."""

    statistic: float
    p: float
    log10_p: float


class StatisticHistogram(Frozen):
    """Many statistics of one reading, in equal bins from `low` to `high`."""

    reading: ReadingName
    low: float
    high: float
    counts: list[int]
    threshold: float | None = optional()
    """The statistic that it takes. A reading that found nothing to read has none."""


class FingerprintOutcome(Score):
    """The strongest reading, with its p multiplied by the number of readings."""

    method: Literal["chernoff"] = "chernoff"
    reading: ReadingName
    readings: dict[ReadingName, Score]
    probes: int
    decoys: StatisticHistogram


class TracedSlot(Score):
    """Its p is multiplied by the numbers of slots and of their readings."""

    slot: int
    reading: ReadingName


class Tracing(Frozen):
    slots: int
    level: float
    scores: StatisticHistogram
    """Of every slot."""
