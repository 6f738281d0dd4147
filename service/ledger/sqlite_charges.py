"""The steps of a charge in SQLite, each run inside one transaction.

`redis_charges.lua` has the same steps for Redis, and `Ledger` states their contract.
"""

from sqlite3 import Connection
from time import time

from service.ledger.errors import (
    AccountGoneError,
    BudgetReservedError,
    OverBudgetError,
    RateLimitedError,
    ReusedKeyError,
)
from service.ledger.leases import FREE_REPEATS, RATE_SECONDS, Lease
from service.ledger.sqlite_rows import USED_IN_MONTH

_BY_KEY = "slot = ? AND name = ?"


def reserve(database: Connection, lease: Lease) -> None:
    """Check a lease against the account's limits, and store its reservation."""
    lapsed = "DELETE FROM reservations WHERE slot = ? AND expires_at <= ?"
    database.execute(lapsed, (lease.slot, time()))
    earlier = database.execute(f"SELECT request FROM reservations WHERE {_BY_KEY}", _key(lease))
    if earlier.fetchone() not in (None, (lease.request_hash,)):
        raise ReusedKeyError
    is_free = _is_free_repeat(database, lease)
    if not is_free:
        if lease.attempt == "retry":
            _empty_earlier_attempt(database, lease)
        _require_budget(database, lease)
    _apply_rate_limit(database, lease)
    if not is_free:
        row = (*_key(lease), lease.id, lease.request_hash, lease.images, time() + lease.seconds)
        database.execute(
            "REPLACE INTO reservations VALUES (?, ?, ?, ?, ?, ?, ?)", (*row, lease.month)
        )


def commit(database: Connection, lease: Lease) -> None:
    """Charge a lease's images and store its receipt, or use up one of its free repeats."""
    database.execute("DELETE FROM receipts WHERE expires_at < ?", (time(),))
    if lease.receipt and _is_free_repeat(database, lease):
        spend = "UPDATE receipts SET free_repeats = free_repeats - 1 WHERE slot = ? AND key = ?"
        database.execute(spend, (lease.slot, lease.receipt.key_hash))
    else:
        _require_budget(database, lease)
        _charge(database, lease)
    database.execute(f"DELETE FROM reservations WHERE {_BY_KEY}", _key(lease))


def release(database: Connection, lease: Lease) -> None:
    """Delete a lease's reservation, unless a retry has taken it over.

    A SQLite transaction either commits or raises, so there is never a charge to undo.
    """
    statement = f"DELETE FROM reservations WHERE {_BY_KEY} AND lease = ?"
    database.execute(statement, (*_key(lease), lease.id))


def renew(database: Connection, lease: Lease) -> None:
    """Extend a lease's reservation, unless it has lapsed."""
    statement = f"UPDATE reservations SET expires_at = ? WHERE {_BY_KEY} AND expires_at > ?"
    database.execute(statement, (time() + lease.seconds, *_key(lease), time()))


def _key(lease: Lease) -> tuple[int, str]:
    """Return the primary key of a lease's reservation."""
    return lease.slot, lease.reservation_name


def _charge(database: Connection, lease: Lease) -> None:
    charge = "UPDATE accounts SET used = used + ? WHERE slot = ?"
    database.execute(charge, (lease.images, lease.slot))
    database.execute(
        "INSERT INTO purchases VALUES (?, ?, ?, ?, ?) ON CONFLICT (slot, day, model, registration) "
        "DO UPDATE SET images = images + excluded.images",
        (lease.slot, lease.day, lease.model, lease.registration, lease.images),
    )
    if receipt := lease.receipt:
        hashes = receipt.key_hash, receipt.request_hash
        row = (lease.slot, *hashes, FREE_REPEATS, time() + receipt.seconds)
        database.execute("REPLACE INTO receipts VALUES (?, ?, ?, ?, ?)", row)


def _empty_earlier_attempt(database: Connection, lease: Lease) -> None:
    """Set to 0 images the reservation of one open attempt at the same request, if there is one."""
    attempt = "SELECT name FROM reservations WHERE slot = ? AND request = ? AND images > 0 LIMIT 1"
    statement = f"UPDATE reservations SET images = 0 WHERE slot = ? AND name = ({attempt})"
    database.execute(statement, (lease.slot, lease.slot, lease.request_hash))


def _is_free_repeat(database: Connection, lease: Lease) -> bool:
    """Return whether a lease repeats a charged request, and has a free repeat left."""
    if lease.receipt is None:
        return False
    if lease.attempt == "first":
        emptied = f"SELECT 1 FROM reservations WHERE {_BY_KEY} AND images = 0 AND expires_at > ?"
        if not database.execute(emptied, (*_key(lease), time())).fetchone():
            return False
    query = (
        "SELECT request, free_repeats FROM receipts WHERE slot = ? AND key = ? AND expires_at > ?"
    )
    found = database.execute(query, (lease.slot, lease.receipt.key_hash, time())).fetchone()
    request, repeats = found or (lease.request_hash, 0)
    if request != lease.request_hash:
        raise ReusedKeyError
    return bool(repeats)


def _require_budget(database: Connection, lease: Lease) -> None:
    """Refuse a lease that does not fit the budget and the quota, beside other reservations."""
    quota_left = f"CASE WHEN monthly IS NOT NULL THEN monthly - {USED_IN_MONTH} END"
    query = f"SELECT budget - used, {quota_left} FROM accounts WHERE slot = :slot"
    account = database.execute(query, {"slot": lease.slot, "month": lease.month}).fetchone()
    if not account:
        raise AccountGoneError
    budget_and_quota = zip(account, ("", lease.month), strict=True)
    limits = [(max(0, left), month) for left, month in budget_and_quota if left is not None]
    if not limits:
        return
    remaining, month = min(limits)
    if lease.images > remaining:
        raise OverBudgetError(lease.images, remaining, month)
    query = (
        "SELECT total(images) FROM reservations "
        "WHERE slot = ? AND name != ? AND expires_at > ? AND ? IN ('', month)"
    )
    for remaining, month in limits:
        (reserved,) = database.execute(query, (*_key(lease), time(), month)).fetchone()
        if lease.images > remaining - reserved:
            raise BudgetReservedError(lease.images, remaining, int(reserved), month)


def _apply_rate_limit(database: Connection, lease: Lease) -> None:
    """Take a lease's images from the account's token bucket, or refuse the lease.

    The bucket is stored as the time at which it will be full again.
    """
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
