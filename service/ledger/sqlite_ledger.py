"""The ledger in a SQLite file, for one host."""

import logging
import os
import secrets
import sqlite3
import threading
import time
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from typing_extensions import override

from encoderguard.storage.database.connections import open_sqlite
from service.ledger import sqlite_charges, sqlite_rows
from service.ledger.account import Account
from service.ledger.errors import LedgerUnavailableError
from service.ledger.interface import SQLITE_FILE, Ledger
from service.ledger.leases import Lease
from service.ledger.pages import Page
from service.ledger.period import Period
from service.ledger.rows import (
    AccountRow,
    Change,
    DailyTotal,
    Purchase,
    Restore,
    ServedRegistration,
    SlotGrant,
    Snapshot,
)
from service.ledger.sqlite_alerts import SqliteAlerts
from service.ledger.sqlite_rows import Row

logger = logging.getLogger(__name__)

_WRITE_CHECK_BYTES = 1 << 16  # More than a charge writes, so a charge fits wherever this does.


class SqliteLedger(Ledger):
    """A ledger in the state folder, which the processes of one host can share.

    Its statements go straight to the driver, and not through SQLAlchemy, since every request waits
    for several of them.
    """

    has_nonblocking_reads = True

    def __init__(self, state: Path) -> None:
        self._path = state / SQLITE_FILE
        self._engine = open_sqlite(self._path, Path(__file__).parent / "migrations")
        self._opened_file = self._path.stat()
        self._write_lock = threading.Lock()  # SQLite's own wait for a writer sleeps and polls.
        self.alerts = SqliteAlerts(self._connection, self._transaction)

    @contextmanager
    def _connection(self) -> Iterator[sqlite3.Connection]:
        self._require_same_file()
        try:
            with self._engine.raw_connection() as pooled:
                assert isinstance(pooled.driver_connection, sqlite3.Connection)
                yield pooled.driver_connection
        except sqlite3.DatabaseError as error:
            logger.error("The ledger %s failed: %s.", self._path, error)
            raise LedgerUnavailableError(f"The ledger failed: {error}.") from error

    def _require_same_file(self) -> None:
        """Refuse to go on with a file that was deleted or replaced, whose charges nobody reads."""
        with suppress(OSError):
            if os.path.samestat(self._path.stat(), self._opened_file):
                return
        logger.error("The ledger %s was deleted or replaced. Restart the service.", self._path)
        raise LedgerUnavailableError

    @contextmanager
    def _transaction(self, *, is_durable: bool = True) -> Iterator[sqlite3.Connection]:
        """Hold a write transaction, which waits for the disk only if it is durable.

        A lease need not be durable, since a power cut ends its request too.
        """
        with self._write_lock, self._connection() as database, database:
            database.execute(f"PRAGMA synchronous={'FULL' if is_durable else 'NORMAL'}")
            database.execute("BEGIN IMMEDIATE")
            yield database

    def _select(self, kind: type[Row], clauses: str = "", *values: object) -> list[Row]:
        with self._connection() as database:
            return sqlite_rows.select(database, kind, clauses, *values)

    @override
    def accounts(self) -> list[Account]:
        with self._connection() as database:
            return sqlite_rows.select_accounts(database, sqlite_rows.OLDEST_ACCOUNT_FIRST)

    @override
    def slots_by_name(self) -> dict[str, int]:
        with self._connection() as database:
            return dict(database.execute("SELECT name, slot FROM accounts"))

    @override
    def slot_grants(self) -> list[SlotGrant]:
        return self._select(SlotGrant, "ORDER BY number")

    @override
    def purchases(self, slot: int) -> list[Purchase]:
        return self._select(Purchase, "WHERE slot = ? ORDER BY day, model, registration", slot)

    @override
    def purchases_in(self, period: Period) -> list[Purchase]:
        days = period.first_day, period.last_day
        return self._select(Purchase, "WHERE day BETWEEN ? AND ?", *days)

    @override
    def daily_totals(self, period: Period) -> list[DailyTotal]:
        query = (
            "SELECT day, model, sum(images) FROM purchases WHERE day BETWEEN ? AND ? "
            "GROUP BY day, model ORDER BY day, model"
        )
        with self._connection() as database:
            rows = database.execute(query, (period.first_day, period.last_day))
            return list(map(DailyTotal._make, rows))

    @override
    def top_accounts(self, month: str, limit: int) -> list[tuple[str, int]]:
        totals = (
            "SELECT slot, sum(images) AS total FROM purchases INDEXED BY purchases_by_day "
            f"WHERE {sqlite_rows.IN_MONTH} GROUP BY slot ORDER BY total DESC LIMIT :limit"
        )
        query = f"SELECT name, total FROM ({totals}) JOIN accounts USING (slot) ORDER BY 2 DESC"
        with self._connection() as database:
            return database.execute(query, {"month": month, "limit": limit}).fetchall()

    @override
    def undated_usage(self) -> dict[str, int]:
        dated = "SELECT coalesce(sum(images), 0) FROM purchases WHERE slot = accounts.slot"
        query = f"SELECT name, used - ({dated}) FROM accounts WHERE opened_at IS NULL"
        with self._connection() as database:
            return {name: used for name, used in database.execute(query) if used > 0}

    @override
    def changes(self, account: str | None, offset: int, limit: int) -> Page[Change]:
        wanted = {} if account is None else {"account": account}
        with self._connection() as database:
            return sqlite_rows.page(database, Change, wanted, "number DESC", offset, limit)

    @override
    def registrations(self) -> list[ServedRegistration]:
        return self._select(ServedRegistration)

    @override
    def record_registration(self, served: ServedRegistration) -> None:
        with self._transaction(is_durable=False) as database:
            database.execute("REPLACE INTO registrations VALUES (?, ?, ?)", served)

    @override
    def restores(self) -> list[Restore]:
        return self._select(Restore, "ORDER BY restored_at")

    @override
    def snapshot(self) -> Snapshot:
        with self._connection() as database, database:
            database.execute("BEGIN")  # Every read sees one moment, and no writer waits.
            return sqlite_rows.read_snapshot(database)

    @override
    def replace(self, change: Callable[[Snapshot], Snapshot]) -> None:
        with self._transaction() as database:
            sqlite_rows.write_snapshot(database, change(sqlite_rows.read_snapshot(database)))

    @override
    def ping(self) -> None:
        with self._transaction(is_durable=False) as database:
            statement = "REPLACE INTO write_check VALUES (0, randomblob(?))"
            database.execute(statement, (_WRITE_CHECK_BYTES,))

    def _find(self, by: str, value: str) -> Account | None:
        with self._connection() as database:
            found = sqlite_rows.select_accounts(database, f"WHERE {by} = :value", value=value)
        return found[0] if found else None

    def _names(self) -> list[str]:
        with self._connection() as database:
            return [name for (name,) in database.execute("SELECT name FROM accounts")]

    def _taken_slots(self) -> list[int]:
        with self._connection() as database:
            return [slot for (slot,) in database.execute("SELECT slot FROM slot_grants")]

    def _insert(self, account: AccountRow, grant: SlotGrant, change: Change) -> bool:
        with self._transaction() as database:
            same_name = sqlite_rows.select(database, AccountRow, "WHERE name = ?", account.name)
            same_slot = sqlite_rows.select(database, SlotGrant, "WHERE slot = ?", grant.slot)
            if same_name or same_slot:
                return False
            sqlite_rows.insert(database, AccountRow, [account])
            sqlite_rows.insert(database, SlotGrant, [grant])
            sqlite_rows.insert(database, Change, [change])
            return True

    def _add_slot(self, account: Account, grant: SlotGrant) -> None:
        statement = (
            "UPDATE accounts SET other_slots = other_slots || :new || ' ' "
            "WHERE slot = :own AND other_slots = :others "
            "AND NOT EXISTS (SELECT 1 FROM slot_grants WHERE slot = :new)"
        )
        others = "".join(f"{slot} " for slot in account.other_slots)
        values = {"new": grant.slot, "own": account.slot, "others": others}
        with self._transaction() as database:
            if database.execute(statement, values).rowcount:
                sqlite_rows.insert(database, SlotGrant, [grant])

    def _set_key(self, slot: int, key_hash: str | None, change: Change) -> None:
        self._set_fields(slot, {"key_hash": key_hash, "key_changed_at": change.time}, change)

    def _add_budget(self, slot: int, images: int, change: Change) -> bool:
        statement = "UPDATE accounts SET budget = budget + ? WHERE slot = ? AND budget IS NOT NULL"
        with self._transaction() as database:
            if not database.execute(statement, (images, slot)).rowcount:
                return False
            sqlite_rows.insert(database, Change, [change])
            return True

    def _set_fields(self, slot: int, fields: Mapping[str, object], change: Change) -> None:
        assignments = ", ".join(f"{name} = ?" for name in fields)
        with self._transaction() as database:
            statement = f"UPDATE accounts SET {assignments} WHERE slot = ?"
            database.execute(statement, (*fields.values(), slot))
            sqlite_rows.insert(database, Change, [change])

    def _clear_coverage(self, slot: int, change: Change) -> None:
        with self._transaction() as database:
            database.execute("DELETE FROM coverage WHERE slot = ?", (slot,))
            database.execute("UPDATE accounts SET coverage = NULL WHERE slot = ?", (slot,))
            sqlite_rows.insert(database, Change, [change])

    @override
    def fill_buckets(self, slot: int, grid: str, size: int, buckets: Collection[int]) -> int:
        def filled(database: sqlite3.Connection) -> int:
            query = "SELECT buckets FROM coverage WHERE slot = ? AND grid = ?"
            row = database.execute(query, (slot, grid)).fetchone()
            return int.from_bytes(row[0], "little") if row else 0

        # The filled buckets are stored as the bits of one integer.
        hit = sum(1 << bucket for bucket in set(buckets))
        with self._connection() as database:
            bits = filled(database)
        if hit & ~bits:  # Most batches fill nothing new, and so need no write transaction.
            with self._transaction(is_durable=False) as database:
                bits = filled(database) | hit
                row = slot, grid, bits.to_bytes((size + 7) // 8, "little")
                database.execute("REPLACE INTO coverage VALUES (?, ?, ?)", row)
                share = bits.bit_count() / size
                database.execute("UPDATE accounts SET coverage = ? WHERE slot = ?", (share, slot))
        return bits.bit_count()

    @override
    def secret(self) -> str:
        with self._transaction() as database:
            drawn = secrets.token_hex(32)
            database.execute("INSERT OR IGNORE INTO secrets VALUES ('noise', ?)", (drawn,))
            query = "SELECT value FROM secrets WHERE name = 'noise'"
            return str(database.execute(query).fetchone()[0])

    @override
    def reserve(self, lease: Lease) -> None:
        with self._transaction(is_durable=False) as database:
            sqlite_charges.reserve(database, lease)

    @override
    def commit(self, lease: Lease) -> None:
        with self._transaction() as database:
            sqlite_charges.commit(database, lease)

    @override
    def release(self, lease: Lease) -> None:
        with self._transaction(is_durable=False) as database:
            sqlite_charges.release(database, lease)

    @override
    def renew(self, leases: Sequence[Lease]) -> None:
        with self._transaction(is_durable=False) as database:
            for lease in leases:
                sqlite_charges.renew(database, lease)

    @override
    def list_replica(self, replica: str, revision: str, seconds: float) -> list[str]:
        with self._transaction(is_durable=False) as database:
            now = time.time()
            row = (replica, revision, now + seconds)
            database.execute("REPLACE INTO replicas VALUES (?, ?, ?)", row)
            database.execute("DELETE FROM replicas WHERE expires_at <= ?", (now,))
            return [found for (found,) in database.execute("SELECT revision FROM replicas")]
