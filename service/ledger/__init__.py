"""The ledger of accounts, with their keys and budgets, in SQLite or in Redis."""

from pathlib import Path

from service.ledger.interface import SQLITE_FILE, Ledger


def has_ledger(state: Path) -> bool:
    """Return whether a state folder holds a SQLite ledger."""
    return (state / SQLITE_FILE).is_file()


def open_ledger(state: Path, redis_url: str | None = None) -> Ledger:
    """Open the ledger in Redis if there is a URL, and otherwise the one in the state folder.

    A ledger is created if it is missing, and migrated if an earlier release wrote it.
    """
    if redis_url:
        from service.ledger.redis_ledger import RedisLedger

        return RedisLedger(redis_url)
    from service.ledger.sqlite_ledger import SqliteLedger

    return SqliteLedger(state)
