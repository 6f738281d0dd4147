"""`arbitrator`: the commands of whoever runs one."""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from arbitrator.limits import Limits
from encoderguard.terminal.application import INTERRUPTED, new_commands
from encoderguard.terminal.options import AsJson, Device
from encoderguard.terminal.output import show, table
from workbench.cli import arbitrator_keys
from workbench.cli import arbitrator_options as caps
from workbench.cli.arbitrator_options import DEFAULTS, Database
from workbench.cli.server_options import ARBITRATOR_STATE, Host, Port, State

if TYPE_CHECKING:
    from arbitrator.context import Context
    from arbitrator.jobs.queue import JobQueue

commands = new_commands("Run the third party that settles claims.")
commands.add_typer(arbitrator_keys.commands, name="keys")


@contextmanager
def _open_for_business(
    state: Path,
    database: str | None,
    limits: Limits,
    device: str,
    *,
    name: str | None,
    takes_jobs: bool,
) -> Iterator[tuple[str, "Context", "JobQueue"]]:
    from arbitrator.context import Context
    from arbitrator.jobs.worker_names import holding_name

    with holding_name(state, name) as held:
        # First, so that the process for suspects imports torch while this one does.
        office = Context(state, database, limits, device)
        from arbitrator.jobs.queue import JobQueue
        from encoderguard.devices import resolve_device

        resolve_device(device)
        try:
            yield held, office, JobQueue(office, name=held, takes_jobs=takes_jobs)
        except KeyboardInterrupt:
            # Python would wait for the running job's thread. The next start resumes that job.
            os._exit(INTERRUPTED)


@commands.command()
def serve(
    *,
    host: Host = "127.0.0.1",
    port: Port = 8001,
    state: State = ARBITRATOR_STATE,
    database: Database = None,
    with_worker: Annotated[
        bool,
        typer.Option(
            "--worker/--no-worker", envvar="ENCODERGUARD_WORKER", help="Run jobs here too."
        ),
    ] = True,
    suspect_hosts: caps.SuspectHosts = None,
    suspect_seconds: caps.SuspectSeconds = DEFAULTS.suspect_seconds,
    suspect_memory_bytes: caps.SuspectMemory = DEFAULTS.suspect_memory_bytes,
    max_parameters: caps.MaxParameters = DEFAULTS.max_parameters,
    max_upload_bytes: caps.MaxUpload = DEFAULTS.max_upload_bytes,
    max_unpacked_bytes: caps.MaxUnpacked = DEFAULTS.max_unpacked_bytes,
    max_enrolments: caps.MaxEnrolments = DEFAULTS.max_enrolments,
    max_registrations: caps.MaxRegistrations = DEFAULTS.max_registrations,
    max_suspects: caps.MaxSuspects = DEFAULTS.max_suspects,
    device: Device = "auto",
    as_json: AsJson = False,
) -> None:
    """Serve the arbitrator's API, and run its jobs.

    \b
    Example:
      encoderguard arbitrator serve --port 8001 --suspect-host api.example.com
    """
    from arbitrator.jobs.worker_names import SERVER
    from encoderguard.api.listener import Listener

    limits = Limits(
        max_upload_bytes=max_upload_bytes,
        max_unpacked_bytes=max_unpacked_bytes,
        max_parameters=max_parameters,
        suspect_seconds=suspect_seconds,
        suspect_memory_bytes=suspect_memory_bytes,
        suspect_hosts=caps.listed_hosts(suspect_hosts),
        max_enrolments=max_enrolments,
        max_registrations=max_registrations,
        max_suspects=max_suspects,
    )
    listener = Listener(host, port)
    opening = _open_for_business(
        state, database, limits, device, name=SERVER, takes_jobs=with_worker
    )
    with opening as (_, office, jobs):
        from arbitrator.app import create_app
        from arbitrator.protocol import Arbitrator

        app = create_app(Arbitrator(office, jobs))
        show({"url": listener.url}, f"Arbitrating on {listener.url}", as_json=as_json)
        listener.serve(app)


@commands.command()
def worker(
    *,
    state: State = ARBITRATOR_STATE,
    database: Database = None,
    name: Annotated[
        str | None,
        typer.Option(envvar="ENCODERGUARD_NAME", help="By default the first free worker-N."),
    ] = None,
    suspect_hosts: caps.SuspectHosts = None,
    suspect_seconds: caps.SuspectSeconds = DEFAULTS.suspect_seconds,
    suspect_memory_bytes: caps.SuspectMemory = DEFAULTS.suspect_memory_bytes,
    max_parameters: caps.MaxParameters = DEFAULTS.max_parameters,
    device: Device = "auto",
    as_json: AsJson = False,
) -> None:
    """Run jobs for the arbitrator that has the same --state and --database.

    \b
    Example:
      encoderguard arbitrator worker --state /shared/state --database postgresql://db/arbitrator
    """
    limits = Limits(
        max_parameters=max_parameters,
        suspect_seconds=suspect_seconds,
        suspect_memory_bytes=suspect_memory_bytes,
        suspect_hosts=caps.listed_hosts(suspect_hosts),
    )
    with _open_for_business(state, database, limits, device, name=name, takes_jobs=True) as (
        held,
        *_,
    ):
        show({"worker": held}, f"Working as {held}", as_json=as_json)
        threading.Event().wait()


@commands.command()
def workers(
    *, state: State = ARBITRATOR_STATE, database: Database = None, as_json: AsJson = False
) -> None:
    """List the workers that are running, and any that stopped with a job in hand.

    \b
    Example:
      encoderguard arbitrator workers
    """
    from arbitrator.jobs.worker_names import list_workers

    found = list_workers(state, database)
    rows = [[w.name, "running" if w.running else "stopped", ", ".join(w.jobs)] for w in found]
    fields = {"workers": [asdict(each) for each in found]}
    show(fields, [table(["Worker", "State", "Jobs"], rows)], as_json=as_json)


@commands.command()
def hand_over(
    name: Annotated[str, typer.Argument(metavar="WORKER", help="As `workers` lists it.")],
    *,
    state: State = ARBITRATOR_STATE,
    database: Database = None,
    force: Annotated[bool, typer.Option("--force", help="Even if it seems to be running.")] = False,
    as_json: AsJson = False,
) -> None:
    """Give the jobs of a worker that will not return to the others.

    \b
    Example:
      encoderguard arbitrator hand-over worker-2
    """
    from arbitrator.jobs import worker_names

    jobs = worker_names.hand_over(state, database, name, force=force)
    show({"worker": name, "jobs": jobs}, f"Queued {len(jobs)} job(s) again.", as_json=as_json)
