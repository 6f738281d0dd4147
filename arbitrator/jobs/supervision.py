"""Watching a job from a second thread, which counts its time and notices that it must stop."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

import sqlalchemy as sa

from arbitrator.suspects.current_job import RunningJob, current_job

_SECONDS_BETWEEN_CHECKS = 0.5


@contextmanager
def supervised(
    may_go_on: Callable[[float], bool], note_answer: Callable[[], None]
) -> Iterator[RunningJob]:
    """Make the block the `current_job`, which ends as soon as `may_go_on` returns False.

    `may_go_on` is called twice a second, with the seconds since its last call that succeeded.
    """
    job = RunningJob(threading.Event(), note_answer)

    def watch() -> None:
        counted_until = time.monotonic()
        while not job.ended.wait(_SECONDS_BETWEEN_CHECKS):
            now = time.monotonic()
            with suppress(sa.exc.SQLAlchemyError):  # The database may be down for a while.
                if not may_go_on(now - counted_until):
                    job.ended.set()
                counted_until = now

    watcher = threading.Thread(target=watch, daemon=True)
    watcher.start()
    token = current_job.set(job)
    try:
        yield job
    finally:
        current_job.reset(token)
        job.ended.set()
        watcher.join()
