"""Running one job from the queue: counting its attempts, and recording its progress and outcome."""

import logging
import math
import time
from contextlib import suppress
from functools import partial
from typing import Any, Literal, get_args

import sqlalchemy as sa

from arbitrator import schemas
from arbitrator.claims.evaluate import evaluate_claim
from arbitrator.claims.references import prepare_references
from arbitrator.claims.suspect_answers import store_remote_answers
from arbitrator.context import Context
from arbitrator.jobs.analyses import run_comparison, run_inference
from arbitrator.jobs.supervision import supervised
from arbitrator.schemas import JOB_KINDS, MAX_ATTEMPTS, AnyJob, Claim, Job, JobProgress
from arbitrator.storage.full_disk import reporting_full_disk
from arbitrator.suspects.current_job import JobEndedError, RunningJob
from arbitrator.suspects.remote.answer_store import UnusableAnswersError, has_answers
from encoderguard.errors import EncoderGuardError, WriteError
from encoderguard.progress import Progress

logger = logging.getLogger(__name__)

_SECONDS_BETWEEN_REPORTS = 0.5

Phase = Literal["queries", "computing"]
"""A part of a job, and the name of the queue for such parts. Only a claim on an API has queries."""
PHASES: tuple[Phase, ...] = get_args(Phase)


def first_phase(entry: schemas.Entry) -> Phase:
    """Return the phase in which the work on an entry starts."""
    return "queries" if isinstance(entry, Claim) and entry.request.is_remote else "computing"


class Worker:
    """Runs what the queue hands it, and keeps each job's entry in the registry up to date."""

    def __init__(self, context: Context) -> None:
        self._context = context

    def run(self, party: str, entry_id: str, phase: Phase | None) -> Phase | None:
        """Run the job with this id, or train the references of this enrolment or registration.

        Return the phase that is to be queued next, if there is one. Work that an earlier release
        queued comes without a phase, and is only passed on to its first.
        """
        kind = JOB_KINDS.get(entry_id.partition("_")[0])
        job = self._context.registry.get(party, kind, entry_id) if kind else None
        if phase is None:
            return first_phase(job) if job else "computing"
        if job is None:
            self._prepare_references(party, entry_id)
        elif job.is_finished:
            self._context.suspect_keys.delete(job.id)
        else:
            return self._run_job(party, job, phase)
        return None

    def give_up(self, party: str, job: AnyJob) -> AnyJob:
        """Fail a job that was interrupted too often, unless it is finished, and return it."""
        return self.fail(party, job, "The job was interrupted too often. Submit it again.")

    def fail(self, party: str, job: AnyJob, error: str, *, resumable: bool = True) -> AnyJob:
        """Record that a job has failed, unless it is finished, and return it."""
        remote_fields = {}
        if isinstance(job, Claim) and job.request.is_remote:
            folder = self._context.answers_folder(job.first_claim_id)
            remote_fields["resumable"] = resumable and has_answers(folder)
        # The error may quote an upload or an API, and JSON can spell text that UTF-8 cannot.
        error = error.encode(errors="backslashreplace").decode()
        return self._finish(party, job, status="failed", error=error, **remote_fields)

    def _run_job(self, party: str, job: Job[Any, Any], phase: Phase) -> Phase | None:
        is_between_phases = job.status == "queued" and phase != first_phase(job)
        attempts = job.attempts if is_between_phases else job.attempts + 1
        if attempts > MAX_ATTEMPTS:
            self.give_up(party, job)
            return None
        with self._context.registry.records(party) as records:
            records.add_to_history(job.id)
        starting = JobProgress(name="Starting", done=0, total=1)
        job = self._update(party, job, status="running", progress=starting, attempts=attempts)
        watching = supervised(
            partial(self._may_go_on, party, job), partial(self._note_answer, party, job)
        )
        try:
            with watching as running, reporting_full_disk():
                progress = self._progress_recorder(party, job, running)
                if phase == "queries":
                    assert isinstance(job, Claim)
                    store_remote_answers(self._context, party, job, progress)
                    self._update(party, job, status="queued", progress=None)
                    return "computing"
                result = self._compute(party, job, progress)
        except WriteError as error:  # The path is for the operator, and not for the party.
            logger.error("%s failed. %s", job.id, error)
            self.fail(party, job, f"The arbitrator cannot write to its disk: {error.strerror}.")
        except EncoderGuardError as error:
            self.fail(party, job, str(error), resumable=not isinstance(error, UnusableAnswersError))
        except sa.exc.OperationalError:
            raise  # The database is down, and the queue will try again.
        except Exception:
            logger.exception("%s failed.", job.id)
            self.fail(party, job, "The arbitrator failed. Its log has the cause.")
        else:
            self._finish(party, job, status="done", result=result)
        return None

    def _has_time_left(self, party: str, entry_id: str, seconds: float) -> bool:
        """Add `seconds` to the time spent on an entry, and return whether any time is left."""
        with self._context.registry.records(party) as records:
            spent = records.add_to_history(entry_id, seconds=seconds).seconds
        return spent <= self._context.limits.job_seconds

    def _may_go_on(self, party: str, job: Job[Any, Any], seconds: float) -> bool:
        """Count a job's time, fail it if that has run out, and return whether it is still open."""
        if not self._has_time_left(party, job.id, seconds):
            message = (
                f"The job was stopped at its limit of {self._context.limits.job_seconds:,} s. "
                "The arbitrator's operator can raise --job-seconds."
            )
            self.fail(party, job, message)
        return not self._context.registry.get(party, type(job), job.id).is_finished

    def _note_answer(self, party: str, job: Job[Any, Any]) -> None:
        """Record that the suspect has answered. A job that has ended may take no more answers."""
        with self._context.registry.records(party) as records:
            if records.get(type(job), job.id).is_finished:
                raise JobEndedError
            records.add_to_history(job.id, answered=True)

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
        watching = supervised(partial(self._has_time_left, party, entry_id), lambda: None)
        try:
            with suppress(EncoderGuardError), watching as running, reporting_full_disk():
                prepare_references(
                    self._context, party, entry_id, lambda *_: running.raise_if_ended()
                )
        except Exception:
            logger.exception("The references of %s failed.", entry_id)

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

    def _progress_recorder(self, party: str, job: Job[Any, Any], running: RunningJob) -> Progress:
        reported_at = -math.inf

        def report(name: str, done: int, total: int) -> None:
            nonlocal reported_at
            running.raise_if_ended()
            if time.monotonic() - reported_at >= _SECONDS_BETWEEN_REPORTS:
                progress = JobProgress(name=name, done=done, total=total)
                with suppress(sa.exc.OperationalError):
                    self._update(party, job, progress=progress)
                reported_at = time.monotonic()

        return report
