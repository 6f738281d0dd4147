"""Noticing, from their numbered names, that a set of shards is incomplete or mixes two sets."""

import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import PurePosixPath

from encoderguard.images.readers.listing import Listing

_COUNTED = re.compile(r"(?P<start>.*?)(?P<number>\d+)-of-(?P<total>\d+).*")
# Only padded numbers count, so that `photos-2019.tar` is no shard.
_NUMBERED = re.compile(r"(?P<start>\D*(?:\d+\D+)*?)(?P<number>0\d\d+)(?P<total>)\.[a-z.]+")


def note_gaps(listing: Listing, paths: Sequence[PurePosixPath]) -> None:
    """Warn if shards named like `train-00001-of-00003` or `00001.tar` lack some of their set."""
    sets: defaultdict[PurePosixPath, defaultdict[str, set[int]]] = defaultdict(
        lambda: defaultdict(set)
    )
    for path in paths:
        if match := _COUNTED.fullmatch(path.name) or _NUMBERED.fullmatch(path.name):
            sets[path.with_name(match["start"] + "*")][match["total"]].add(int(match["number"]))
    for pattern, by_total in sets.items():
        name = listing.name_of(pattern)
        if len(by_total) > 1:
            listing.omissions.remark(
                f"{name} has the shards of {len(by_total)} different sets, so images may repeat. "
                f"Name one set by a glob, such as '{pattern.name}-of-{max(by_total)}*'."
            )
        for total, numbers in by_total.items():
            if total:  # Some sets count from one.
                first = int(max(numbers) == int(total))
                expected = range(first, first + int(total))
            else:
                expected = range(min(numbers), max(numbers) + 1)
            if (count := len(expected) - len(numbers)) > 0:
                example = next(number for number in expected if number not in numbers)
                listing.omissions.remark(
                    f"{name} lacks {count:,} of its {len(expected):,} shards, "
                    f"such as number {example}."
                )
