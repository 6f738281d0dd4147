"""Backing up a ledger, and restoring one without undoing what keeps customers safe."""

import json
import logging
import sqlite3
import time
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import partial
from pathlib import Path

from encoderguard.errors import EncoderGuardError, reported_as
from encoderguard.storage.backups import Backup, new_backup
from service.ledger import command_line_actor, has_ledger, open_ledger
from service.ledger.account import AccountSettings
from service.ledger.interface import SQLITE_FILE
from service.ledger.period import iso_time
from service.ledger.rows import AccountRow, Change, Restore, Snapshot

logger = logging.getLogger(__name__)

_MEMBER = "service/ledger.json"


@dataclass(frozen=True)
class Losses:
    """What a restore lost, as far as the ledger that it replaced shows."""

    accounts: list[str]
    """The accounts that were opened after the backup. Their slots will never be given again."""
    charges: dict[str, int]
    """The images that each account was charged for after the backup."""
    changed_limits: list[str]
    """The accounts whose limits, exemption or route had changed since the backup."""
    kept_keys: list[str]
    """The accounts whose key was revoked or rotated after the backup, and stays so."""
    returned: list[str]
    """The accounts that an earlier restore had removed, whose keys are as the backup has them."""


@dataclass(frozen=True)
class RestoredLedger:
    """The outcome of restoring a ledger."""

    accounts: int
    losses: Losses | None
    """None if no ledger with accounts was replaced, so that there was nothing to compare."""
    replaced_file: Path | None
    """A backup of the ledger that was replaced, or its own file if that was damaged."""


def back_up_ledger(backup: Backup, state: Path, redis: str | None) -> int:
    """Add a snapshot of the ledger to a backup, and return its number of accounts."""
    snapshot = open_ledger(state, redis).snapshot()
    if not snapshot.accounts:
        logger.warning("The ledger has no accounts. Check --state or --redis.")
    backup.archive.writestr(_MEMBER, snapshot.model_dump_json())
    return len(snapshot.accounts)


def read_snapshot(backup: Backup) -> Snapshot:
    """Return the ledger's snapshot in a backup."""
    with reported_as(EncoderGuardError, "The backup's ledger cannot be read"):
        saved = Snapshot.parse(backup.archive.read(_MEMBER), "The backup's ledger")
    # Version 1 has the time at which an account was opened only in the grant of its slot.
    opened_at = {(each.slot, each.account): each.given_at for each in saved.slot_grants}
    accounts = [
        account._replace(opened_at=opened_at.get(identity))
        for identity, account in _by_identity(saved).items()
    ]
    return saved.model_copy(update={"accounts": accounts})


def check_restorable(state: Path, redis: str | None, *, force: bool) -> None:
    """Refuse to restore over a ledger that has accounts or is damaged, unless `force` is set."""
    if force or not (redis or has_ledger(state)):
        return
    if (not redis and _is_damaged(state)) or open_ledger(state, redis).slot_grants():
        raise EncoderGuardError(
            f"{'Redis' if redis else state} already holds a ledger. Add --force to replace it. "
            "Do not delete it: `restore` keeps its revocations, and the slots that it gave out."
        )


def restore_ledger(
    saved: Snapshot, made_at: datetime, state: Path, redis: str | None
) -> RestoredLedger:
    """Replace the ledger by a backup's snapshot in one transaction, even while it is in use.

    The ledger that is replaced is saved in the state folder. Its later keys stay in force, and so
    does every slot that it gave out. Its log and its alerts are kept too.
    """
    replaced_file, losses = None, None
    restore = Restore(made_at.timestamp(), time.time())
    stem = state / f"replaced-ledger-{datetime.now(UTC):%Y%m%dT%H%M%S%f}"
    if not redis and has_ledger(state) and _is_damaged(state):
        replaced_file = stem.with_suffix(".damaged")
        for suffix in ("-wal", "-shm", ""):
            if (path := state / f"{SQLITE_FILE}{suffix}").exists():
                path.rename(f"{replaced_file}{suffix}")

    def merge(replaced: Snapshot) -> Snapshot:
        nonlocal replaced_file, losses
        restored = _with_later_changes(saved, replaced, restore)
        if replaced.slot_grants:
            replaced_file, losses = stem.with_suffix(".backup"), _losses(saved, restored, replaced)
            with new_backup(replaced_file, ["service"]) as copy:
                copy.archive.writestr(_MEMBER, replaced.model_dump_json())
        return restored

    open_ledger(state, redis).replace(merge)
    return RestoredLedger(len(saved.accounts), losses, replaced_file)


def _is_damaged(state: Path) -> bool:
    """Return whether SQLite finds the ledger's file corrupt, and not merely locked or full."""
    try:
        with closing(sqlite3.connect(state / SQLITE_FILE)) as database:
            return bool(database.execute("PRAGMA quick_check").fetchone() != ("ok",))
    except sqlite3.DatabaseError as error:
        return not isinstance(error, sqlite3.OperationalError)


def _by_identity(snapshot: Snapshot) -> dict[tuple[int, str], AccountRow]:
    return {(account.slot, account.name): account for account in snapshot.accounts}


def _with_later_changes(saved: Snapshot, replaced: Snapshot, restore: Restore) -> Snapshot:
    """Return the saved snapshot with the replaced one's later keys, slots and history."""
    later_accounts, accounts = _by_identity(replaced), []
    for identity, account in _by_identity(saved).items():
        later = later_accounts.get(identity, account)
        if _key_order(later) >= _key_order(account):
            account = account._replace(key_hash=later.key_hash, key_changed_at=later.key_changed_at)
        if later.other_slots.startswith(account.other_slots):
            account = account._replace(other_slots=later.other_slots)
        accounts.append(account)
    served = {each.id: each for each in (*replaced.registrations, *saved.registrations)}
    restores = {*saved.restores, *replaced.restores, restore}
    logged = _restore_changes(saved, replaced, restore)
    changes = {
        "accounts": accounts,
        "slot_grants": list(dict.fromkeys([*saved.slot_grants, *replaced.slot_grants])),
        "registrations": list(served.values()),
        "restores": sorted(restores, key=lambda each: each.restored_at),
        "noise_secret": saved.noise_secret or replaced.noise_secret,
        "changes": list(dict.fromkeys([*saved.changes, *replaced.changes, *logged])),
        "alerts": list({each.id: each for each in (*saved.alerts, *replaced.alerts)}.values()),
    }
    return saved.model_copy(update=changes)


def _settings(account: AccountRow) -> AccountSettings:
    return AccountSettings(
        budget=account.budget,
        monthly=account.monthly,
        rate_limit=account.rate_limit,
        exempt=bool(account.exempt),
        route=account.route,
    )


def _restore_changes(saved: Snapshot, replaced: Snapshot, restore: Restore) -> Iterator[Change]:
    """Yield the log's entry for a restore, and one for each account whose settings it reverts."""
    entry = partial(Change, restore.restored_at, command_line_actor())
    yield entry("", "restore", json.dumps({"backed_up_at": iso_time(restore.backed_up_at)}))
    later = _by_identity(replaced)
    for identity, account in _by_identity(saved).items():
        if _settings(later.get(identity, account)) != _settings(account):
            yield entry(account.name, "restore", json.dumps(_settings(account)))


def _key_order(account: AccountRow) -> tuple[float, bool]:
    """Rank an account's key by when it last changed. At equal times a revoked key ranks higher."""
    return account.key_changed_at or 0, account.key_hash is None


def _losses(saved: Snapshot, restored: Snapshot, replaced: Snapshot) -> Losses:
    before, after, current = map(_by_identity, (saved, restored, replaced))
    removed = {(grant.slot, grant.account) for grant in replaced.slot_grants} - current.keys()
    losses = Losses([], {}, [], [], [name for slot, name in before if (slot, name) in removed])
    for identity, later in current.items():
        earlier = before.get(identity)
        if (images := later.used - (earlier.used if earlier else 0)) > 0:
            losses.charges[later.name] = images
        if earlier is None:
            losses.accounts.append(later.name)
            continue
        if _settings(earlier) != _settings(later):
            losses.changed_limits.append(later.name)
        if earlier.key_hash != after[identity].key_hash:
            losses.kept_keys.append(later.name)
    return losses
