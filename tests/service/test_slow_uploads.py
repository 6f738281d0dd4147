"""Uploads that never finish keep no other account out, and slow honest ones are still answered."""

import json
import select
from contextlib import ExitStack
from types import SimpleNamespace

import httpx
import pytest

from service.http import request_body
from service.scheduling import capacity
from tests.harness.processes import wait_until
from tests.harness.samples import random_images
from tests.harness.service import as_base64, error_of, raw_request, status_from

MAX_BODY = 100_000
IMAGE = as_base64(random_images(1, 8, 8)[0])
DECLARED, CHUNKED = {"Content-Length": MAX_BODY}, {"Transfer-Encoding": "chunked"}
ALL_BUT_A_BYTE = b" " * (MAX_BODY - 1)


def body_of(images=1, size=2000):
    return json.dumps({"input": [IMAGE] * images}).encode().ljust(size)


def embed(http, **shape):
    return http.post("/v1/embeddings", content=body_of(**shape))


def is_answered(connection):
    return bool(select.select([connection], [], [], 0)[0])


class Queue:
    """A service whose queue has room for eight of the largest bodies, and for 16 images."""

    def __init__(self, running, stack):
        self.running, self.customer, self._stack = running, running.customer, stack

    @property
    def bytes(self):
        return self.running.service.metrics.registry.get_sample_value("encoderguard_queued_bytes")

    def begin(self, http, head, body=b""):
        return self._stack.enter_context(raw_request(http, head, body))

    def leave_open(self, accounts, each, head=DECLARED, sent=ALL_BUT_A_BYTE):
        """Have new accounts begin `each` uploads, and return once the service holds them all."""
        bytes_before, connections = self.bytes, []
        framed = b"%x\r\n%b\r\n" % (len(sent), sent) if head is CHUNKED else sent
        head = head | {"Expect": "100-continue"}  # Its answer shows that the upload was admitted.
        for number in range(accounts):
            key = {"Authorization": f"Bearer {self.running.ledger.create(f'idle {number}')}"}
            http = SimpleNamespace(base_url=httpx.URL(self.running.url), headers=key)
            for _ in range(each):
                connections.append(connection := self.begin(http, head))
                assert status_from(connection) == 100
                connection.sendall(framed)
        wait_until(lambda: self.bytes >= bytes_before + accounts * each * len(sent))
        return connections


@pytest.fixture
def queue(serving, monkeypatch):
    monkeypatch.setattr(request_body, "MAX_STALL_SECONDS", 600)
    monkeypatch.setattr(capacity, "SLOW_SECONDS", 600)
    limits = {"max_body_bytes": MAX_BODY, "queue_bytes": 8 * MAX_BODY}
    running = serving(**limits, max_images=4, queue_images=16)
    with ExitStack() as stack:
        yield Queue(running, stack)


@pytest.mark.parametrize(("accounts", "each"), [(4, 2), (12, 1)])
def test_a_length_that_is_only_declared_takes_no_space(queue, accounts, each):
    idle = queue.leave_open(accounts, each, sent=b" ")
    assert embed(queue.customer("honest"), size=MAX_BODY).status_code == 200
    assert not any(map(is_answered, idle))


@pytest.mark.parametrize("head", [DECLARED, CHUNKED], ids=["declared", "chunked"])
@pytest.mark.parametrize(("accounts", "each"), [(2, 4), (4, 2), (8, 1)])
def test_one_of_the_bodies_that_fill_the_queue_makes_way_at_once(queue, head, accounts, each):
    idle = queue.leave_open(accounts, each, head)
    assert embed(queue.customer("honest")).status_code == 200
    dropped = wait_until(lambda: list(filter(is_answered, idle)))
    assert list(map(status_from, dropped)) == [503]
    assert queue.bytes == 7 * len(ALL_BUT_A_BYTE)


def test_small_uploads_of_many_accounts_make_way_for_a_large_one_once_slow(queue, monkeypatch):
    queue.leave_open(15, 1, {"Content-Length": 53_001}, b" " * 53_000)
    honest = queue.customer("honest")
    assert error_of(embed(honest, size=MAX_BODY), 503)["code"] == "queue_full"
    monkeypatch.setattr(capacity, "SLOW_SECONDS", 0)
    assert embed(honest, size=MAX_BODY).status_code == 200


def test_a_trickle_does_not_count_as_growth_and_an_eighth_does(monkeypatch):
    monkeypatch.setattr(capacity, "monotonic", lambda: now)
    now = 0
    with capacity.QueueCapacity(capacity.Capacity(10_000), capacity.Capacity(1)).admit(0) as upload:
        upload.hold_bytes(8000)
        now = 14
        upload.hold_bytes(8999)
        assert upload.seconds_since_growth == 14
        upload.hold_bytes(9001)
        assert upload.seconds_since_growth == 0


@pytest.mark.parametrize(("accounts", "each", "slow_seconds"), [(2, 8, 600), (16, 1, 0)])
def test_uploads_that_fill_the_images_make_way(queue, monkeypatch, accounts, each, slow_seconds):
    queue.leave_open(accounts, each, {"Content-Length": 100}, b" ")
    queue.running.wait_for_queue(16)
    monkeypatch.setattr(capacity, "SLOW_SECONDS", slow_seconds)
    assert embed(queue.customer("honest"), images=4).status_code == 200


def test_a_bulk_customer_gets_its_whole_share_beside_idle_uploads(queue, background, monkeypatch):
    idle = queue.leave_open(4, 2)
    bulk, running = queue.customer("bulk"), queue.running
    running.network.gate.clear()
    answers = []
    monkeypatch.setattr(capacity, "SLOW_SECONDS", 0)
    for count in range(1, 5):
        answers.append(background(embed, bulk, size=MAX_BODY - 1))
        wait_until(lambda count=count: sum(map(is_answered, idle)) == count)
    assert error_of(embed(bulk), 429)["code"] == "queue_full"
    running.network.gate.set()
    assert [answer.result().status_code for answer in answers] == [200] * 4


def test_a_customer_on_a_slow_line_outlasts_uploads_that_keep_overfilling_the_queue(
    queue, monkeypatch
):
    monkeypatch.setattr(capacity, "SLOW_SECONDS", 0)
    body = body_of()
    honest = queue.begin(queue.customer("honest"), {"Content-Length": len(body)}, body[:5])
    wait_until(lambda: queue.bytes == 5)
    idle = queue.leave_open(8, 1)
    for number in range(1, 5):
        idle.append(queue.begin(queue.customer(f"late {number}"), DECLARED, ALL_BUT_A_BYTE))
        wait_until(lambda number=number: sum(map(is_answered, idle)) == number)
        assert queue.bytes <= 8 * MAX_BODY
    honest.sendall(body[5:])
    assert status_from(honest) == 200


def test_uploads_that_finish_together_still_leave_space_for_a_newcomer(queue, background):
    queue.running.network.gate.clear()
    uploads = queue.leave_open(2, 4, sent=body_of(size=MAX_BODY - 1))
    for upload in uploads:
        upload.sendall(b" ")
    wait_until(lambda: any(map(is_answered, uploads)))
    newcomer = background(embed, queue.customer("newcomer"), size=MAX_BODY // 2)
    refused = list(filter(is_answered, uploads))
    queue.running.network.gate.set()
    assert set(map(status_from, refused)) == {429}
    assert newcomer.result().status_code == 200


def test_a_trickle_is_cut_off_even_when_the_queue_has_space(queue, monkeypatch):
    (upload,) = queue.leave_open(1, 1, sent=b" ")
    monkeypatch.setattr(request_body, "MAX_STALL_SECONDS", 1)
    monkeypatch.setattr(request_body, "MIN_PROGRESS_BYTES", MAX_BODY)
    wait_until(lambda: is_answered(upload) or not upload.send(b" "))
    assert status_from(upload) == 408
