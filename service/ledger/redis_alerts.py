"""The store of alerts in the Redis ledger."""

import time
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any

from typing_extensions import override

from service.ledger.alerts import AlertStore, closing_change, repeats
from service.ledger.pages import Page
from service.ledger.redis_rows import (
    ALERTS,
    ALERTS_BY_TIME,
    ALERTS_OF_ACCOUNT,
    OPEN_ALERTS,
    UNDELIVERED_ALERTS,
    read_alerts,
    write_alert,
    write_change,
)
from service.ledger.rows import Alert


@dataclass(frozen=True)
class RedisAlerts(AlertStore):
    """The hash of alerts and its indexes. A write starts again if any alert changes meanwhile."""

    connection: Callable[[], AbstractContextManager[Any]]

    @override
    def add(self, alert: Alert) -> bool:
        def attempt(writes: Any) -> bool:
            if any(repeats(alert, each) for each in _alerts_of(writes, alert.account)):
                return False
            writes.multi()
            write_alert(writes, alert)
            return True

        with self.connection() as redis:
            return bool(redis.transaction(attempt, ALERTS, value_from_callable=True))

    @override
    def find(self, alert_id: str) -> Alert | None:
        with self.connection() as redis:
            return next(iter(read_alerts(redis, [alert_id])), None)

    @override
    def page(
        self, *, only_open: bool, account: str | None = None, offset: int, limit: int
    ) -> Page[Alert]:
        with self.connection() as redis:
            if account is None:
                index = OPEN_ALERTS if only_open else ALERTS_BY_TIME
                ids = redis.zrevrangebyscore(index, "+inf", "-inf", offset, limit)
                return Page(read_alerts(redis, ids), redis.zcard(index))
            alerts = _alerts_of(redis, account)
        wanted = [each for each in alerts if each.closed_at is None or not only_open]
        return Page(wanted[offset : offset + limit], len(wanted))

    @override
    def close(self, alert_id: str, actor: str) -> None:
        def write(writes: Any, alert: Alert) -> None:
            if alert.closed_at is None:
                change = closing_change(alert, actor)
                write_alert(writes, alert._replace(closed_at=change.time, closed_by=actor))
                write_change(writes, change)

        self._rewrite(alert_id, write)

    @override
    def undelivered(self) -> list[Alert]:
        with self.connection() as redis:
            return read_alerts(redis, redis.zrange(UNDELIVERED_ALERTS, 0, -1))

    @override
    def mark_delivered(self, alert_id: str) -> None:
        def write(writes: Any, alert: Alert) -> None:
            write_alert(writes, alert._replace(delivered_at=time.time()))

        self._rewrite(alert_id, write)

    def _rewrite(self, alert_id: str, write: Callable[[Any, Alert], None]) -> None:
        """Read an alert, if it exists, and run the commands that `write` queues for it."""

        def attempt(writes: Any) -> None:
            for alert in read_alerts(writes, [alert_id]):
                writes.multi()
                write(writes, alert)

        with self.connection() as redis:
            redis.transaction(attempt, ALERTS)


def _alerts_of(redis: Any, account: str) -> list[Alert]:
    """Return all of an account's alerts, newest first."""
    return read_alerts(redis, redis.zrevrange(f"{ALERTS_OF_ACCOUNT}{account}", 0, -1))
