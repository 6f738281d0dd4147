"""Accounts, their keys and their budgets, in SQLite or in Redis."""

from pathlib import Path

from service.ledger.interface import Ledger

SQLITE_FILE = "ledger.sqlite"


def has_ledger(state: Path) -> bool:
    return (state / SQLITE_FILE).is_file()


def open_ledger(state: Path, redis_url: str | None = None) -> Ledger:
    if redis_url:
        from service.ledger.redis_ledger import RedisLedger

        return RedisLedger(redis_url)
    from service.ledger.sqlite_ledger import SqliteLedger

    return SqliteLedger(state)
