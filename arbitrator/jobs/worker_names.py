"""Workers' names, and handing over the jobs of one that will not return.

DBOS gives an interrupted job back only to the executor of the same name. A worker holds a lock on
its name in the shared folder, so one that restarts takes the lowest free name: its own.
"""

import itertools
import re
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from filelock import FileLock, Timeout

from arbitrator.storage.databases import jobs_url
from encoderguard.errors import EncoderGuardError, reported_as

if TYPE_CHECKING:
    from dbos import DBOSClient, WorkflowStatus

# DBOS stores these two names with each job, and finds unfinished jobs by them. If one changed, the
# jobs that an earlier release accepted would never finish.
APPLICATION_NAME = "encoderguard"
SERVER_WORKER_NAME = "arbitrator"
"""The name of the worker inside `arbitrator serve`."""


@dataclass(frozen=True)
class WorkerState:
    """A worker's name, whether its process is running, and the ids of the jobs that it holds."""

    name: str
    running: bool
    jobs: list[str]


def _lock(state: Path, name: str) -> FileLock:
    if not re.fullmatch(r"[a-z0-9][a-z0-9._-]{0,62}", name):
        raise EncoderGuardError(
            f"{name!r} cannot name a worker. Use up to 63 small letters, digits, dots and dashes."
        )
    return FileLock(state / "workers" / f"{name}.lock", blocking=False)


@contextmanager
def holding_name(state: Path, name: str | None) -> Iterator[str]:
    """Lock a worker's name until the block ends. Without one, take the first free `worker-N`."""
    state.mkdir(mode=0o700, parents=True, exist_ok=True)
    names = [name] if name else (f"worker-{number}" for number in itertools.count(1))
    for candidate in names:
        with ExitStack() as stack:
            try:
                stack.enter_context(_lock(state, candidate))
            except Timeout:
                continue
            yield candidate
            return
    if name == SERVER_WORKER_NAME:
        raise EncoderGuardError(
            f"Another arbitrator is using {state}. Stop it, or choose another folder."
        )
    raise EncoderGuardError(f"Another worker is running as {name!r}. Choose another --name.")


def _is_running(state: Path, name: str) -> bool:
    with suppress(Timeout), _lock(state, name):
        return False
    return True


@contextmanager
def _open_dbos_client(state: Path, database: str | None) -> Iterator["DBOSClient"]:
    from dbos import DBOSClient

    if not (state / "workers").is_dir():
        raise EncoderGuardError(f"No arbitrator has run in {state}. Check --state.")
    with reported_as(EncoderGuardError, "Cannot read the arbitrator's jobs"):
        client = DBOSClient(
            system_database_url=jobs_url(state, database),
            application_name=APPLICATION_NAME,
            retry_connection_errors=False,
        )
        try:
            yield client
        finally:
            client.destroy()


def _held_workflows(client: "DBOSClient") -> list["WorkflowStatus"]:
    return client.list_workflows(status="PENDING", load_input=False, load_output=False)


def _job_id(workflow: "WorkflowStatus") -> str:
    """Return the id of a workflow's job. A workflow's own id may end in a dot and its phase."""
    return workflow.workflow_id.partition(".")[0]


def list_workers(state: Path, database: str | None) -> list[WorkerState]:
    """Return the workers that are running, and those that stopped with unfinished jobs."""
    with _open_dbos_client(state, database) as client:
        pending = _held_workflows(client)
    names = {path.stem for path in (state / "workers").glob("*.lock")}
    names |= {job.executor_id for job in pending if job.executor_id}
    workers = [
        WorkerState(
            name,
            _is_running(state, name),
            [_job_id(job) for job in pending if job.executor_id == name],
        )
        for name in sorted(names)
    ]
    return [worker for worker in workers if worker.running or worker.jobs]


def hand_over(state: Path, database: str | None, name: str, *, force: bool) -> list[str]:
    """Queue a worker's unfinished jobs again for any other worker, and return their ids."""
    worker = next((each for each in list_workers(state, database) if each.name == name), None)
    if worker is None:
        raise EncoderGuardError(f"No worker {name!r} holds a job. `arbitrator workers` lists them.")
    if worker.running and not force:
        raise EncoderGuardError(f"{name} is still running. Stop it, or add --force if it hangs.")
    with _open_dbos_client(state, database) as client:
        held = [each for each in _held_workflows(client) if each.executor_id == name]
        for workflow in held:
            client.resume_workflow(workflow.workflow_id)
    return [_job_id(workflow) for workflow in held]
