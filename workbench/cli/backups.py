"""The `backup` and `restore` commands, for a service or an arbitrator."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from encoderguard.reports.wording import exact_time
from encoderguard.terminal import options
from encoderguard.terminal.output import show
from service.settings import DEFAULT_STATE
from workbench.cli.shared_options import (
    DEFAULT_ARBITRATOR_STATE,
    Database,
    Redis,
    State,
    server_option,
)


def backup(
    *,
    out: Annotated[Path, typer.Option(metavar="FILE", help="The backup to write.")],
    state: State = DEFAULT_STATE,
    redis: Redis = None,
    database: Database = None,
    force: options.Force = False,
    as_json: options.AsJson = False,
) -> None:
    """Back up a service's ledger or an arbitrator, also while it runs.

    Give the server's own --state, and its --redis or --database. The file is a secret.

    \b
    Example:
      encoderguard backup --state service --out service.backup
    """
    from workbench.operations.backups import Stores, back_up

    manifest, counts = back_up(Stores(state, redis, database), out, force=force)
    listed = ", ".join(f"{name}: {count:,}" for name, count in counts.items())
    text = f"Backed up the {' and the '.join(manifest.servers)} to {out} ({listed})."
    fields = manifest.model_dump(mode="json") | counts | {"out": str(out)}
    show(fields, [text, "The file is a secret, and only you can read it."], as_json=as_json)


def restore(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="The file that `backup` wrote.")],
    *,
    state: Annotated[
        Path | None,
        server_option("state", "The server's folder. By default, its usual one.", metavar="DIR"),
    ] = None,
    redis: Redis = None,
    database: Database = None,
    force: Annotated[
        bool, typer.Option("--force", help="Replace the records that are there.")
    ] = False,
    as_json: options.AsJson = False,
) -> None:
    """Restore a service's ledger or an arbitrator, and say what may have been lost since.

    A service whose ledger still exists may go on running. An arbitrator must be stopped.

    \b
    Example:
      encoderguard restore service.backup --state service --force
    """
    from encoderguard.storage.backups import open_backup
    from workbench.operations import backups

    with open_backup(file) as opened:
        manifest = opened.manifest
        usual = DEFAULT_STATE if "service" in manifest.servers else DEFAULT_ARBITRATOR_STATE
        stores = backups.Stores((state or usual).expanduser(), redis, database)
        restored = backups.restore(opened, stores, force=force)
    ledger = restored.ledger
    fields = manifest.model_dump(mode="json") | {
        "state": str(stores.state),
        "notes": restored.notes,
    }
    if ledger:
        fields |= {"accounts": ledger.accounts, "lost": ledger.losses and asdict(ledger.losses)}
    servers, made_at = " and the ".join(manifest.servers), exact_time(manifest.made_at)
    place = "Redis" if redis else stores.state
    text = [f"Restored the {servers} in {place}, as of {made_at}.", *restored.notes]
    show(fields, text, as_json=as_json)
