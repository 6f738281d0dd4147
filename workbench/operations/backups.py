"""Backing up and restoring a service, an arbitrator, or both if they share a state folder."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from arbitrator.storage.backups import back_up_arbitrator, has_arbitrator, restore_arbitrator
from encoderguard.errors import EncoderGuardError
from encoderguard.reports.wording import counted, listed
from encoderguard.storage.backups import Backup, Manifest, Server, new_backup
from encoderguard.storage.files import check_output_file
from service.ledger import has_ledger
from service.ledger.backups import (
    RestoredLedger,
    back_up_ledger,
    check_restorable,
    read_snapshot,
    restore_ledger,
)

_MAX_LISTED_NAMES = 20


@dataclass(frozen=True)
class Stores:
    """Where a server keeps its records, as its own options give it."""

    state: Path
    redis: str | None = None
    database: str | None = None


@dataclass(frozen=True)
class Restored:
    """The outcome of a restore."""

    ledger: RestoredLedger | None
    notes: list[str]
    """Sentences on what may have been lost since the backup, and on what to do about it."""


def back_up(stores: Stores, out: Path, *, force: bool) -> tuple[Manifest, dict[str, int]]:
    """Write a backup of what the stores hold, and return its manifest and some counts."""
    check_output_file(out, force=force)
    servers: list[Server] = []
    if stores.redis or has_ledger(stores.state):
        servers.append("service")
    if has_arbitrator(stores.state):
        servers.append("arbitrator")
    if not servers:
        raise EncoderGuardError(
            f"There is neither a ledger nor an arbitrator in {stores.state}. "
            "Give the server's own --state, or --redis."
        )
    _refuse_unused_options(stores, servers, f"{stores.state} holds")
    counts = {}
    with new_backup(out, servers) as backup:
        if "service" in servers:
            counts["accounts"] = back_up_ledger(backup, stores.state, stores.redis)
        if "arbitrator" in servers:
            counts |= back_up_arbitrator(backup, stores.state, stores.database)
    return backup.manifest, counts


def restore(backup: Backup, stores: Stores, *, force: bool) -> Restored:
    """Restore everything in a backup into the stores."""
    saved, ledger, notes, servers = None, None, [], backup.manifest.servers
    _refuse_unused_options(stores, servers, "The backup holds")
    if "service" in servers:
        saved = read_snapshot(backup)
        check_restorable(stores.state, stores.redis, force=force)
    if "arbitrator" in servers:
        notes += restore_arbitrator(backup, stores.state, stores.database, force=force)
    if saved:
        ledger = restore_ledger(saved, backup.manifest.made_at, stores.state, stores.redis)
        notes += _describe_losses(ledger)
    return Restored(ledger, notes)


def _refuse_unused_options(stores: Stores, servers: Sequence[Server], subject: str) -> None:
    if stores.redis and "service" not in servers:
        raise EncoderGuardError(f"{subject} no service's ledger. Leave out --redis.")
    if stores.database and "arbitrator" not in servers:
        raise EncoderGuardError(f"{subject} no arbitrator. Leave out --database.")


def _describe_losses(ledger: RestoredLedger) -> Iterator[str]:
    if ledger.replaced_file:
        yield f"The ledger that was there is kept in {ledger.replaced_file}, which is a secret."
    if (losses := ledger.losses) is None:
        yield (
            "Accounts, charges and changes of limits from after the backup are lost. "
            "A key that was revoked or rotated since then works again: revoke or rotate it now. "
            "Restart any service that is still running on the lost ledger."
        )
        return
    if losses.accounts:
        yield (
            f"Lost {counted(len(losses.accounts), 'account')}, whose slots will not be given "
            f"again: {_listed(losses.accounts)}."
        )
    if losses.charges:
        charges = [f"{name} ({images:,})" for name, images in losses.charges.items()]
        total = counted(sum(losses.charges.values()), "image")
        yield f"Lost the charges for {total}: {_listed(charges)}."
    if losses.changed_limits:
        yield f"Lost later changes to the limits of: {_listed(losses.changed_limits)}."
    if losses.kept_keys:
        yield f"Keys that were revoked or rotated since then stay so: {_listed(losses.kept_keys)}."
    if losses.returned:
        yield (
            "These accounts are back after an earlier restore, and any key of theirs that was "
            f"revoked or rotated since the backup works again: {_listed(losses.returned)}."
        )
    yield (
        "That comparison is with the ledger that was replaced. If an earlier loss took changes "
        "from it too, check that every key that should be revoked still is."
    )


def _listed(names: Sequence[str]) -> str:
    return listed(names, _MAX_LISTED_NAMES)
