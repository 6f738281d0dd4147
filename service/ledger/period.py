"""The ledger's days, months and times, all in UTC, and the range of days that a report covers."""

from dataclasses import dataclass
from datetime import UTC, date, datetime
from typing import Self

from encoderguard.errors import EncoderGuardError

_MAX_QUOTED_LENGTH = 40


def iso_time(seconds: float) -> str:
    """Write a time in seconds since 1970 as ISO 8601, to the second and in UTC."""
    return f"{datetime.fromtimestamp(seconds, UTC):%Y-%m-%dT%H:%M:%SZ}"


def today() -> str:
    """Return the present date in UTC, as YYYY-MM-DD."""
    return datetime.now(UTC).date().isoformat()


def month_of(day: str) -> str:
    """Return the month of a YYYY-MM-DD date, as YYYY-MM."""
    return day[:7]


@dataclass(frozen=True)
class Period:
    """The days from `start` to `end`, both included. None leaves that end open."""

    start: date | None = None
    end: date | None = None

    def __post_init__(self) -> None:
        if self.first_day > self.last_day:
            raise EncoderGuardError(
                f"The period starts on {self.start}, after its end, {self.end}."
            )

    @classmethod
    def parse(cls, start: str | None, end: str | None) -> Self:
        """Return the period between two dates that a user typed."""
        return cls(_parse_date(start), _parse_date(end))

    @property
    def first_day(self) -> str:
        """The period's first day as the ledger spells it, which sorts as text."""
        return (self.start or date.min).isoformat()

    @property
    def last_day(self) -> str:
        """The period's last day as the ledger spells it, which sorts as text."""
        return (self.end or date.max).isoformat()

    def __contains__(self, day: str) -> bool:
        return self.first_day <= day <= self.last_day


def _parse_date(text: str | None) -> date | None:
    try:
        return None if text is None else date.fromisoformat(text)
    except ValueError:
        quoted = repr((text or "")[:_MAX_QUOTED_LENGTH])
        raise EncoderGuardError(f"{quoted} is not a date. Write it as YYYY-MM-DD.") from None
