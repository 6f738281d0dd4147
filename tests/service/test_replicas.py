"""`encoderguard serve` as real processes, which share a ledger, are killed and are stopped."""

import json
import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path
from tempfile import mkdtemp
from threading import Barrier

import httpx
import numpy as np
import pytest

from encoderguard import EmbeddingsClient, load_encoder
from service.ledger.errors import BudgetReservedError
from service.ledger.leases import Lease
from tests.harness.processes import server, wait_until
from tests.harness.samples import random_images
from tests.harness.service import as_base64, metric, service_in_thread, status_from

IMAGES = random_images(3)
ONE = {"input": as_base64(IMAGES[0])}
SIXTY = {"input": [ONE["input"]] * 60}
LEASE_SECONDS = 600

# A defence that changes no answer, with which a test keeps a request open for as long as it needs.
GATE_DEFENCE = """
import os, time

def wait(batch):
    while os.path.exists("closed"):
        time.sleep(0.02)
    return batch.embeddings
"""


class ReplicaPool:
    """Replicas on one ledger, which are started on demand and shared, since each takes seconds.

    A replica's `.log` is the file of its standard error. It answers nothing while its `.gate` file
    exists.
    """

    def __init__(self, command, folder, stack):
        self._command, self._folder, self._stack, self._running = command, folder, stack, []

    def share(self, count):
        """Return replicas that the caller must leave running."""
        with ThreadPoolExecutor() as threads:
            self._running += threads.map(self._start, range(count - len(self._running)))
        return self._running[:count]

    def take(self):
        """Return a replica that no later test gets."""
        self.share(1)
        return self._running.pop()

    def _start(self, _):
        folder = Path(mkdtemp(dir=self._folder))
        (folder / "gate.py").write_text(GATE_DEFENCE)
        with (folder / "log").open("w") as log:
            replica = self._stack.enter_context(
                server(*self._command, "--defence", "gate:wait", cwd=folder, stderr=log)
            )
        replica.log, replica.gate = folder / "log", folder / "closed"
        return replica


@pytest.fixture(scope="module")
def pool(store, bundle, tmp_path_factory):
    command = ["serve", "--encoder", bundle, "--max-batch", 4, *store.options]
    command += ["--lease-seconds", LEASE_SECONDS, "--drain-seconds", 600]
    with ExitStack() as stack:
        yield ReplicaPool(command, tmp_path_factory.mktemp("replicas"), stack)


@pytest.fixture
def doomed(pool):
    """A replica that the test may end."""
    replica = pool.take()
    yield replica
    replica.kill()


def ask(replica, key, body):
    headers = {"Authorization": f"Bearer {key}"}
    return httpx.post(f"{replica.url}/v1/embeddings", json=body, headers=headers, timeout=120)


def has_reservation(ledger, name):
    """Find out by asking for all that remains, under a lease that lapses at once."""
    try:
        ledger.reserve(Lease(ledger.account(name).slot, ledger.account(name).remaining, -1))
    except BudgetReservedError:
        return True
    return False


@pytest.mark.slow
def test_200_requests_at_once_are_served_exactly_the_budget(store, pool, name):
    headers, together = {"Authorization": f"Bearer {store.open().create(name, 50)}"}, Barrier(200)
    replicas = pool.share(2)

    def images_answered():
        return sum(metric(replica.url, "images_total") for replica in replicas)

    def send(number):
        together.wait()
        return http.post(f"{replicas[number % 2].url}/v1/embeddings", json=ONE).status_code

    before = images_answered()
    limits = httpx.Limits(max_connections=200, max_keepalive_connections=200)
    with (
        httpx.Client(headers=headers, limits=limits, timeout=120) as http,
        ThreadPoolExecutor(200) as threads,
    ):
        assert sorted(threads.map(send, range(200))) == [200] * 50 + [429] * 150
    assert store.open().account(name).used == 50
    assert images_answered() - before == 50


@pytest.mark.slow
def test_an_offer_of_http2_is_passed_over_and_endless_headers_are_refused(store, pool, name):
    (replica,) = pool.share(1)
    headers = {"Authorization": f"Bearer {store.open().create(name, 1)}"}
    as_java_sends = {"Connection": "Upgrade, HTTP2-Settings", "Upgrade": "h2c"}
    with httpx.Client(base_url=replica.url, headers=headers, timeout=120) as http:
        assert http.post("/v1/embeddings", json=ONE, headers=as_java_sends).is_success
    with socket.create_connection((http.base_url.host, http.base_url.port), 30) as connection:
        connection.sendall(b"GET /healthz HTTP/1.1\r\nEndless: " + b"a" * 70_000)
        assert status_from(connection) == 400


@pytest.mark.slow
def test_replicas_give_the_encoders_answers_through_onnx_runtime(store, pool, encoder, name):
    key, replicas = store.open().create(name), pool.share(2)
    for replica in replicas:
        with EmbeddingsClient(replica.url, key) as client:
            np.testing.assert_allclose(client.embed(IMAGES), encoder.embed(IMAGES), atol=1e-4)
            assert client.model().revision == replicas[0].report["revision"]
        assert replica.report["engine"] == "onnx"
        assert replica.report["precision"] == "fp32"


@pytest.mark.slow
def test_another_revision_on_the_ledger_is_reported(store, pool, other_bundle):
    (replica,) = pool.share(1)

    def readiness(url=replica.url):
        return httpx.get(f"{url}/readyz", timeout=120).json()

    assert readiness() == {"status": "ready"}
    with service_in_thread(load_encoder(other_bundle), store.open()) as other:
        assert replica.report["revision"] in readiness(other.url)["warning"]
        assert other.service.model.revision in wait_until(lambda: readiness().get("warning"))
        assert metric(replica.url, "revisions") == 2
    wait_until(lambda: "Their embeddings do not mix" in replica.log.read_text())
    wait_until(lambda: readiness() == {"status": "ready"})


@pytest.mark.slow
def test_a_killed_replicas_request_costs_nothing(store, doomed, name, background):
    ledger = store.open()
    key = ledger.create(name, 61)
    assert ask(doomed, key, ONE).is_success
    doomed.gate.touch()
    unanswered = background(ask, doomed, key, SIXTY)
    wait_until(lambda: has_reservation(ledger, name))
    doomed.kill()
    doomed.wait()
    assert isinstance(unanswered.exception(), httpx.TransportError)
    assert has_reservation(ledger, name)
    store.age_reservations(name, LEASE_SECONDS)
    assert not has_reservation(ledger, name)
    assert ledger.account(name).used == 1


@pytest.mark.slow
def test_sigterm_drains_and_the_log_holds_no_key_or_image(store, doomed, name, background):
    ledger = store.open()
    key = ledger.create(name, 60)
    ask(doomed, key, {"input": ONE["input"], "model": key})
    httpx.get(f"{doomed.url}/{key}?key={key}", timeout=120)
    doomed.gate.touch()
    answer = background(ask, doomed, key, SIXTY)
    wait_until(lambda: has_reservation(ledger, name))
    doomed.terminate()
    wait_until(lambda: "Stopping." in doomed.log.read_text())
    doomed.gate.unlink()
    assert len(answer.result().json()["data"]) == 60
    assert doomed.wait(60) == 0
    assert ledger.account(name).used == 60

    log = doomed.log.read_text()
    assert key not in log
    assert ONE["input"][:40] not in log
    entries = [json.loads(line) for line in log.splitlines()]
    own = [(e["status"], e["code"], e["images"]) for e in entries if e.get("account") == name]
    assert own == [(404, "model_not_found", None), (200, None, 60)]
    assert entries[-1]["request_id"] == answer.result().headers["x-request-id"]
