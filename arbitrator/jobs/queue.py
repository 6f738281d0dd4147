"""The queue of jobs, as DBOS workflows. A job that was accepted is finished, even after a crash."""

from dbos import DBOS, SetWorkflowID

from arbitrator.context import Context
from arbitrator.jobs.worker import Worker
from arbitrator.jobs.worker_names import APPLICATION_NAME
from arbitrator.schemas import JOB_KINDS, MAX_ATTEMPTS, AnyJob, Entry
from arbitrator.storage.databases import jobs_url

# DBOS stores these with each job, and finds unfinished jobs by them and by APPLICATION_NAME. If one
# changed, the jobs that an earlier release accepted could never finish. So the version does not
# follow the release's, and the names do not follow the functions'.
_WORKFLOW_VERSION = "1"
_WORKFLOW_NAME = "job"
_STEP_NAME = "work"
_QUEUE_NAME = "jobs"

_ABANDONED_STATUSES = ("ERROR", "CANCELLED", "MAX_RECOVERY_ATTEMPTS_EXCEEDED")


class JobQueue:
    """Queues jobs, and with `takes_jobs` also runs them in this process, as the worker `name`.

    DBOS is global, so a process has only one of these. A workflow carries a party's name and an
    entry's id, and everything else about the job is in the registry.
    """

    def __init__(self, context: Context, *, name: str, takes_jobs: bool) -> None:
        self.context, self.name = context, name
        self._worker = Worker(context)
        DBOS(
            config={
                "name": APPLICATION_NAME,
                "system_database_url": jobs_url(context.state, context.database),
                "application_version": _WORKFLOW_VERSION,
                "executor_id": name,
                "log_level": "WARNING",
            }
        )

        # A job's own faults end it as `failed`. What is retried here is a database that is down.
        @DBOS.step(name=_STEP_NAME, retries_allowed=True, max_attempts=8, interval_seconds=2)
        def step(party: str, entry_id: str) -> None:
            self._worker.run(party, entry_id)

        # The worker counts a job's attempts, and cleans up after the last. DBOS's own limit is
        # higher, so that the worker's is reached first.
        @DBOS.workflow(name=_WORKFLOW_NAME, max_recovery_attempts=MAX_ATTEMPTS + 2)
        def workflow(party: str, entry_id: str) -> None:
            step(party, entry_id)

        self._workflow = workflow
        if not takes_jobs:
            DBOS.listen_queues([])
        DBOS.launch()
        # A worker runs one job at a time, since a job uses every core.
        self._queue = DBOS.register_queue(
            _QUEUE_NAME, worker_concurrency=1, polling_interval_sec=0.2
        )

    def enqueue(self, party: str, entry: Entry) -> None:
        """Queue an entry for `Worker.run`. Queueing the same entry twice is harmless."""
        with SetWorkflowID(entry.id):
            self._queue.enqueue(self._workflow, party, entry.id)

    def enqueue_unfinished(self) -> set[str]:
        """Queue every unfinished job in the registry, and return their ids.

        A crash may have come between recording a job and queueing it.
        """
        unfinished = set()
        for kind in JOB_KINDS.values():
            for party, job in self.context.registry.entries_of_all_parties(kind):
                if not self.fail_if_abandoned(party, job).is_finished:
                    self.enqueue(party, job)
                    unfinished.add(job.id)
        return unfinished

    def fail_if_abandoned(self, party: str, job: AnyJob) -> AnyJob:
        """Return the job, after marking it as failed if DBOS has given up on it.

        No worker will run such a job again, so nothing else would record its failure.
        """
        status = None if job.is_finished else DBOS.get_workflow_status(job.id)
        if status is None or status.status not in _ABANDONED_STATUSES:
            return job
        return self._worker.give_up(party, job)
