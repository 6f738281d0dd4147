"""Jobs as DBOS workflows: one that was accepted is finished, even across a crash."""

from dbos import DBOS, SetWorkflowID

from arbitrator.context import Context
from arbitrator.jobs.worker import JOB_KINDS, AnyJob, Worker
from arbitrator.jobs.worker_names import APPLICATION
from arbitrator.schemas import MAX_ATTEMPTS, Entry
from arbitrator.storage.databases import jobs_url

# DBOS recovers only workflows of the same version, so this does not follow the release.
_WORKFLOW_VERSION = "1"
_GIVEN_UP = ("ERROR", "CANCELLED", "MAX_RECOVERY_ATTEMPTS_EXCEEDED")


class JobQueue:
    """DBOS is global, so a process has one of these. Workflows carry ids, and no other data."""

    def __init__(self, office: Context, *, name: str, takes_jobs: bool) -> None:
        self._registry = office.registry
        self._work = work = Worker(office)
        DBOS(
            config={
                "name": APPLICATION,
                "system_database_url": jobs_url(office.state, office.database),
                "application_version": _WORKFLOW_VERSION,
                "executor_id": name,
                "log_level": "WARNING",
            }
        )

        # A job's own faults end it as `failed`. What is retried here is a database that is down.
        @DBOS.step(name="work", retries_allowed=True, max_attempts=8, interval_seconds=2)
        def step(party: str, entry_id: str) -> None:
            work.run(party, entry_id)

        # `Work` counts a job's attempts, and can clean up after the last. This cap lies behind it.
        @DBOS.workflow(name="job", max_recovery_attempts=MAX_ATTEMPTS + 2)
        def workflow(party: str, entry_id: str) -> None:
            step(party, entry_id)

        self._workflow = workflow
        if not takes_jobs:
            DBOS.listen_queues([])
        DBOS.launch()
        # One at a time for each worker, since a job uses every core.
        self._queue = DBOS.register_queue("jobs", worker_concurrency=1, polling_interval_sec=0.2)

    def enqueue(self, party: str, entry: Entry) -> None:
        """Queueing twice is harmless."""
        with SetWorkflowID(entry.id):
            self._queue.enqueue(self._workflow, party, entry.id)

    def enqueue_unfinished(self) -> set[str]:
        """A crash may have come between recording a job and queueing it. Returns their ids."""
        unfinished = set()
        for kind in JOB_KINDS.values():
            for party, job in self._registry.every(kind):
                if not self.current(party, job).is_finished:
                    self.enqueue(party, job)
                    unfinished.add(job.id)
        return unfinished

    def current(self, party: str, job: AnyJob) -> AnyJob:
        """A job that DBOS gave up on never got to say so itself."""
        status = None if job.is_finished else DBOS.get_workflow_status(job.id)
        if status is None or status.status not in _GIVEN_UP:
            return job
        return self._work.give_up(party, job)
