"""How long work reports its progress, without knowing who listens."""

from collections.abc import Callable
from typing import TypeAlias

Progress: TypeAlias = Callable[[str, int, int], None]
"""Called with the stage's name, the work done, and the total."""


def silent(stage: str, done: int, total: int) -> None:
    """The listener for callers who want no progress."""


def renamed(progress: Progress, stage: str) -> Progress:
    """Report under the caller's name for the stage."""
    return lambda _, done, total: progress(stage, done, total)


def only(progress: Progress, **names: str) -> Progress:
    """Report just the stages named by the keywords, each under its new name."""

    def report(stage: str, done: int, total: int) -> None:
        if stage in names:
            progress(names[stage], done, total)

    return report
