"""The steps of a charge, each inside one SQLite transaction. `charging.lua` is Redis's twin."""

from sqlite3 import Connection
from time import time

from service.ledger.errors import (
    BudgetReservedError,
    OverBudgetError,
    RateLimitedError,
    ReusedKeyError,
)
from service.ledger.interface import FREE_REPEATS, RATE_SECONDS, RECEIPT_SECONDS, Lease

_THIS = "slot = ? AND name = ?"


def reserve(database: Connection, lease: Lease) -> None:
    lapsed = "DELETE FROM reservations WHERE slot = ? AND expires_at <= ?"
    database.execute(lapsed, (lease.slot, time()))
    earlier = database.execute(f"SELECT request FROM reservations WHERE {_THIS}", _place(lease))
    if earlier.fetchone() not in (None, (lease.request,)):
        raise ReusedKeyError
    is_free = _is_free_repeat(database, lease)
    if not is_free:
        _require_room(database, lease)
    _draw_from_bucket(database, lease)
    if not is_free:
        row = (*_place(lease), lease.id, lease.request, lease.images, time() + lease.seconds)
        database.execute("REPLACE INTO reservations VALUES (?, ?, ?, ?, ?, ?)", row)


def commit(database: Connection, lease: Lease) -> None:
    if _is_free_repeat(database, lease):
        spend = "UPDATE receipts SET free_repeats = free_repeats - 1 WHERE slot = ? AND key = ?"
        database.execute(spend, _place(lease))
        return
    _require_room(database, lease)
    database.execute(f"DELETE FROM reservations WHERE {_THIS}", _place(lease))
    charge = "UPDATE accounts SET used = used + ? WHERE slot = ?"
    database.execute(charge, (lease.images, lease.slot))
    if lease.receipt:
        row = (*_place(lease), lease.request, FREE_REPEATS, time() + RECEIPT_SECONDS)
        database.execute("REPLACE INTO receipts VALUES (?, ?, ?, ?, ?)", row)


def release(database: Connection, lease: Lease) -> None:
    """A transaction here either commits or raises, so there is never a charge to undo."""
    statement = f"DELETE FROM reservations WHERE {_THIS} AND lease = ?"
    database.execute(statement, (*_place(lease), lease.id))


def renew(database: Connection, lease: Lease) -> None:
    statement = f"UPDATE reservations SET expires_at = ? WHERE {_THIS} AND expires_at > ?"
    database.execute(statement, (time() + lease.seconds, *_place(lease), time()))


def _place(lease: Lease) -> tuple[int, str]:
    return lease.slot, lease.reservation


def _is_free_repeat(database: Connection, lease: Lease) -> bool:
    if lease.receipt is None:
        return False
    database.execute("DELETE FROM receipts WHERE expires_at < ?", (time(),))
    query = "SELECT request, free_repeats FROM receipts WHERE slot = ? AND key = ?"
    request, repeats = database.execute(query, _place(lease)).fetchone() or (lease.request, 0)
    if request != lease.request:
        raise ReusedKeyError
    return bool(repeats)


def _require_room(database: Connection, lease: Lease) -> None:
    query = "SELECT budget - used FROM accounts WHERE slot = ?"
    (remaining,) = database.execute(query, (lease.slot,)).fetchone()
    if remaining is None:
        return
    if lease.images > remaining:
        raise OverBudgetError(lease.images, remaining)
    query = "SELECT total(images) FROM reservations WHERE slot = ? AND name != ? AND expires_at > ?"
    (reserved,) = database.execute(query, (*_place(lease), time())).fetchone()
    if lease.images > remaining - reserved:
        raise BudgetReservedError(lease.images, remaining, int(reserved))


def _draw_from_bucket(database: Connection, lease: Lease) -> None:
    query = "SELECT rate_limit, bucket_full_at FROM accounts WHERE slot = ?"
    rate_limit, full_at = database.execute(query, (lease.slot,)).fetchone()
    if rate_limit is None:
        return
    now, cost = time(), RATE_SECONDS * lease.images / rate_limit
    owed = max(0, (full_at or 0) - now)
    if (wait := owed - max(0, RATE_SECONDS - cost)) > 0:
        raise RateLimitedError(rate_limit, wait)
    statement = "UPDATE accounts SET bucket_full_at = ? WHERE slot = ?"
    database.execute(statement, (now + owed + cost, lease.slot))
