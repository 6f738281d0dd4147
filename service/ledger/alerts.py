"""The contract of the ledger's store of alerts, which replicas write and the console reads."""

import json
import time
from abc import ABC, abstractmethod

from service.ledger.pages import Page
from service.ledger.rows import Alert, Change

QUIET_SECONDS = 7 * 24 * 3600  # How long a closed alert keeps another of its kind from its account.


class AlertStore(ABC):
    """The alerts about accounts. Every method is atomic, also between processes."""

    @abstractmethod
    def add(self, alert: Alert) -> bool:
        """Store an alert. Return False, and store nothing, if it `repeats` an earlier one."""

    @abstractmethod
    def find(self, alert_id: str) -> Alert | None:
        """Return the alert with this id, or None if there is none."""

    @abstractmethod
    def page(
        self, *, only_open: bool, account: str | None = None, offset: int, limit: int
    ) -> Page[Alert]:
        """Return a page of one account's alerts or of all, newest first."""

    @abstractmethod
    def close(self, alert_id: str, actor: str) -> None:
        """Close an open alert, and log that as the actor's change. Any other id is ignored."""

    @abstractmethod
    def undelivered(self) -> list[Alert]:
        """Return the open alerts that no webhook has accepted, oldest first."""

    @abstractmethod
    def mark_delivered(self, alert_id: str) -> None:
        """Record that a webhook has accepted an alert."""


def repeats(alert: Alert, earlier: Alert) -> bool:
    """Return whether an account's earlier alert is of the same kind, and open or lately closed."""
    is_current = earlier.closed_at is None or earlier.closed_at > alert.time - QUIET_SECONDS
    return earlier.kind == alert.kind and is_current


def closing_change(alert: Alert, actor: str) -> Change:
    """Return the log's entry for closing an alert at present."""
    details = json.dumps({"alert": alert.id, "kind": alert.kind})
    return Change(time.time(), actor, alert.account, "close_alert", details)
