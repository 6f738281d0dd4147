"""Numbers, chances and dates in the words of a reader who is no statistician."""

import math
from collections.abc import Sequence
from datetime import UTC, datetime

_LARGE_NUMBERS = ((10**9, "billion"), (10**6, "million"))


def counted(number: int, noun: str, plural: str | None = None) -> str:
    """Write a number with its noun, as in "1 image" and "2,000 images"."""
    return f"{number:,} {noun if number == 1 else plural or noun + 's'}"


def listed(items: Sequence[object], most: int | None = None) -> str:
    """Join items as in "1, 2 and 3". Any beyond the first `most` are only counted."""
    words = [str(each) for each in items[:most]]
    if len(items) > len(words):
        words.append(f"{len(items) - len(words):,} more")
    return " and ".join(filter(None, [", ".join(words[:-1]), *words[-1:]]))


def one_in(log10_chance: float) -> str:
    """Write a chance as in "1 in 3,400" or "1 in 12 million".

    The number is rounded down to two digits, so that the chance is never understated.
    """
    number = math.floor(10**-log10_chance * (1 + 1e-9))  # Without the margin, 0.001 gives 999.
    number -= number % 10 ** max(0, len(str(number)) - 2)
    for size, name in _LARGE_NUMBERS:
        if number >= size:
            return f"1 in {number / size:,g} {name}"
    return f"1 in {number:,}"


def long_date(time: datetime) -> str:
    """Write a time's date in UTC, as in "5 March 2026"."""
    in_utc = time.astimezone(UTC)
    return f"{in_utc.day} {in_utc:%B %Y}"


def exact_time(time: datetime) -> str:
    """Write a time to the second, in UTC."""
    return f"{time.astimezone(UTC):%Y-%m-%d %H:%M:%S} UTC"
