"""The ledger in a SQLite file, for one host."""

import secrets
import sqlite3
import threading
import time
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from typing_extensions import override

from encoderguard.storage.database.connections import open_sqlite
from service.ledger import sqlite_charges
from service.ledger.errors import LedgerUnavailableError
from service.ledger.interface import SQLITE_FILE, Account, Lease, Ledger


class SqliteLedger(Ledger):
    """A ledger in the state folder, which the processes of one host can share.

    Its statements go straight to the driver, and not through SQLAlchemy, since every request waits
    for several of them.
    """

    has_nonblocking_reads = True

    def __init__(self, state: Path) -> None:
        self._engine = open_sqlite(state / SQLITE_FILE, Path(__file__).parent / "migrations")
        self._write_lock = threading.Lock()  # SQLite's own wait for a writer sleeps and polls.

    @contextmanager
    def _connection(self) -> Iterator[sqlite3.Connection]:
        try:
            with self._engine.raw_connection() as pooled:
                assert isinstance(pooled.driver_connection, sqlite3.Connection)
                yield pooled.driver_connection
        except sqlite3.DatabaseError as error:
            raise LedgerUnavailableError(f"The ledger failed: {error}.") from error

    @contextmanager
    def _transaction(self, *, is_durable: bool = True) -> Iterator[sqlite3.Connection]:
        """Hold a write transaction, which waits for the disk only if it is durable.

        A lease need not be durable, since a power cut ends its request too.
        """
        with self._write_lock, self._connection() as database, database:
            database.execute(f"PRAGMA synchronous={'FULL' if is_durable else 'NORMAL'}")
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

    @override
    def accounts(self) -> list[Account]:
        return self._select("1")

    @override
    def ping(self) -> None:
        self._select("slot = 0")

    def _find(self, by: str, value: str) -> Account | None:
        return next(iter(self._select(f"{by} = ?", value)), None)

    def _insert(self, name: str, key_hash: str, budget: int | None, rate_limit: int | None) -> bool:
        # Accounts are never deleted, so their count is a slot that none has had.
        statement = (
            "INSERT OR IGNORE INTO accounts (slot, name, key_hash, budget, rate_limit, used) "
            "SELECT count(*), ?, ?, ?, ?, 0 FROM accounts"
        )
        with self._transaction() as database:
            return database.execute(statement, (name, key_hash, budget, rate_limit)).rowcount == 1

    def _set_key(self, slot: int, key_hash: str | None) -> None:
        self._set_fields(slot, key_hash=key_hash)

    def _add_budget(self, slot: int, images: int) -> None:
        with self._transaction() as database:
            statement = "UPDATE accounts SET budget = budget + ? WHERE slot = ?"
            database.execute(statement, (images, slot))

    def _set_fields(self, slot: int, **fields: str | int | None) -> None:
        changes = ", ".join(f"{name} = ?" for name in fields)
        with self._transaction() as database:
            statement = f"UPDATE accounts SET {changes} WHERE slot = ?"
            database.execute(statement, (*fields.values(), slot))

    def _clear_coverage(self, slot: int) -> None:
        with self._transaction() as database:
            database.execute("DELETE FROM coverage WHERE slot = ?", (slot,))
            database.execute("UPDATE accounts SET coverage = NULL WHERE slot = ?", (slot,))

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
    def noise_secret(self) -> str:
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
