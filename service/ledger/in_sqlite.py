"""The ledger in a SQLite file, for one host."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import sqlalchemy as sa

from encoderguard.database.opening import open_database
from service.ledger.interface import (
    FREE_REPEATS,
    RECEIPT_SECONDS,
    Account,
    Ledger,
    LedgerUnavailableError,
    OverBudgetError,
    Receipt,
    ReusedKeyError,
)


class SqliteLedger(Ledger):
    def __init__(self, state: Path) -> None:
        self._engine = open_database(state / "ledger.sqlite", Path(__file__).parent / "migrations")
        tables = sa.MetaData()
        tables.reflect(self._engine)
        self._accounts, self._receipts = tables.tables["accounts"], tables.tables["receipts"]

    @contextmanager
    def _transaction(self) -> Iterator[sa.Connection]:
        try:
            with self._engine.begin() as connection:
                yield connection
        except sa.exc.OperationalError as error:
            raise LedgerUnavailableError(f"The ledger failed: {error.orig}.") from error

    def _select(self, *conditions: sa.ColumnElement[bool]) -> list[Account]:
        with self._transaction() as connection:
            query = self._accounts.select().where(*conditions).order_by(self._accounts.c.slot)
            return [
                Account(row.name, row.slot, row.budget, row.used, revoked=row.key_hash is None)
                for row in connection.execute(query)
            ]

    def _update(self, slot: int) -> sa.Update:
        return self._accounts.update().where(self._accounts.c.slot == slot)

    def accounts(self) -> list[Account]:
        return self._select()

    def ping(self) -> None:
        self._select(sa.false())

    def _by_name(self, name: str) -> Account | None:
        return next(iter(self._select(self._accounts.c.name == name)), None)

    def _by_key(self, key_hash: str) -> Account | None:
        return next(iter(self._select(self._accounts.c.key_hash == key_hash)), None)

    def _insert(self, name: str, budget: int | None, key_hash: str) -> bool:
        # Accounts are never deleted, so their count is a slot that none has had.
        next_slot = sa.select(sa.func.count()).select_from(self._accounts).scalar_subquery()
        row = {"slot": next_slot, "name": name, "key_hash": key_hash, "budget": budget, "used": 0}
        try:
            with self._transaction() as connection:
                connection.execute(self._accounts.insert().values(row))
        except sa.exc.IntegrityError:
            return False
        return True

    def _set_key(self, slot: int, key_hash: str | None) -> None:
        with self._transaction() as connection:
            connection.execute(self._update(slot).values(key_hash=key_hash))

    def _add_budget(self, slot: int, images: int) -> None:
        with self._transaction() as connection:
            connection.execute(self._update(slot).values(budget=self._accounts.c.budget + images))

    def charge(
        self, slot: int, images: int, receipt: Receipt | None = None, *, dry_run: bool = False
    ) -> None:
        with self._transaction() as connection:
            if receipt is None or not self._is_free_repeat(connection, slot, receipt):
                query = self._accounts.select().where(self._accounts.c.slot == slot)
                account = connection.execute(query).one()
                if account.budget is not None and account.used + images > account.budget:
                    raise OverBudgetError(images, account.budget - account.used)
                connection.execute(self._update(slot).values(used=account.used + images))
            if dry_run:
                connection.rollback()

    def _is_free_repeat(self, connection: sa.Connection, slot: int, receipt: Receipt) -> bool:
        """Use up one repeat, or else write the receipt of the charge that must follow."""
        receipts, now = self._receipts, time.time()
        connection.execute(receipts.delete().where(receipts.c.expires_at < now))
        this = (receipts.c.slot == slot) & (receipts.c["key"] == receipt.key)
        known = connection.execute(receipts.select().where(this)).first()
        if known is not None and known.request != receipt.request:
            raise ReusedKeyError
        if known is not None and known.free_repeats > 0:
            connection.execute(
                receipts.update().where(this).values(free_repeats=known.free_repeats - 1)
            )
            return True
        connection.execute(receipts.delete().where(this))
        connection.execute(
            receipts.insert().values(
                slot=slot,
                key=receipt.key,
                request=receipt.request,
                free_repeats=FREE_REPEATS,
                expires_at=now + RECEIPT_SECONDS,
            )
        )
        return False
