"""Finding the files and folders that a path or glob names, each of them once."""

import glob
import os
import re
from itertools import takewhile
from pathlib import Path

_NUMBER_RANGE = re.compile(r"\{(\d+)\.\.(\d+)\}")


def find_matches(pattern: str) -> list[Path]:
    """Return the paths that a pattern names, in sorted order, without those inside another.

    Besides a glob's wildcards, the pattern may have WebDataset's ranges, such as `{000..009}`.
    """
    pattern = os.path.expanduser(pattern)  # noqa: PTH111 - pathlib's raises on an unknown user
    if os.path.lexists(pattern):
        return [Path(pattern)]
    matches = dict.fromkeys(map(Path, _glob(pattern)))
    return [path for path in matches if not any(parent in matches for parent in path.parents)]


def _glob(pattern: str) -> list[str]:
    found = sorted(glob.glob(pattern, recursive=True))  # noqa: PTH207 - the pattern may be absolute
    if found or not (match := _NUMBER_RANGE.search(pattern)):
        return found
    numbers = range(int(match[1]), int(match[2]) + 1)
    width = len(match[1])
    each = [pattern.replace(match[0], f"{number:0{width}}", 1) for number in numbers]
    # A name that matches nothing is kept, so that reading it reports the missing shard.
    return [path for one in each for path in _glob(one) or [one]]


def fixed_folder(pattern: str) -> Path:
    """Return the folder that a pattern names before its first wildcard."""
    parts = Path(os.path.expanduser(pattern)).parent.parts  # noqa: PTH111
    return Path(*takewhile(lambda part: not re.search(r"[*?[{]", part), parts))
