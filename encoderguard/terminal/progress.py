"""The display of progress on standard error: bars in a terminal, and occasional lines in a log."""

import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager

from rich import progress as rich_progress
from rich.console import Console

from encoderguard.progress import Progress
from encoderguard.run_options import RunOptions
from encoderguard.terminal.output import show_notice

_SECONDS_BETWEEN_LINES = 2.0


@contextmanager
def showing_progress(seconds_between_lines: float = _SECONDS_BETWEEN_LINES) -> Iterator[Progress]:
    """Yield a progress callback that draws bars, or prints lines if there is no terminal."""
    if not sys.stderr.isatty():
        yield _progress_as_lines(seconds_between_lines)
        return
    columns = (
        rich_progress.TextColumn("{task.description}", markup=False),
        rich_progress.BarColumn(),
        rich_progress.TaskProgressColumn(),
        rich_progress.TimeRemainingColumn(elapsed_when_finished=True),
    )
    console = Console(stderr=True)
    with rich_progress.Progress(*columns, console=console, redirect_stdout=False) as bars:
        tasks: dict[str, rich_progress.TaskID] = {}

        def update(stage: str, done: int, total: int) -> None:
            if stage not in tasks:
                tasks[stage] = bars.add_task(stage)
            bars.update(tasks[stage], completed=done, total=total)

        yield update


@contextmanager
def run_with_progress(
    seed: int = 0,
    device: str = "auto",
    force: bool = False,
    skip_unreadable: bool = False,
    seconds_between_lines: float = _SECONDS_BETWEEN_LINES,
) -> Iterator[RunOptions]:
    """Yield the options for a command's work, whose progress is shown until the context ends."""
    with showing_progress(seconds_between_lines) as progress:
        yield RunOptions(seed, device, force, progress, skip_unreadable)


def _progress_as_lines(seconds_between: float) -> Progress:
    shown: dict[str, tuple[float, str]] = {}

    def update(stage: str, done: int, total: int) -> None:
        line = f"{stage}: {done}/{total}"
        when, last = shown.get(stage, (-seconds_between, ""))
        if line != last and (done == total or time.monotonic() - when >= seconds_between):
            shown[stage] = (time.monotonic(), line)
            show_notice(line)

    return update
