"""Turning the findings of all of a service's watchers into alerts in the ledger and the log."""

import json
import logging
import secrets
import threading
import time
from functools import partial

from encoderguard.defences.alerts.detector import Detector
from encoderguard.defences.alerts.findings import KINDS, Finding
from encoderguard.fingerprint.basis import Basis
from service.alerts.watcher import Watcher
from service.ledger.interface import Ledger
from service.ledger.rows import Alert
from service.monitoring.metrics import Metrics

logger = logging.getLogger(__name__)

_MAX_UNSTORED = 10_000  # Further findings are dropped. An account that goes on is found again.


class AlertMonitor:
    """Makes the watchers, and holds their findings until the ledger has taken them."""

    def __init__(self, ledger: Ledger, metrics: Metrics) -> None:
        self._ledger, self._counter = ledger, metrics.alerts
        self._watchers: list[Watcher] = []
        self._lock = threading.Lock()
        self._unstored: dict[tuple[str, str], Alert] = {}
        for kind in KINDS:  # A counter that appears only at 1 shows Prometheus no increase.
            self._counter.labels(kind)

    def watch(self, model: str, dimension: int, basis: Basis | None) -> Watcher:
        """Return a new stage that watches one encoder, given any basis of its embeddings."""
        watcher = Watcher(Detector(dimension, basis), partial(self._hold, model))
        self._watchers.append(watcher)
        return watcher

    def store(self) -> None:
        """Store the alerts on all images so far. This call waits for the ledger.

        If the ledger fails, its error is raised, and the alerts are kept for the next call.
        """
        for watcher in self._watchers:
            watcher.catch_up()
        with self._lock:
            alerts = list(self._unstored.values())
        for alert in alerts:
            if self._ledger.alerts.add(alert):
                self._counter.labels(alert.kind).inc()
                _log(alert, "Alert")
            with self._lock:
                self._unstored.pop((alert.account, alert.kind), None)

    def log_unstored(self) -> None:
        """Log the alerts that the ledger has not taken, which a stopping service would lose."""
        with self._lock:
            for alert in self._unstored.values():
                _log(alert, "Alert that could not be stored")

    def _hold(self, model: str, account: str, finding: Finding) -> None:
        kind, evidence, figures = finding.kind, finding.evidence, json.dumps(finding.figures)
        alert = Alert(secrets.token_hex(16), time.time(), account, kind, model, evidence, figures)
        with self._lock:
            if len(self._unstored) < _MAX_UNSTORED:
                self._unstored.setdefault((account, kind), alert)


def _log(alert: Alert, heading: str) -> None:
    fields = {"alert": alert.id, "account": alert.account, "kind": alert.kind, "model": alert.model}
    message = f"{heading} on the account {alert.account!r}. {alert.evidence}"
    logger.warning(message, extra={"fields": fields})
