"""The `uploads` commands, with which a party sees and frees its room on an arbitrator's disk."""

from typing import Annotated

import typer

from encoderguard.terminal import options
from encoderguard.terminal.application import new_command_group
from encoderguard.terminal.output import show, table
from workbench.cli.shared_options import ArbitratorUrl

commands = new_command_group("List or delete what you have uploaded to an arbitrator.")


@commands.command("list")
def list_uploads(*, url: ArbitratorUrl, key: options.Key, as_json: options.AsJson = False) -> None:
    """List your uploads, and how much of your room on the arbitrator's disk they take.

    \b
    Example:
      encoderguard uploads list --url http://127.0.0.1:8001 --key $KEY
    """
    from arbitrator.client import ArbitratorClient

    with ArbitratorClient(url, key) as client:
        found = client.list_uploads()
    rows = [
        [each.id, f"{each.created_at:%Y-%m-%d %H:%M}", f"{each.bytes:,}"] for each in found.data
    ]
    total = f"{found.used_bytes:,} of {found.limit_bytes:,} bytes are used."
    text = table(["Upload", "Time (UTC)", "Bytes"], rows)
    show(found.model_dump(mode="json"), [text, total], as_json=as_json)


@commands.command()
def delete(
    upload: Annotated[str, typer.Argument(metavar="UPLOAD", help="An id from `uploads list`.")],
    *,
    url: ArbitratorUrl,
    key: options.Key,
    as_json: options.AsJson = False,
) -> None:
    """Delete a dataset, encoder, answers, basis or adapter at an arbitrator, for good.

    Verdicts stay valid, and tries are still counted. An upload that a registration
    needs cannot be deleted.

    \b
    Example:
      encoderguard uploads delete encoder_0123456789abcdef01234567 --url $URL --key $KEY
    """
    from arbitrator.client import ArbitratorClient

    with ArbitratorClient(url, key) as client:
        deleted = client.delete_upload(upload.strip())
    text = f"Deleted {deleted.id}, which freed {deleted.bytes:,} bytes."
    show(deleted.model_dump(mode="json"), text, as_json=as_json)
