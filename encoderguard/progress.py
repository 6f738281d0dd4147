"""Progress callbacks, through which a long task reports without knowing who listens."""

from collections.abc import Callable
from typing import TypeAlias

Progress: TypeAlias = Callable[[str, int, int], None]
"""A callback that takes the name of a stage, the units of work done, and their total."""


def silent(stage: str, done: int, total: int) -> None:
    """Ignore a report of progress. This is the callback for callers who want none."""


def as_stage(progress: Progress, stage: str) -> Progress:
    """Return a callback that passes every report on to `progress` under the name `stage`."""
    return lambda _, done, total: progress(stage, done, total)


def only_stages(progress: Progress, **names: str) -> Progress:
    """Return a callback that passes on only the stages that the keywords name, each renamed.

    For example, `Training="Training the copy"` passes on the stage "Training" under the longer
    name.
    """

    def report(stage: str, done: int, total: int) -> None:
        if stage in names:
            progress(names[stage], done, total)

    return report
