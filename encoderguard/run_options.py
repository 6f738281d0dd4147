"""The options that the work of nearly every command takes."""

from dataclasses import dataclass

from encoderguard.progress import Progress, silent


@dataclass(frozen=True)
class RunOptions:
    """The seed and device of a piece of work, what it may overwrite or skip, and its progress."""

    seed: int = 0
    device: str = "auto"
    """`auto`, `cpu`, `cuda` or `cuda:N`."""
    force: bool = False
    """Whether an earlier output may be overwritten."""
    progress: Progress = silent
    skip_unreadable: bool = False
    """Whether images that cannot be read are left out of DATA, with a warning, or are an error."""
