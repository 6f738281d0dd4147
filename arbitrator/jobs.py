"""Jobs as DBOS workflows: one that was accepted is finished, even across a crash."""

import logging
import math
import time
from pathlib import Path
from typing import Any, TypeVar

from dbos import DBOS, SetWorkflowID

from arbitrator.casework import Casework
from arbitrator.registry import Registry
from arbitrator.wire import Claim, ComparisonJob, Enrolment, InferenceJob, Job, Stage
from encoderguard.database.opening import sqlite_url
from encoderguard.errors import EncoderGuardError
from encoderguard.progress import Progress, silent

logger = logging.getLogger(__name__)

AnyJob = TypeVar("AnyJob", bound=Job[Any, Any])

_KINDS: dict[str, type[Job[Any, Any]]] = {
    kind.kind: kind for kind in (Claim, ComparisonJob, InferenceJob)
}
# DBOS recovers only workflows of the same version and executor, so neither follows the release.
_WORKFLOW_VERSION = "1"
_EXECUTOR = "arbitrator"
_MAX_RECOVERIES = 5
_GIVEN_UP = ("ERROR", "CANCELLED", "MAX_RECOVERY_ATTEMPTS_EXCEEDED")
_SECONDS_BETWEEN_REPORTS = 0.5


class Jobs:
    """DBOS is global, so a process has one of these. Workflows carry ids, and no other data."""

    def __init__(self, state: Path, registry: Registry, casework: Casework) -> None:
        self._registry = registry
        self._casework = casework
        DBOS(
            config={
                "name": "encoderguard",
                "system_database_url": sqlite_url(state / "jobs.sqlite").render_as_string(),
                "application_version": _WORKFLOW_VERSION,
                "executor_id": _EXECUTOR,
                "log_level": "WARNING",
            }
        )

        @DBOS.step(name="work")
        def work(party: str, entry_id: str) -> None:
            if entry_id.startswith(Enrolment.kind):
                casework.reference_scores(party, registry.get(party, Enrolment, entry_id), silent)
            else:
                self._run(party, registry.get(party, _KINDS[entry_id.partition("_")[0]], entry_id))

        @DBOS.workflow(name="job", max_recovery_attempts=_MAX_RECOVERIES)
        def workflow(party: str, entry_id: str) -> None:
            work(party, entry_id)

        self._workflow = workflow
        DBOS.launch()
        # One at a time, since each uses every core.
        self._queue = DBOS.register_queue("jobs", worker_concurrency=1, polling_interval_sec=0.2)
        # A crash may have come between recording a job and queueing it. Queueing twice is harmless.
        for kind in _KINDS.values():
            for party, job in registry.every(kind):
                if not self.current(job).is_finished:
                    self.enqueue(party, job)

    def enqueue(self, party: str, entry: Job[Any, Any] | Enrolment) -> None:
        """An enrolment's job trains its references ahead of the first claim."""
        with SetWorkflowID(entry.id):
            self._queue.enqueue(self._workflow, party, entry.id)

    def current(self, job: AnyJob) -> AnyJob:
        """A job that DBOS gave up on never got to say so itself."""
        status = None if job.is_finished else DBOS.get_workflow_status(job.id)
        if status is None or status.status not in _GIVEN_UP:
            return job
        error = "The job was interrupted too often, or stopped. Submit it again."
        return job.model_copy(update={"status": "failed", "progress": None, "error": error})

    def _run(self, party: str, job: Job[Any, Any]) -> None:
        if job.is_finished:
            return
        outcome: dict[str, Any]
        try:
            outcome = {"status": "done", "result": self._compute(party, job, self._reporter(job))}
        except EncoderGuardError as error:
            outcome = {"status": "failed", "error": str(error)}
        except Exception:
            logger.exception("%s failed.", job.id)
            outcome = {"status": "failed", "error": "The arbitrator failed. Its log has the cause."}
        self._registry.replace(job.model_copy(update=outcome | {"progress": None}))

    def _compute(self, party: str, job: Job[Any, Any], progress: Progress) -> object:
        progress("Starting", 0, 1)
        match job:
            case Claim():
                return self._casework.judge(party, job, progress)
            case ComparisonJob():
                return self._casework.compare(job, progress)
            case InferenceJob():
                return self._casework.infer(job, progress)
        raise TypeError(f"No casework for {job.kind}")

    def _reporter(self, job: Job[Any, Any]) -> Progress:
        reported_at = -math.inf

        def report(name: str, done: int, total: int) -> None:
            nonlocal reported_at
            if time.monotonic() - reported_at >= _SECONDS_BETWEEN_REPORTS:
                reported_at = time.monotonic()
                update = {"status": "running", "progress": Stage(name=name, done=done, total=total)}
                self._registry.replace(job.model_copy(update=update))

        return report
