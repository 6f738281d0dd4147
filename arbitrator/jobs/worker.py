"""Running one job from the queue: counting its attempts, and recording its progress and outcome."""

import logging
import math
import time
from contextlib import suppress
from typing import Any

import sqlalchemy as sa

from arbitrator import schemas
from arbitrator.claims.evaluate import evaluate_claim
from arbitrator.claims.references import prepare_references
from arbitrator.context import Context
from arbitrator.jobs.analyses import run_comparison, run_inference
from arbitrator.schemas import JOB_KINDS, MAX_ATTEMPTS, AnyJob, Claim, Job, JobProgress
from arbitrator.suspects.remote.answer_store import UnusableAnswersError
from encoderguard.errors import EncoderGuardError
from encoderguard.progress import Progress

logger = logging.getLogger(__name__)

_SECONDS_BETWEEN_REPORTS = 0.5


class Worker:
    """Runs what the queue hands it, and keeps each job's entry in the registry up to date."""

    def __init__(self, context: Context) -> None:
        self._context = context

    def run(self, party: str, entry_id: str) -> None:
        """Run the job with this id, or train the references of this enrolment or registration."""
        if kind := JOB_KINDS.get(entry_id.partition("_")[0]):
            self._run_job(party, self._context.registry.get(party, kind, entry_id))
        else:
            self._prepare_references(party, entry_id)

    def give_up(self, party: str, job: AnyJob) -> AnyJob:
        """Fail a job that was interrupted too often, unless it is finished, and return it."""
        return self._fail(party, job, "The job was interrupted too often. Submit it again.")

    def _run_job(self, party: str, job: Job[Any, Any]) -> None:
        if job.is_finished:
            self._context.suspect_keys.delete(job.id)
            return
        if job.attempts >= MAX_ATTEMPTS:
            self.give_up(party, job)
            return
        starting = JobProgress(name="Starting", done=0, total=1)
        job = self._update(
            party, job, status="running", progress=starting, attempts=job.attempts + 1
        )
        try:
            result = self._compute(party, job, self._progress_recorder(party, job))
        except EncoderGuardError as error:
            resumable = not isinstance(error, UnusableAnswersError)
            self._fail(party, job, str(error), resumable=resumable)
        except sa.exc.OperationalError:
            raise  # The database is down, and the queue will try again.
        except Exception:
            logger.exception("%s failed.", job.id)
            self._fail(party, job, "The arbitrator failed. Its log has the cause.")
        else:
            self._finish(party, job, status="done", result=result)

    def _compute(self, party: str, job: Job[Any, Any], progress: Progress) -> object:
        match job:
            case Claim():
                return evaluate_claim(self._context, party, job, progress)
            case schemas.ComparisonJob():
                return run_comparison(self._context, job.request, progress)
            case schemas.InferenceJob():
                return run_inference(self._context, job.request, progress)
        raise TypeError(f"Not a kind of job: {job.kind}")

    def _prepare_references(self, party: str, entry_id: str) -> None:
        """Train an entry's references, and raise no error if that fails.

        The first claim trains any that are missing, and can tell the owner of a fault.
        """
        try:
            with suppress(EncoderGuardError):
                prepare_references(self._context, party, entry_id)
        except Exception:
            logger.exception("The references of %s failed.", entry_id)

    def _fail(self, party: str, job: AnyJob, error: str, *, resumable: bool = True) -> AnyJob:
        is_remote = isinstance(job, Claim) and job.request.is_remote
        remote_fields = {"resumable": resumable} if is_remote else {}
        # The error may quote an upload or an API, and JSON can spell text that UTF-8 cannot.
        error = error.encode(errors="backslashreplace").decode()
        return self._finish(party, job, status="failed", error=error, **remote_fields)

    def _finish(self, party: str, job: AnyJob, **outcome: object) -> AnyJob:
        """Delete the job's key to its suspect's API, and then record the outcome.

        The key goes first, since what is left to do after a crash between the two needs no key.
        """
        self._context.suspect_keys.delete(job.id)
        return self._update(party, job, progress=None, **outcome)

    def _update(self, party: str, job: AnyJob, **fields: object) -> AnyJob:
        """Change a job's fields in the registry, unless the job is finished.

        So if two workers run the same claim, only one of them gives it a verdict.
        """
        with self._context.registry.records(party) as records:
            stored = records.get(type(job), job.id)
            return stored if stored.is_finished else records.update(stored, **fields)

    def _progress_recorder(self, party: str, job: Job[Any, Any]) -> Progress:
        reported_at = -math.inf

        def report(name: str, done: int, total: int) -> None:
            nonlocal reported_at
            if time.monotonic() - reported_at >= _SECONDS_BETWEEN_REPORTS:
                progress = JobProgress(name=name, done=done, total=total)
                with suppress(sa.exc.OperationalError):
                    self._update(party, job, progress=progress)
                reported_at = time.monotonic()

        return report
