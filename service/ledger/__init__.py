"""The ledger of accounts, with their keys and budgets, in SQLite or in Redis."""

import getpass
import os
from pathlib import Path

from encoderguard.errors import EncoderGuardError
from service.ledger.interface import SQLITE_FILE, Ledger


def has_ledger(state: Path) -> bool:
    """Return whether a state folder holds a SQLite ledger."""
    return (state / SQLITE_FILE).is_file()


def command_line_actor() -> str:
    """Return who the log of changes names for a command: the user that runs it."""
    try:
        user = getpass.getuser()
    except (KeyError, OSError):  # A container may run as a user that has no name.
        user = f"user {os.getuid()}"
    return f"{user} (command line)"


def open_ledger(state: Path, redis_url: str | None = None) -> Ledger:
    """Open the ledger in Redis if there is a URL, and otherwise the one in the state folder.

    A ledger is created if it is missing, and migrated if an earlier release wrote it.
    """
    if redis_url:
        from service.ledger.redis_ledger import RedisLedger

        return RedisLedger(redis_url)
    from service.ledger.sqlite_ledger import SqliteLedger

    return SqliteLedger(state)


def open_existing_ledger(state: Path, redis_url: str | None) -> Ledger:
    """Open a ledger as `open_ledger` does, but refuse to create one in a state folder."""
    if not redis_url and not has_ledger(state):
        raise EncoderGuardError(f"There is no ledger in {state}. Give the service's --state.")
    return open_ledger(state, redis_url)
