"""`encoderguard serve` as real processes, which share a ledger, are killed and are stopped."""

import json
import socket
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from threading import Barrier

import httpx
import numpy as np
import pytest
from PIL import Image

from encoderguard import EmbeddingsClient, load_encoder
from service.ledger.errors import BudgetReservedError
from service.ledger.interface import Lease
from tests.harness.processes import server, wait_until
from tests.harness.samples import random_images
from tests.harness.service import as_base64, metric, service_in_thread, status_from

IMAGES = random_images(3)
ONE = {"input": as_base64(IMAGES[0])}
SLOW = {"input": [as_base64(Image.new("1", (2000, 2000)))] * 60}


@pytest.fixture(scope="module")
def replicas(store, bundle):
    """The tests below end them, and so run in this order."""
    command = ["serve", "--encoder", bundle, "--lease-seconds", 2, *store.options]
    with ExitStack() as stack, ThreadPoolExecutor() as pool:

        def start(_):
            return stack.enter_context(server(*command, stderr=subprocess.PIPE))

        yield list(pool.map(start, range(2)))


def ask(replica, key, body):
    headers = {"Authorization": f"Bearer {key}"}
    return httpx.post(f"{replica.url}/v1/embeddings", json=body, headers=headers, timeout=120)


def is_reserved(ledger, name):
    """Asks for all that remains, under a lease that lapses at once."""
    try:
        ledger.reserve(Lease(ledger.account(name).slot, ledger.account(name).remaining, -1))
    except BudgetReservedError:
        return True
    return False


def test_200_requests_at_once_are_served_exactly_the_budget(store, replicas, name):
    headers, together = {"Authorization": f"Bearer {store.open().create(name, 50)}"}, Barrier(200)

    def send(number):
        together.wait()
        return http.post(f"{replicas[number % 2].url}/v1/embeddings", json=ONE).status_code

    limits = httpx.Limits(max_connections=200, max_keepalive_connections=200)
    with (
        httpx.Client(headers=headers, limits=limits, timeout=120) as http,
        ThreadPoolExecutor(200) as pool,
    ):
        assert sorted(pool.map(send, range(200))) == [200] * 50 + [429] * 150
    assert store.open().account(name).used == 50
    assert sum(metric(replica.url, "images_total") for replica in replicas) == 50


def test_an_offer_of_http2_is_passed_over_and_endless_headers_are_refused(replicas, store, name):
    headers = {"Authorization": f"Bearer {store.open().create(name, 1)}"}
    as_java_sends = {"Connection": "Upgrade, HTTP2-Settings", "Upgrade": "h2c"}
    with httpx.Client(base_url=replicas[0].url, headers=headers, timeout=120) as http:
        assert http.post("/v1/embeddings", json=ONE, headers=as_java_sends).is_success
    with socket.create_connection((http.base_url.host, http.base_url.port), 30) as connection:
        connection.sendall(b"GET /healthz HTTP/1.1\r\nEndless: " + b"a" * 70_000)
        assert status_from(connection) == 400


def test_they_give_the_encoders_answers_through_onnx_runtime(store, replicas, encoder, name):
    key = store.open().create(name)
    for replica in replicas:
        with EmbeddingsClient(replica.url, key) as client:
            np.testing.assert_allclose(client.embed(IMAGES), encoder.embed(IMAGES), atol=1e-4)
            assert client.model().revision == replicas[0].report["revision"]
        assert (replica.report["engine"], replica.report["precision"]) == ("onnx", "fp32")


def test_another_revision_on_the_ledger_is_reported(store, replicas, other_bundle):
    def readiness(url=replicas[0].url):
        return httpx.get(f"{url}/readyz").json()

    assert readiness() == {"status": "ready"}
    with service_in_thread(load_encoder(other_bundle), store.open()) as other:
        assert replicas[0].report["revision"] in readiness(other.url)["warning"]
        assert other.service.model.revision in wait_until(lambda: readiness().get("warning"))
        assert metric(replicas[0].url, "revisions") == 2


def test_a_killed_replicas_request_costs_nothing(store, replicas, name, background):
    ledger = store.open()
    key = ledger.create(name, 61)
    assert ask(replicas[1], key, ONE).is_success
    doomed = background(ask, replicas[1], key, SLOW)
    wait_until(lambda: is_reserved(ledger, name))
    replicas[1].kill()
    assert isinstance(doomed.exception(), httpx.TransportError)
    wait_until(lambda: not is_reserved(ledger, name))
    assert ledger.account(name).used == 1


def test_sigterm_drains_and_the_log_holds_no_key_or_image(store, replicas, name, background):
    ledger, replica = store.open(), replicas[0]
    key = ledger.create(name, 60)
    ask(replica, key, {"input": ONE["input"], "model": key})
    httpx.get(f"{replica.url}/{key}?key={key}")
    answer = background(ask, replica, key, SLOW)
    wait_until(lambda: is_reserved(ledger, name))
    replica.terminate()
    log = replica.stderr.read()
    assert (len(answer.result().json()["data"]), replica.wait(60)) == (60, 0)
    assert ledger.account(name).used == 60

    assert key not in log
    assert ONE["input"][:40] not in log
    entries = [json.loads(line) for line in log.splitlines()]
    own = [(e["status"], e["code"], e["images"]) for e in entries if e.get("account") == name]
    assert own == [(404, "model_not_found", None), (200, None, 60)]
    assert entries[-1]["request_id"] == answer.result().headers["x-request-id"]
    assert any("Their embeddings do not mix" in entry["message"] for entry in entries)
