"""`arbitrator`: the commands of whoever runs one."""

from dataclasses import asdict
from typing import Annotated

import typer

from arbitrator.limits import Limits
from encoderguard.terminal.application import new_commands
from encoderguard.terminal.options import AsJson, Device
from encoderguard.terminal.output import show, table
from workbench.cli import arbitrator_keys
from workbench.cli import arbitrator_options as caps
from workbench.cli.arbitrator_options import DEFAULTS, Database
from workbench.cli.server_options import ARBITRATOR_STATE, Host, Port, State

commands = new_commands("Run the third party that settles claims.")
commands.add_typer(arbitrator_keys.commands, name="keys")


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
    from arbitrator.server import run_arbitrator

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
    run_arbitrator(
        host=host,
        port=port,
        state=state,
        database=database,
        limits=limits,
        device=device,
        with_worker=with_worker,
        on_ready=lambda url: show({"url": url}, f"Arbitrating on {url}", as_json=as_json),
    )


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
    from arbitrator.server import run_worker

    limits = Limits(
        max_parameters=max_parameters,
        suspect_seconds=suspect_seconds,
        suspect_memory_bytes=suspect_memory_bytes,
        suspect_hosts=caps.listed_hosts(suspect_hosts),
    )
    run_worker(
        state=state,
        database=database,
        limits=limits,
        device=device,
        name=name,
        on_ready=lambda name: show({"worker": name}, f"Working as {name}", as_json=as_json),
    )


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
