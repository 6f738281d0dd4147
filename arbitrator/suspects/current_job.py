"""The link from the code that waits on a suspect to the job that the current thread is running.

Through it that code learns that the job was cancelled or is out of time, and says that the suspect
has answered.
"""

import threading
from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass

from encoderguard.errors import EncoderGuardError


class JobEndedError(EncoderGuardError):
    """Stops the work on a job whose outcome is recorded already, as after a cancellation."""


@dataclass(frozen=True)
class RunningJob:
    """A job as the code that does its work sees it."""

    ended: threading.Event
    """Set when the job has been cancelled or is out of time."""
    note_answer: Callable[[], None]
    """Records that the suspect has answered, which makes a claim count. Call it before any use of
    the answer. It raises `JobEndedError` if the job has ended."""

    def raise_if_ended(self, wait_seconds: float = 0) -> None:
        """Raise `JobEndedError` if the job has ended, or as soon as it ends within the wait."""
        if self.ended.wait(wait_seconds):
            raise JobEndedError


_NO_JOB = RunningJob(threading.Event(), note_answer=lambda: None)

current_job = ContextVar("current_job", default=_NO_JOB)
"""The job of this thread. Outside a worker it is one that never ends and records nothing."""
