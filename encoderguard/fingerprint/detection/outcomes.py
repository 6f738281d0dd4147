"""The settings and the results of the fingerprint test, as registrations and verdicts hold them."""

from typing import TYPE_CHECKING, Literal, Self

from pydantic import Field, field_validator

from encoderguard.fingerprint.settings import DEFAULT_SLOTS, MAX_SLOTS
from encoderguard.storage.records import Frozen, optional_field

if TYPE_CHECKING:  # It needs NumPy, which a command does not load to print its help.
    from encoderguard.fingerprint.basis import Basis

TEST_NAME = "fingerprint"
DECOYS = 1_000

ReadingName = Literal["direct", "geometry", "span", "geometry and span", "residual", "regression"]
"""The readings of embeddings, among which a registration chooses."""

_FIRST_READINGS: tuple[ReadingName, ...] = ("direct", "geometry", "span", "geometry and span")


class DetectionSettings(Frozen):
    """How many slots to trace and which readings to take, fixed before the key is drawn."""

    slots: int = Field(default=DEFAULT_SLOTS, ge=1, le=MAX_SLOTS)
    readings: tuple[ReadingName, ...] = Field(default=_FIRST_READINGS, min_length=1)
    """The readings of embeddings. The default suits a basis of version 1."""

    @classmethod
    def for_basis(cls, basis: "Basis", slots: int = DEFAULT_SLOTS) -> Self:
        """Return the settings with every reading that suits the basis."""
        if basis.format_version == 1:
            return cls(slots=slots)
        first = _FIRST_READINGS if basis.needs_images else ("direct", "geometry")
        return cls(slots=slots, readings=(*first, "residual", "regression"))

    @field_validator("readings")
    @classmethod
    def _are_usable(cls, readings: tuple[ReadingName, ...]) -> tuple[ReadingName, ...]:
        if len(set(readings)) < len(readings):
            raise ValueError("a reading is named twice")
        if set(readings) <= {"geometry", "geometry and span"}:
            raise ValueError("tracing needs the direct reading or the span, or a later one")
        return readings


class Score(Frozen):
    """A reading's statistic at one set of signs, with an upper bound on its p-value."""

    statistic: float
    """The value of T, which has mean 0 and variance 1 for signs unknown to the suspect."""
    p: float
    log10_p: float


class StatisticHistogram(Frozen):
    """A histogram of one reading's statistic at many sets of signs, in equal bins."""

    reading: str
    low: float
    high: float
    counts: list[int]
    threshold: float | None = optional_field()
    """The least statistic that is significant, or None if the reading found nothing to read."""


class FingerprintOutcome(Score):
    """The result of the fingerprint test.

    It is the best reading's score, with p multiplied by the number of readings.
    """

    method: Literal["chernoff"] = "chernoff"
    reading: str
    readings: dict[str, Score]
    """Each reading's own score, without the correction."""
    probes: int
    """The number of probe images that were read."""
    decoys: StatisticHistogram
    """The best reading's statistics under the decoy keys."""


class TracedSlot(Score):
    """A slot whose signs the suspect carries.

    Its p has been multiplied by the number of slots and by the number of readings.
    """

    slot: int
    reading: str


class Tracing(Frozen):
    """How many slots were tested, at what level, and how they all scored."""

    slots: int
    level: float
    scores: StatisticHistogram
    """Every slot's statistic, under the reading that gave the smallest p."""
