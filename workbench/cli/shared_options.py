"""Options that several commands take: of the servers, of a suspect, and of dataset inference."""

from pathlib import Path
from typing import Annotated, Any

import typer

from arbitrator.dataset_inference.outcomes import (
    MAX_REFERENCE_EPOCHS,
    MAX_REFERENCES,
    MAX_VIEWS,
    InferenceSettings,
)
from encoderguard.fingerprint.detection.outputs import OutputKind

DEFAULT_ARBITRATOR_STATE = Path("~/.encoderguard/arbitrator")
INFERENCE_DEFAULTS = InferenceSettings()


def server_option(name: str, help_text: str, **details: Any) -> Any:
    """Declare the option `--name`, which the variable `ENCODERGUARD_NAME` can also set."""
    variable = f"ENCODERGUARD_{name.upper().replace('-', '_')}"
    return typer.Option(f"--{name}", envvar=variable, help=help_text, **details)


def _expand_home(path: Path) -> Path:
    return path.expanduser()


Host = Annotated[str, server_option("host", "The address to listen on.")]
Port = Annotated[
    int, server_option("port", "The port to listen on. 0 takes any free one.", min=0, max=65535)
]
State = Annotated[
    Path,
    server_option(
        "state", "Where the server keeps its records.", metavar="DIR", callback=_expand_home
    ),
]
Redis = Annotated[str | None, server_option("redis", "Keep the ledger in Redis.", metavar="URL")]
Database = Annotated[
    str | None,
    server_option(
        "database",
        "Keep records and jobs in PostgreSQL, and not in SQLite under --state.",
        metavar="URL",
    ),
]

ArbitratorUrl = Annotated[str, typer.Option(help="The arbitrator's address.")]
Kind = Annotated[
    OutputKind, typer.Option(help="What a file holds. An API or a classifier can also give scores.")
]
NamingState = Annotated[
    Path | None,
    typer.Option(metavar="DIR", help="The service's state folder, to name traced accounts."),
]
NamingRedis = Annotated[
    str | None, typer.Option(metavar="URL", help="The service's Redis ledger, in place of --state.")
]
DryRun = Annotated[
    bool, typer.Option("--dry-run", help="Only say what would be sent to the suspect's API.")
]
Views = Annotated[int, typer.Option(min=2, max=MAX_VIEWS, help="Augmented views of each image.")]
ReferenceCount = Annotated[
    int, typer.Option(min=0, max=MAX_REFERENCES, help="Reference encoders to train.")
]
ReferenceEpochs = Annotated[
    int,
    typer.Option(
        min=1, max=MAX_REFERENCE_EPOCHS, help="Epochs of training for each reference encoder."
    ),
]
