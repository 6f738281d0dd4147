"""What a request is charged when the ledger dies, hangs or cannot be written."""

import signal
import sqlite3
from contextlib import closing

import pytest
from redis import Redis

from service import billing
from service.ledger import open_ledger
from tests.harness.processes import redis_server, wait_until
from tests.harness.samples import random_images
from tests.harness.service import as_base64, error_of

THREE = {"input": [as_base64(image) for image in random_images(3)]}


@pytest.fixture
def redis(tmp_path):
    with redis_server(tmp_path) as process:
        yield process


def test_without_redis_nothing_is_served_and_nothing_is_forgotten(
    redis, serving, tmp_path, background
):
    running = serving(open_ledger(tmp_path, redis.url))
    http = running.customer("acme", 6)

    def statuses():
        return {
            "embeddings": http.post("/v1/embeddings", json=THREE).status_code,
            "readyz": http.get("/readyz").status_code,
            "healthz": http.get("/healthz").status_code,
        }

    all_well = {"embeddings": 200, "readyz": 200, "healthz": 200}
    assert statuses() == all_well
    running.network.gate.clear()
    computed = background(http.post, "/v1/embeddings", json=THREE)
    wait_until(lambda: len(running.network.batches) == 2)
    redis.kill()
    redis.wait()
    running.network.gate.set()
    assert error_of(computed.result(), 503)["code"] == "ledger_unavailable"
    assert statuses() == {"embeddings": 503, "readyz": 503, "healthz": 200}
    with redis_server(tmp_path, redis.port):
        assert http.get("/v1/usage").json()["used"] == 3
        wait_until(lambda: statuses() == all_well, seconds=20)  # Sooner than the lease ends.
        assert http.get("/v1/usage").json()["used"] == 6


def test_a_commit_that_redis_runs_after_the_refusal_is_undone(redis, serving, tmp_path, background):
    running = serving(open_ledger(tmp_path, f"{redis.url}?socket_timeout=1"))
    http = running.customer("acme", 3)
    running.network.gate.clear()
    computed = background(http.post, "/v1/embeddings", json=THREE)
    wait_until(lambda: running.network.batches)
    redis.send_signal(signal.SIGSTOP)
    running.network.gate.set()
    assert error_of(computed.result(), 503)["code"] == "ledger_unavailable"
    redis.send_signal(signal.SIGCONT)
    wait_until(lambda: http.post("/v1/embeddings", json=THREE).is_success, seconds=20)
    assert http.get("/v1/usage").json()["used"] == 3


@pytest.mark.parametrize(
    ("setting", "cause"), [("maxmemory", "maxmemory"), ("min-replicas-to-write", "replicas")]
)
def test_a_redis_that_only_reads_is_not_ready(redis, serving, tmp_path, caplog, setting, cause):
    http = serving(open_ledger(tmp_path, redis.url)).customer("acme")
    with Redis.from_url(redis.url) as client:
        client.config_set(setting, 1)
        assert error_of(http.get("/readyz"), 503)["code"] == "ledger_unavailable"
        assert cause in caplog.text
        client.config_set(setting, 0)
    wait_until(lambda: http.get("/readyz").is_success)


def test_a_locked_ledger_is_not_ready(serving, tmp_path, caplog, monkeypatch):
    http = serving(open_ledger(tmp_path)).customer("acme")
    with closing(sqlite3.connect(tmp_path / "ledger.sqlite")) as database:
        database.execute("BEGIN IMMEDIATE")
        with monkeypatch.context() as impatient:
            impatient.setattr(billing, "_MAX_PING_SECONDS", 0.1)
            assert error_of(http.get("/readyz"), 503)["code"] == "ledger_unavailable"
    assert "may be locked" in caplog.text
    wait_until(lambda: http.get("/readyz").is_success)
