"""Options of the arbitrator's server and its workers."""

from typing import Annotated, Any

import typer

from arbitrator.limits import Limits

DEFAULTS = Limits()


def _limit(name: str, help_text: str) -> Any:
    return typer.Option(envvar=f"ENCODERGUARD_{name}", min=1, help=help_text)


Database = Annotated[
    str | None,
    typer.Option(
        envvar="ENCODERGUARD_DATABASE",
        metavar="URL",
        help="Keep records and jobs in PostgreSQL, and not in SQLite under --state.",
    ),
]
SuspectHosts = Annotated[
    list[str] | None,
    typer.Option(
        "--suspect-host",
        envvar="ENCODERGUARD_SUSPECT_HOST",
        metavar="HOST[:PORT]",
        help="An API that claims may query. Repeatable. By default there is none.",
    ),
]
SuspectSeconds = Annotated[int, _limit("SUSPECT_SECONDS", "An upload's computing time in a job.")]
SuspectMemory = Annotated[int, _limit("SUSPECT_MEMORY_BYTES", "For an upload's process.")]
MaxParameters = Annotated[int, _limit("MAX_PARAMETERS", "In an uploaded encoder.")]
MaxUpload = Annotated[int, _limit("MAX_UPLOAD_BYTES", "In an upload, as it is sent.")]
MaxUnpacked = Annotated[int, _limit("MAX_UNPACKED_BYTES", "In an upload, unpacked.")]
MaxEnrolments = Annotated[int, _limit("MAX_ENROLMENTS", "For each party, ever.")]
MaxRegistrations = Annotated[int, _limit("MAX_REGISTRATIONS", "For each party, ever.")]
MaxSuspects = Annotated[int, _limit("MAX_SUSPECTS", "For each party, ever.")]


def listed_hosts(entries: list[str] | None) -> tuple[str, ...]:
    return tuple(
        host.strip() for entry in entries or () for host in entry.split(",") if host.strip()
    )
