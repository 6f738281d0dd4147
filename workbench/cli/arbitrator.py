"""The `arbitrator` commands, for the operator of an arbitrator."""

import threading
from dataclasses import asdict
from functools import partial
from typing import Annotated

import typer

from arbitrator.limits import Limits
from encoderguard.terminal.application import new_command_group
from encoderguard.terminal.options import AsJson, Device
from encoderguard.terminal.output import show, table
from workbench.cli.shared_options import (
    DEFAULT_ARBITRATOR_STATE,
    Database,
    Host,
    Port,
    State,
    server_option,
)

commands = new_command_group("Run the third party that settles claims.")
key_commands = new_command_group("Manage the keys of the parties who may file claims.")
commands.add_typer(key_commands, name="keys")

_limit = partial(server_option, min=1)

Party = Annotated[str, typer.Argument(metavar="PARTY", help="The party's name.")]
SuspectHosts = Annotated[
    list[str] | None,
    server_option(
        "suspect-host",
        "An API that claims may query. Repeatable. By default there is none.",
        metavar="HOST[:PORT]",
    ),
]
JobSeconds = Annotated[
    int, _limit("job-seconds", "How long one job may take in all, without its time in the queue.")
]
SuspectSeconds = Annotated[
    int, _limit("suspect-seconds", "How long an uploaded encoder may compute in one job.")
]
SuspectMemory = Annotated[
    int, _limit("suspect-memory-bytes", "The most memory for an uploaded encoder's process.")
]
MaxParameters = Annotated[
    int, _limit("max-parameters", "The most parameters in an uploaded encoder.")
]
MaxUpload = Annotated[int, _limit("max-upload-bytes", "The largest upload, as it is sent.")]
MaxUnpacked = Annotated[int, _limit("max-unpacked-bytes", "The largest upload, once unpacked.")]
MaxPartyBytes = Annotated[
    int, _limit("max-party-bytes", "The most disk that all of a party's uploads may take.")
]
MaxEnrolments = Annotated[
    int, _limit("max-enrolments", "The most enrolments that a party may ever make.")
]
MaxRegistrations = Annotated[
    int, _limit("max-registrations", "The most registrations that a party may ever make.")
]
MaxSuspects = Annotated[
    int, _limit("max-suspects", "The most suspects that a party may ever claim against.")
]
MaxLodgings = Annotated[
    int, _limit("max-lodgings", "The most lists of slots that a party may ever lodge.")
]


def _split_hosts(entries: list[str] | None) -> tuple[str, ...]:
    """List the hosts in the `--suspect-host` options, each of which may hold several."""
    hosts = (host.strip() for entry in entries or () for host in entry.split(","))
    return tuple(filter(None, hosts))


@commands.command()
def serve(
    *,
    host: Host = "127.0.0.1",
    port: Port = 8001,
    state: State = DEFAULT_ARBITRATOR_STATE,
    database: Database = None,
    with_worker: Annotated[
        bool,
        typer.Option(
            "--worker/--no-worker",
            envvar="ENCODERGUARD_WORKER",
            help="Also run jobs in this process.",
        ),
    ] = True,
    suspect_hosts: SuspectHosts = None,
    job_seconds: JobSeconds = Limits.job_seconds,
    suspect_seconds: SuspectSeconds = Limits.suspect_seconds,
    suspect_memory_bytes: SuspectMemory = Limits.suspect_memory_bytes,
    max_parameters: MaxParameters = Limits.max_parameters,
    max_upload_bytes: MaxUpload = Limits.max_upload_bytes,
    max_unpacked_bytes: MaxUnpacked = Limits.max_unpacked_bytes,
    max_party_bytes: MaxPartyBytes = Limits.max_party_bytes,
    max_enrolments: MaxEnrolments = Limits.max_enrolments,
    max_registrations: MaxRegistrations = Limits.max_registrations,
    max_suspects: MaxSuspects = Limits.max_suspects,
    max_lodgings: MaxLodgings = Limits.max_lodgings,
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
        max_party_bytes=max_party_bytes,
        max_parameters=max_parameters,
        job_seconds=job_seconds,
        suspect_seconds=suspect_seconds,
        suspect_memory_bytes=suspect_memory_bytes,
        suspect_hosts=_split_hosts(suspect_hosts),
        max_enrolments=max_enrolments,
        max_registrations=max_registrations,
        max_suspects=max_suspects,
        max_lodgings=max_lodgings,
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
    state: State = DEFAULT_ARBITRATOR_STATE,
    database: Database = None,
    name: Annotated[
        str | None,
        server_option("name", "The worker's name. By default the first free worker-N."),
    ] = None,
    suspect_hosts: SuspectHosts = None,
    job_seconds: JobSeconds = Limits.job_seconds,
    suspect_seconds: SuspectSeconds = Limits.suspect_seconds,
    suspect_memory_bytes: SuspectMemory = Limits.suspect_memory_bytes,
    max_parameters: MaxParameters = Limits.max_parameters,
    device: Device = "auto",
    as_json: AsJson = False,
) -> None:
    """Run jobs for the arbitrator that has the same --state and --database.

    \b
    Example:
      encoderguard arbitrator worker --state /shared/state --database postgresql://db/arbitrator
    """
    from arbitrator.server import open_queue

    limits = Limits(
        max_parameters=max_parameters,
        job_seconds=job_seconds,
        suspect_seconds=suspect_seconds,
        suspect_memory_bytes=suspect_memory_bytes,
        suspect_hosts=_split_hosts(suspect_hosts),
    )
    with open_queue(state, database, limits, device, name) as queue:
        show({"worker": queue.name}, f"Working as {queue.name}", as_json=as_json)
        threading.Event().wait()  # The queue's own threads run the jobs.


@commands.command()
def workers(
    *, state: State = DEFAULT_ARBITRATOR_STATE, database: Database = None, as_json: AsJson = False
) -> None:
    """List the workers that are running, and any that stopped in the middle of a job.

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
    name: Annotated[str, typer.Argument(metavar="WORKER", help="The name that `workers` lists.")],
    *,
    state: State = DEFAULT_ARBITRATOR_STATE,
    database: Database = None,
    force: Annotated[
        bool, typer.Option("--force", help="Hand over even if the worker is running.")
    ] = False,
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


@key_commands.command()
def create(
    party: Party,
    *,
    state: State = DEFAULT_ARBITRATOR_STATE,
    database: Database = None,
    as_json: AsJson = False,
) -> None:
    """Admit a party, and print its key.

    The key is shown this once.

    \b
    Example:
      KEY=$(encoderguard arbitrator keys create acme)
    """
    from arbitrator.storage.registry import Registry

    key = Registry(state, database).create_party(party)
    show({"party": party, "key": key}, key, as_json=as_json)


@key_commands.command()
def rotate(
    party: Party,
    *,
    state: State = DEFAULT_ARBITRATOR_STATE,
    database: Database = None,
    as_json: AsJson = False,
) -> None:
    """Replace a party's key, and print the new one.

    \b
    Example:
      KEY=$(encoderguard arbitrator keys rotate acme)
    """
    from arbitrator.storage.registry import Registry

    key = Registry(state, database).rotate_key(party)
    show({"party": party, "key": key}, key, as_json=as_json)
