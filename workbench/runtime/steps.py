"""Steps whose results are cached in files, so that an interrupted audit or experiment resumes."""

import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Generic, TypeVar

from filelock import FileLock, Timeout

from encoderguard.progress import Progress, silent
from encoderguard.storage.records import Record, canonical_hash

StoredResult = TypeVar("StoredResult", bound=Record, covariant=True)

_POLL_SECONDS = 1


def settings_hash(*settings: object) -> str:
    """Hash everything that decides a step's result, to name the step's file or folder."""
    return canonical_hash(settings)[:16]


@dataclass(frozen=True, eq=False)
class CachedStep(Generic[StoredResult]):
    """One piece of work whose result is computed once, and afterwards read from a file."""

    title: str
    path: Path
    """The result's file. Its path holds a hash of all settings, so that no other step finds it."""
    record_type: type[StoredResult]
    compute: Callable[[], StoredResult]
    needs: Sequence["CachedStep[Record]"] = ()
    """The steps that must be done before this one starts."""
    lock: Path | None = None
    """A file that is locked while the step runs, where several processes share the steps."""

    @property
    def is_done(self) -> bool:
        """Whether the step's result is in its file."""
        return self.path.exists()

    def result(self) -> StoredResult:
        """Read the result of a step that is done."""
        return self.record_type.read(self.path)


AnyStep = TypeVar("AnyStep", bound=CachedStep[Record])


def run_steps(
    steps: Sequence[AnyStep], on_start: Callable[[AnyStep], None], progress: Progress = silent
) -> None:
    """Run every step that is not done, in order. `steps` must include all that they need.

    Several processes may run the same steps at once, and each takes the first one that is free. A
    step whose process died is free again, so its error comes to light in another process.
    """
    waiting = list(steps)
    while waiting := [step for step in waiting if not step.is_done]:
        progress("Steps", len(steps) - len(waiting), len(steps))
        ready = (step for step in waiting if all(need.is_done for need in step.needs))
        if not any(_run_if_free(step, on_start) for step in ready):
            time.sleep(_POLL_SECONDS)
    progress("Steps", len(steps), len(steps))


def _run_if_free(step: AnyStep, on_start: Callable[[AnyStep], None]) -> bool:
    """Run a step and store its result. Return False if another process holds the step's lock."""
    with ExitStack() as held:
        if step.lock:
            try:
                held.enter_context(FileLock(step.lock, blocking=False))
            except Timeout:
                return False
        if not step.is_done:
            on_start(step)
            step.compute().write(step.path)
    return True
