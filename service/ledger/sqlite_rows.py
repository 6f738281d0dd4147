"""Reading and writing a ledger's rows in SQLite, and whole snapshots of them."""

from collections.abc import Iterable, Mapping
from sqlite3 import Connection
from typing import TypeVar

from service.ledger.account import Account
from service.ledger.pages import Page
from service.ledger.period import month_of, today
from service.ledger.rows import (
    AccountRow,
    Alert,
    Change,
    CoverageRow,
    Purchase,
    ReceiptRow,
    Restore,
    ServedRegistration,
    SlotGrant,
    Snapshot,
)

Row = TypeVar(
    "Row", AccountRow, SlotGrant, Purchase, ServedRegistration, ReceiptRow, Restore, Change, Alert
)

IN_MONTH = "day BETWEEN :month || '-01' AND :month || '-31'"
USED_IN_MONTH = (
    f"(SELECT coalesce(sum(images), 0) FROM purchases WHERE slot = accounts.slot AND {IN_MONTH})"
)
OLDEST_ACCOUNT_FIRST = "ORDER BY (SELECT min(number) FROM slot_grants WHERE slot = accounts.slot)"

# Accounts come first, since other tables refer to them.
_TABLES = {
    AccountRow: "accounts",
    SlotGrant: "slot_grants",
    Purchase: "purchases",
    ServedRegistration: "registrations",
    ReceiptRow: "receipts",
    Restore: "restores",
    Change: "changes",
    Alert: "alerts",
}


def select(database: Connection, kind: type[Row], clauses: str = "", *values: object) -> list[Row]:
    """Return the rows of one kind. `clauses` follow the table's name, with a ? for each value."""
    query = f"SELECT {', '.join(kind._fields)} FROM {_TABLES[kind]} {clauses}"
    return list(map(kind._make, database.execute(query, values)))


def select_accounts(database: Connection, clauses: str, **values: object) -> list[Account]:
    """Return accounts with this month's usage. `clauses` have a :name for each value."""
    query = f"SELECT {', '.join(AccountRow._fields)}, {USED_IN_MONTH} FROM accounts {clauses}"
    rows = database.execute(query, {"month": month_of(today()), **values})
    return [Account.of(AccountRow(*row), used_this_month) for *row, used_this_month in rows]


def page(
    database: Connection,
    kind: type[Row],
    wanted: Mapping[str, object],
    order: str,
    offset: int,
    limit: int,
) -> Page[Row]:
    """Return a page of the rows of one kind whose columns have the `wanted` values."""
    where = "WHERE " + (" AND ".join(f"{column} IS ?" for column in wanted) or "true")
    count = f"SELECT count(*) FROM {_TABLES[kind]} {where}"
    (total,) = database.execute(count, tuple(wanted.values())).fetchone()
    clauses = f"{where} ORDER BY {order} LIMIT ? OFFSET ?"
    return Page(select(database, kind, clauses, *wanted.values(), limit, offset), total)


def insert(database: Connection, kind: type[Row], rows: Iterable[Row]) -> None:
    """Add rows of one kind to their table."""
    columns, places = ", ".join(kind._fields), ", ".join("?" * len(kind._fields))
    database.executemany(f"INSERT INTO {_TABLES[kind]} ({columns}) VALUES ({places})", rows)


def read_snapshot(database: Connection) -> Snapshot:
    """Read every table, within the caller's transaction."""
    coverage = database.execute("SELECT slot, grid, lower(hex(buckets)) FROM coverage")
    secret = database.execute("SELECT value FROM secrets WHERE name = 'noise'").fetchone()
    return Snapshot(
        accounts=select(database, AccountRow, OLDEST_ACCOUNT_FIRST),
        slot_grants=select(database, SlotGrant, "ORDER BY number"),
        purchases=select(database, Purchase),
        registrations=select(database, ServedRegistration),
        receipts=select(database, ReceiptRow),
        coverage=list(map(CoverageRow._make, coverage)),
        restores=select(database, Restore, "ORDER BY restored_at"),
        noise_secret=secret and secret[0],
        changes=select(database, Change, "ORDER BY number"),
        alerts=select(database, Alert, "ORDER BY time, id"),
    )


def write_snapshot(database: Connection, snapshot: Snapshot) -> None:
    """Replace every table's rows by a snapshot's, within the caller's transaction."""
    for table in ("reservations", "coverage", "secrets", *reversed(_TABLES.values())):
        database.execute(f"DELETE FROM {table}")
    insert(database, AccountRow, snapshot.accounts)
    insert(database, SlotGrant, snapshot.slot_grants)
    insert(database, Purchase, snapshot.purchases)
    insert(database, ServedRegistration, snapshot.registrations)
    insert(database, ReceiptRow, snapshot.receipts)
    insert(database, Restore, snapshot.restores)
    insert(database, Change, snapshot.changes)
    insert(database, Alert, snapshot.alerts)
    coverage = [(slot, grid, bytes.fromhex(buckets)) for slot, grid, buckets in snapshot.coverage]
    database.executemany("INSERT INTO coverage VALUES (?, ?, ?)", coverage)
    if snapshot.noise_secret:
        database.execute("INSERT INTO secrets VALUES ('noise', ?)", (snapshot.noise_secret,))
