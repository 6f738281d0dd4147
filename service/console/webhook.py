"""Sending each open alert to the operator's URL, signed as Standard Webhooks specifies.

The ledger records which alerts were accepted, so one is sent at least once, also across restarts.
"""

import asyncio
import base64
import hmac
import json
import logging
import re
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from datetime import UTC, datetime

import httpx
import standardwebhooks

from encoderguard.api.client import uses_proxies
from encoderguard.api.hosts import DEFAULT_PORTS
from encoderguard.errors import EncoderGuardError
from service.console.schemas import AlertBody
from service.ledger.alerts import AlertStore
from service.ledger.errors import LedgerUnavailableError
from service.ledger.interface import Ledger
from service.ledger.rows import Alert

logger = logging.getLogger(__name__)

_MAX_OPEN_REQUESTS = 32
_SECRET_PREFIX = "whsec_"
_LEAST_SECRET_BYTES = 16


@dataclass(frozen=True)
class WebhookTiming:
    """How often alerts are looked for and sent, in seconds."""

    poll: float = 1
    timeout: float = 10
    """How long the receiver has to answer one attempt."""
    first_wait: float = 1
    """The wait after an alert's first failed attempt. It doubles after each further one."""
    longest_wait: float = 300


def parse_webhook_url(text: str) -> httpx.URL:
    """Parse `--webhook`. An error never quotes the text, since such a URL often holds a token."""
    with suppress(httpx.InvalidURL, UnicodeError):
        url = httpx.URL(text.strip())
        if url.scheme in DEFAULT_PORTS and url.host and 0 <= (url.port or 0) < 65536:
            return url
    raise EncoderGuardError("Write --webhook as a URL that starts with http:// or https://.")


def check_webhook_secret(secret: str) -> None:
    """Refuse a `--webhook-secret` that is short, or that a receiver's library could not decode."""
    with suppress(ValueError):
        encoded = re.fullmatch(rf"(?:{_SECRET_PREFIX})?([A-Za-z0-9+/]+)=*", secret)
        if encoded and len(base64.b64decode(f"{encoded[1]}==")) >= _LEAST_SECRET_BYTES:
            return
    raise EncoderGuardError(
        f"Write --webhook-secret as {_SECRET_PREFIX} and at least {_LEAST_SECRET_BYTES} bytes in "
        "base64, such as from `openssl rand -base64 32`. Or leave it out, and one is derived."
    )


def derive_webhook_secret(ledger: Ledger) -> str:
    """Return a signing secret that stays the same for a ledger, and tells nothing of its own."""
    derived = hmac.digest(ledger.secret().encode(), b"webhook signing secret", "sha256")
    return _SECRET_PREFIX + base64.b64encode(derived).decode()


class Webhook:
    """The sender of alerts to one URL. Each alert has its own attempts, and waits for no other."""

    def __init__(
        self, url: httpx.URL, secret: str, alerts: AlertStore, timing: WebhookTiming | None = None
    ) -> None:
        self.host = url.netloc.decode()
        """The URL's host and port, which unlike the rest of it are safe to show."""
        self.secret = secret
        self._url = url
        self._signer = standardwebhooks.Webhook(secret)
        self._alerts = alerts
        self._timing = timing or WebhookTiming()
        self._open_requests = asyncio.Semaphore(_MAX_OPEN_REQUESTS)

    @asynccontextmanager
    async def sending(self) -> AsyncIterator[None]:
        """Send alerts in the background for as long as the block lasts."""
        async with httpx.AsyncClient(timeout=None, trust_env=uses_proxies(self._url)) as client:
            watcher = asyncio.create_task(self._watch(client))
            try:
                yield
            finally:
                watcher.cancel()
                await asyncio.wait([watcher])

    async def _watch(self, client: httpx.AsyncClient) -> None:
        """Keep one delivery going for each alert that is open and not yet accepted."""
        deliveries: dict[str, asyncio.Task[None]] = {}
        async with asyncio.TaskGroup() as tasks:
            while True:
                if (waiting := await self._read_waiting()) is not None:
                    for alert_id in deliveries.keys() - waiting.keys():
                        deliveries.pop(alert_id).cancel()
                    for alert in waiting.values():
                        if alert.id not in deliveries:
                            deliveries[alert.id] = tasks.create_task(self._deliver(client, alert))
                await asyncio.sleep(self._timing.poll)

    async def _read_waiting(self) -> dict[str, Alert] | None:
        """Return the alerts that are to be sent, by their ids, or None if they cannot be read."""
        try:
            return {each.id: each for each in await asyncio.to_thread(self._alerts.undelivered)}
        except LedgerUnavailableError:
            return None  # The ledger has logged the cause.
        except Exception:
            logger.exception("The alerts for the webhook cannot be read.")
            return None

    async def _deliver(self, client: httpx.AsyncClient, alert: Alert) -> None:
        """Send an alert until the receiver accepts it and the ledger has recorded that."""
        wait = self._timing.first_wait
        while failure := await self._attempt(client, alert):
            message = "Alert %s is not delivered to %s: %s. The next attempt is in %g s."
            logger.warning(message, alert.id, self.host, failure, wait)
            await asyncio.sleep(wait)
            wait = min(2 * wait, self._timing.longest_wait)

    async def _attempt(self, client: httpx.AsyncClient, alert: Alert) -> str | None:
        """Send an alert once. Return why that failed, or None if it is delivered."""
        try:
            async with self._open_requests, asyncio.timeout(self._timing.timeout):
                # The answer's body is never read, so it can be of any size.
                response = await client.send(self._signed_request(client, alert), stream=True)
                await response.aclose()
            if not response.is_success:
                return f"status {response.status_code}"
            logger.info("Alert %s is delivered to %s.", alert.id, self.host)
            await asyncio.to_thread(self._alerts.mark_delivered, alert.id)
        except Exception as error:
            return type(error).__name__  # An error's message could quote the URL.
        return None

    def _signed_request(self, client: httpx.AsyncClient, alert: Alert) -> httpx.Request:
        fields, now = AlertBody.of(alert), datetime.now(UTC)
        event = {"type": "alert.raised", "timestamp": fields.time, "data": fields.model_dump()}
        body = json.dumps(event)
        headers = {
            "Content-Type": "application/json",
            "webhook-id": alert.id,
            "webhook-timestamp": str(int(now.timestamp())),
            "webhook-signature": self._signer.sign(alert.id, now, body),
        }
        return client.build_request("POST", self._url, content=body, headers=headers)
