"""The queue of jobs, as DBOS workflows. A job that was accepted is finished, even after a crash."""

import threading

from dbos import DBOS, SetEnqueueOptions, SetWorkflowID

from arbitrator.context import Context
from arbitrator.jobs.earlier_claims import add_missing_histories
from arbitrator.jobs.worker import PHASES, Phase, Worker, first_phase
from arbitrator.jobs.worker_names import APPLICATION_NAME
from arbitrator.schemas import JOB_KINDS, MAX_ATTEMPTS, AnyJob, Entry
from arbitrator.storage.databases import jobs_url

# DBOS stores these with each job, and finds unfinished jobs by them and by APPLICATION_NAME. If one
# changed, the jobs that an earlier release accepted could never finish. So the version does not
# follow the release's, and the names do not follow the functions'.
# The names of the phases, which name the queues, are stored too.
_WORKFLOW_VERSION = "1"
_WORKFLOW_NAME = "job"
_STEP_NAME = "work"
_EARLIER_QUEUE_NAME = "jobs"
"""The one queue of earlier releases, which may still hold their jobs."""

# How many jobs a worker has in each phase at once. Computing uses every core, and a claim that is
# querying an API holds its decoded images, of up to 256 MiB a set, in memory.
_JOBS_AT_ONCE: dict[Phase, int] = {"queries": 16, "computing": 1}

_ABANDONED_STATUSES = ["ERROR", "CANCELLED", "MAX_RECOVERY_ATTEMPTS_EXCEEDED"]


def _workflow_id(entry_id: str, phase: Phase | None) -> str:
    return f"{entry_id}.{phase}" if phase else entry_id


class JobQueue:
    """Queues jobs, and with `takes_jobs` also runs them in this process, as the worker `name`.

    DBOS is global, so a process has only one of these. A workflow carries a party's name, an
    entry's id and a phase, and everything else about the job is in the registry.

    Each phase of a job is a workflow, in that phase's queue. So a claim that waits for an API
    leaves the worker free to compute. In each queue the parties take turns, in random order.
    """

    def __init__(self, context: Context, *, name: str, takes_jobs: bool) -> None:
        self.context, self.name = context, name
        self._worker = Worker(context)
        self._has_queues = threading.Event()
        add_missing_histories(context)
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
        def step(party: str, entry_id: str, phase: Phase | None) -> Phase | None:
            return self._worker.run(party, entry_id, phase)

        # The worker counts a job's attempts, and cleans up after the last. DBOS's own limit is
        # higher, so that the worker's is reached first.
        @DBOS.workflow(name=_WORKFLOW_NAME, max_recovery_attempts=MAX_ATTEMPTS + 2)
        def workflow(party: str, entry_id: str, phase: Phase | None = None) -> None:
            if next_phase := step(party, entry_id, phase):
                self._enqueue(party, entry_id, next_phase)

        self._workflow = workflow
        if not takes_jobs:
            DBOS.listen_queues([])
        DBOS.launch()
        DBOS.register_queue(_EARLIER_QUEUE_NAME, worker_concurrency=1)
        # A partition is a party, so no party has more than one of a worker's places in a phase.
        self._queues = {
            phase: DBOS.register_queue(
                phase,
                worker_concurrency=jobs,
                partition_worker_concurrency=1,
                polling_interval_sec=0.2,
            )
            for phase, jobs in _JOBS_AT_ONCE.items()
        }
        self._has_queues.set()

    def enqueue(self, party: str, entry: Entry) -> None:
        """Queue an entry for `Worker.run`. Queueing the same entry twice is harmless."""
        self._enqueue(party, entry.id, first_phase(entry))

    def _enqueue(self, party: str, entry_id: str, phase: Phase) -> None:
        self._has_queues.wait()  # DBOS may recover a workflow before the queues are registered.
        with (
            SetWorkflowID(_workflow_id(entry_id, phase)),
            SetEnqueueOptions(queue_partition_key=party),
        ):
            self._queues[phase].enqueue(self._workflow, party, entry_id, phase)

    def cancel(self, party: str, job: AnyJob) -> AnyJob:
        """Fail a job unless it is finished, and return it. Any worker that has it then drops it."""
        return self._worker.fail(party, job, "The job was cancelled.")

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
        if job.is_finished:
            return job
        workflow_ids = [_workflow_id(job.id, phase) for phase in (None, *PHASES)]
        abandoned = DBOS.list_workflows(
            workflow_ids=workflow_ids,
            status=_ABANDONED_STATUSES,
            load_input=False,
            load_output=False,
        )
        return self._worker.give_up(party, job) if abandoned else job
