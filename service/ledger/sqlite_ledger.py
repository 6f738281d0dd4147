"""The ledger in a SQLite file, for one host."""

import secrets
import sqlite3
import threading
import time
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from encoderguard.api.routes import Route
from encoderguard.storage.database.connections import open_database
from service.ledger import SQLITE_FILE, sqlite_charges
from service.ledger.errors import LedgerUnavailableError
from service.ledger.interface import Account, Lease, Ledger


class SqliteLedger(Ledger):
    """Its statements go straight to the driver, since every request waits for several."""

    reads_at_once = True

    def __init__(self, state: Path) -> None:
        self._engine = open_database(state / SQLITE_FILE, Path(__file__).parent / "migrations")
        self._writing = threading.Lock()  # SQLite's own wait for a writer sleeps and polls.

    @contextmanager
    def _connection(self) -> Iterator[sqlite3.Connection]:
        try:
            with self._engine.raw_connection() as pooled:
                assert isinstance(pooled.driver_connection, sqlite3.Connection)
                yield pooled.driver_connection
        except sqlite3.DatabaseError as error:
            raise LedgerUnavailableError(f"The ledger failed: {error}.") from error

    @contextmanager
    def _transaction(self, *, is_lasting: bool = True) -> Iterator[sqlite3.Connection]:
        """A lease need not outlast a power cut, which ends its request, so it waits for no disk."""
        with self._writing, self._connection() as database, database:
            database.execute(f"PRAGMA synchronous={'FULL' if is_lasting else 'NORMAL'}")
            database.execute("BEGIN IMMEDIATE")
            yield database

    def _select(self, condition: str, *values: object) -> list[Account]:
        columns = "name, slot, budget, used, key_hash, rate_limit, exempt, coverage, route"
        query = f"SELECT {columns} FROM accounts WHERE {condition} ORDER BY slot"
        with self._connection() as database:
            rows = database.execute(query, values).fetchall()
        return [
            Account(name, slot, budget, used, key is None, rate_limit, bool(exempt), *rest)
            for name, slot, budget, used, key, rate_limit, exempt, *rest in rows
        ]

    def _update(self, slot: int, change: str, value: object) -> None:
        with self._transaction() as database:
            database.execute(f"UPDATE accounts SET {change} WHERE slot = ?", (value, slot))

    def accounts(self) -> list[Account]:
        return self._select("1")

    def ping(self) -> None:
        self._select("slot = 0")

    def _by_name(self, name: str) -> Account | None:
        return next(iter(self._select("name = ?", name)), None)

    def _by_key(self, key_hash: str) -> Account | None:
        return next(iter(self._select("key_hash = ?", key_hash)), None)

    def _insert(self, name: str, key_hash: str, budget: int | None, rate_limit: int | None) -> bool:
        # Accounts are never deleted, so their count is a slot that none has had.
        statement = (
            "INSERT OR IGNORE INTO accounts (slot, name, key_hash, budget, rate_limit, used) "
            "SELECT count(*), ?, ?, ?, ?, 0 FROM accounts"
        )
        with self._transaction() as database:
            return database.execute(statement, (name, key_hash, budget, rate_limit)).rowcount == 1

    def _set_key(self, slot: int, key_hash: str | None) -> None:
        self._update(slot, "key_hash = ?", key_hash)

    def _add_budget(self, slot: int, images: int) -> None:
        self._update(slot, "budget = budget + ?", images)

    def _set_rate_limit(self, slot: int, rate_limit: int | None) -> None:
        self._update(slot, "rate_limit = ?, bucket_full_at = NULL", rate_limit)

    def _set_exempt(self, slot: int, exempt: bool) -> None:
        self._update(slot, "exempt = ?", exempt)

    def _set_route(self, slot: int, route: Route | None) -> None:
        self._update(slot, "route = ?", route)

    def _clear_coverage(self, slot: int) -> None:
        with self._transaction() as database:
            database.execute("DELETE FROM coverage WHERE slot = ?", (slot,))
            database.execute("UPDATE accounts SET coverage = NULL WHERE slot = ?", (slot,))

    def cover(self, slot: int, grid: str, size: int, buckets: Collection[int]) -> int:
        def filled(database: sqlite3.Connection) -> int:
            query = "SELECT buckets FROM coverage WHERE slot = ? AND grid = ?"
            row = database.execute(query, (slot, grid)).fetchone()
            return int.from_bytes(row[0], "little") if row else 0

        hit = sum(1 << bucket for bucket in set(buckets))
        with self._connection() as database:
            bits = filled(database)
        if hit & ~bits:  # Most batches fill nothing new, and so wait for no writer.
            with self._transaction(is_lasting=False) as database:
                bits = filled(database) | hit
                row = slot, grid, bits.to_bytes((size + 7) // 8, "little")
                database.execute("REPLACE INTO coverage VALUES (?, ?, ?)", row)
                share = bits.bit_count() / size
                database.execute("UPDATE accounts SET coverage = ? WHERE slot = ?", (share, slot))
        return bits.bit_count()

    def noise_secret(self) -> str:
        with self._transaction() as database:
            drawn = secrets.token_hex(32)
            database.execute("INSERT OR IGNORE INTO secrets VALUES ('noise', ?)", (drawn,))
            query = "SELECT value FROM secrets WHERE name = 'noise'"
            return str(database.execute(query).fetchone()[0])

    def reserve(self, lease: Lease) -> None:
        with self._transaction(is_lasting=False) as database:
            sqlite_charges.reserve(database, lease)

    def commit(self, lease: Lease) -> None:
        with self._transaction() as database:
            sqlite_charges.commit(database, lease)

    def release(self, lease: Lease) -> None:
        with self._transaction(is_lasting=False) as database:
            sqlite_charges.release(database, lease)

    def renew(self, leases: Sequence[Lease]) -> None:
        with self._transaction(is_lasting=False) as database:
            for lease in leases:
                sqlite_charges.renew(database, lease)

    def announce(self, replica: str, revision: str, seconds: float) -> list[str]:
        with self._transaction(is_lasting=False) as database:
            now = time.time()
            row = (replica, revision, now + seconds)
            database.execute("REPLACE INTO replicas VALUES (?, ?, ?)", row)
            database.execute("DELETE FROM replicas WHERE expires_at <= ?", (now,))
            return [found for (found,) in database.execute("SELECT revision FROM replicas")]
