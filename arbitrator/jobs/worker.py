"""One job's life at a worker: its attempts, its progress, and its one outcome."""

import logging
import math
import time
from contextlib import suppress
from typing import Any, TypeVar

import sqlalchemy as sa

from arbitrator.claims.evaluate import Casework
from arbitrator.context import Context
from arbitrator.schemas import (
    MAX_ATTEMPTS,
    Claim,
    ComparisonJob,
    InferenceJob,
    Job,
    JobProgress,
    RemoteSuspect,
)
from arbitrator.suspects.remote.answer_store import UnusableAnswersError
from encoderguard.errors import EncoderGuardError
from encoderguard.progress import Progress

logger = logging.getLogger(__name__)

AnyJob = TypeVar("AnyJob", bound=Job[Any, Any])

JOB_KINDS: dict[str, type[Job[Any, Any]]] = {
    kind.kind: kind for kind in (Claim, ComparisonJob, InferenceJob)
}
_SECONDS_BETWEEN_REPORTS = 0.5


class Worker:
    def __init__(self, office: Context) -> None:
        self._registry = office.registry
        self._suspect_keys = office.suspect_keys
        self._casework = Casework(office)

    def run(self, party: str, entry_id: str) -> None:
        kind = JOB_KINDS.get(entry_id.partition("_")[0])
        if kind is None:
            self._prepare(party, entry_id)
            return
        job = self._registry.get(party, kind, entry_id)
        if job.is_finished or job.attempts >= MAX_ATTEMPTS:
            self.give_up(party, job)
            return
        starting = JobProgress(name="Starting", done=0, total=1)
        job = self._change(
            party, job, status="running", progress=starting, attempts=job.attempts + 1
        )
        try:
            result = self._compute(party, job, self._reporter(party, job))
        except EncoderGuardError as error:
            self._fail(
                party, job, str(error), resumable=not isinstance(error, UnusableAnswersError)
            )
        except sa.exc.OperationalError:
            raise
        except Exception:
            logger.exception("%s failed.", job.id)
            self._fail(party, job, "The arbitrator failed. Its log has the cause.")
        else:
            self._finish(party, job, status="done", result=result)

    def _prepare(self, party: str, entry_id: str) -> None:
        """What is not done here is done by the first claim, which can tell the owner of a fault."""
        try:
            with suppress(EncoderGuardError):
                self._casework.prepare(party, entry_id)
        except Exception:
            logger.exception("The references of %s failed.", entry_id)

    def give_up(self, party: str, job: AnyJob) -> AnyJob:
        return self._fail(party, job, "The job was interrupted too often. Submit it again.")

    def _fail(self, party: str, job: AnyJob, error: str, *, resumable: bool = True) -> AnyJob:
        is_remote = isinstance(job, Claim) and isinstance(job.request.suspect, RemoteSuspect)
        more = {"resumable": resumable} if is_remote else {}
        # It may quote an upload or an API, and JSON can spell text that UTF-8 cannot.
        error = error.encode(errors="backslashreplace").decode()
        return self._finish(party, job, status="failed", error=error, **more)

    def _finish(self, party: str, job: AnyJob, **outcome: object) -> AnyJob:
        """The key goes first: what is left to do after a crash in between needs none."""
        self._suspect_keys.forget(job.id)
        return self._change(party, job, progress=None, **outcome)

    def _change(self, party: str, job: AnyJob, **fields: object) -> AnyJob:
        """A finished job never changes, so of two workers that run it only one gives a verdict."""
        with self._registry.records(party) as records:
            stored = records.get(type(job), job.id)
            return stored if stored.is_finished else records.change(stored, **fields)

    def _compute(self, party: str, job: Job[Any, Any], progress: Progress) -> object:
        match job:
            case Claim():
                return self._casework.judge(party, job, progress)
            case ComparisonJob():
                return self._casework.compare(job, progress)
            case InferenceJob():
                return self._casework.infer(job, progress)
        raise TypeError(f"No casework for {job.kind}")

    def _reporter(self, party: str, job: Job[Any, Any]) -> Progress:
        reported_at = -math.inf

        def report(name: str, done: int, total: int) -> None:
            nonlocal reported_at
            if time.monotonic() - reported_at >= _SECONDS_BETWEEN_REPORTS:
                with suppress(sa.exc.OperationalError):
                    self._change(
                        party, job, progress=JobProgress(name=name, done=done, total=total)
                    )
                reported_at = time.monotonic()

        return report
