"""The `cancel` command, with which a party ends one of its jobs at an arbitrator."""

from typing import Annotated

import typer

from encoderguard.terminal import options
from encoderguard.terminal.output import show
from workbench.cli.shared_options import ArbitratorUrl


def cancel(
    job: Annotated[
        str,
        typer.Argument(metavar="JOB", help="The id that `claim`, `compare` or `infer` printed."),
    ],
    *,
    url: ArbitratorUrl,
    key: options.Key,
    as_json: options.AsJson = False,
) -> None:
    """End a job of yours that is queued or running at an arbitrator.

    A claim whose suspect has given any answer still counts among your tries.

    \b
    Example:
      encoderguard cancel claim_0123456789abcdef01234567 --url http://127.0.0.1:8001 --key $KEY
    """
    from arbitrator.client import ArbitratorClient

    with ArbitratorClient(url, key) as client:
        ended = client.cancel(job.strip())
    show(ended.model_dump(mode="json"), f"{ended.id} has ended. {ended.error}", as_json=as_json)
