"""The `probes` command, which saves the images that a claim's file of outputs must be for."""

from pathlib import Path
from typing import Annotated

import typer

from encoderguard.terminal import options
from encoderguard.terminal.output import show
from workbench.cli.shared_options import ArbitratorUrl


def probes(
    registration: Annotated[
        Path, typer.Argument(metavar="REGISTRATION", help="The file that `register` wrote.")
    ],
    *,
    url: ArbitratorUrl,
    key: options.Key,
    out: Annotated[Path, typer.Option(metavar="DIR", help="The folder to write the images to.")],
    force: options.Force = False,
    as_json: options.AsJson = False,
) -> None:
    """Save a registration's probes, in order and exactly as a suspect is shown them.

    Show them to a rival's product, and give `check` or `claim` a file of its outputs for all of
    them, or for the first ones.

    \b
    Example:
      encoderguard probes registration.json --url http://127.0.0.1:8001 --key $KEY --out probes
    """
    from arbitrator.client import ArbitratorClient
    from workbench.operations.probes import save_probes
    from workbench.operations.registration_file import RegistrationFile

    registered = RegistrationFile.read(registration)
    with ArbitratorClient(url, key) as client:
        count = save_probes(client, registered, out, force=force)
    text = f"Wrote {count:,} probes to {out}. Their names sort in the committed order."
    show({"registration": registered.id, "out": str(out), "probes": count}, text, as_json=as_json)
