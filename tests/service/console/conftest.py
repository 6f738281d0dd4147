"""A console on a loopback port, on each ledger."""

import time
from contextlib import contextmanager

import httpx
import pytest

from encoderguard.api.listener import Listener
from service.console.admins import AdminKey, Admins
from service.console.app import create_app
from service.ledger.rows import Alert

KEYS = [AdminKey("alice", "the key of alice"), AdminKey("bob", "bobs-key")]
HARD_NAMES = [
    "a/b",
    "/",
    "a//b/",
    "100% %2F",
    "who?x=1&y+z#top",
    ".",
    "..",
    "../up",
    "-",
    "\"double\" 'single' \\",
    "<script>alert(1)</script><img src=x>",
    "=cmd|' /C calc'!A0",
    "Müller 株式会社 😀",
    "acme/rotate",
    "W" * 100,
]


def bearer(key):
    return {"Authorization": f"Bearer {key}"}


@contextmanager
def console_in_thread(ledger, webhook=None, **session):
    """Yield alice's client of a console's API. The page's address is `.page_url`."""
    listener = Listener("127.0.0.1", 0)
    with (
        listener.serving_in_thread(create_app(ledger, Admins(KEYS, **session), webhook)),
        httpx.Client(base_url=f"{listener.url}/admin/v1", timeout=60) as client,
    ):
        client.headers, client.page_url = bearer(KEYS[0].key), listener.url
        yield client


def raise_alert(ledger, account, kind="foreign_images"):
    alert_id = f"alert_{time.monotonic_ns()}"
    evidence = f"The evidence of {kind} from {account}."
    alert = Alert(alert_id, time.time(), account, kind, "m", evidence, '{"queries": 64}')
    assert ledger.alerts.add(alert)
    return alert


@pytest.fixture(scope="module")
def console(store):
    with console_in_thread(store.open()) as client:
        yield client


@pytest.fixture
def api(console, empty_ledger):
    """Alice's client of a console whose ledger is `empty_ledger`."""
    return console
