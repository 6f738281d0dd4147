"""The store of alerts in the SQLite ledger."""

import time
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from sqlite3 import Connection

from typing_extensions import override

from service.ledger import sqlite_rows
from service.ledger.alerts import AlertStore, closing_change, repeats
from service.ledger.pages import Page
from service.ledger.rows import Alert, Change


@dataclass(frozen=True)
class SqliteAlerts(AlertStore):
    """The table of alerts, reached through the ledger's connections and write transactions."""

    connection: Callable[[], AbstractContextManager[Connection]]
    transaction: Callable[[], AbstractContextManager[Connection]]

    @override
    def add(self, alert: Alert) -> bool:
        with self.transaction() as database:
            earlier = sqlite_rows.select(database, Alert, "WHERE account = ?", alert.account)
            if any(repeats(alert, each) for each in earlier):
                return False
            sqlite_rows.insert(database, Alert, [alert])
            return True

    @override
    def find(self, alert_id: str) -> Alert | None:
        with self.connection() as database:
            return next(iter(sqlite_rows.select(database, Alert, "WHERE id = ?", alert_id)), None)

    @override
    def page(
        self, *, only_open: bool, account: str | None = None, offset: int, limit: int
    ) -> Page[Alert]:
        columns = {} if account is None else {"account": account}
        wanted = columns | {"closed_at": None} if only_open else columns
        with self.connection() as database:
            return sqlite_rows.page(database, Alert, wanted, "time DESC, id DESC", offset, limit)

    @override
    def close(self, alert_id: str, actor: str) -> None:
        is_open = "WHERE id = ? AND closed_at IS NULL"
        with self.transaction() as database:
            for alert in sqlite_rows.select(database, Alert, is_open, alert_id):
                change = closing_change(alert, actor)
                statement = f"UPDATE alerts SET closed_at = ?, closed_by = ? {is_open}"
                database.execute(statement, (change.time, actor, alert_id))
                sqlite_rows.insert(database, Change, [change])

    @override
    def undelivered(self) -> list[Alert]:
        clauses = "WHERE closed_at IS NULL AND delivered_at IS NULL ORDER BY time, id"
        with self.connection() as database:
            return sqlite_rows.select(database, Alert, clauses)

    @override
    def mark_delivered(self, alert_id: str) -> None:
        with self.transaction() as database:
            statement = "UPDATE alerts SET delivered_at = ? WHERE id = ?"
            database.execute(statement, (time.time(), alert_id))
