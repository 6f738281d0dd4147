"""Options of the two servers, and of the commands that reach their stores."""

from pathlib import Path
from typing import Annotated

import typer

from service.settings import DEFAULT_STATE

SERVICE_STATE = DEFAULT_STATE
ARBITRATOR_STATE = Path("~/.encoderguard/arbitrator")


def _expand_home(path: Path) -> Path:
    return path.expanduser()


Host = Annotated[str, typer.Option(envvar="ENCODERGUARD_HOST", help="The address to listen on.")]
Port = Annotated[
    int, typer.Option(envvar="ENCODERGUARD_PORT", min=0, max=65535, help="0 takes any free port.")
]
State = Annotated[
    Path,
    typer.Option(
        envvar="ENCODERGUARD_STATE",
        metavar="DIR",
        callback=_expand_home,
        help="Where the server keeps its records.",
    ),
]
Redis = Annotated[
    str | None,
    typer.Option(envvar="ENCODERGUARD_REDIS", metavar="URL", help="Keep the ledger in Redis."),
]
