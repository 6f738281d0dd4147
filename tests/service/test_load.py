"""Many callers at once. The encoder is held up, so that no test depends on its speed."""

import json
from unittest.mock import Mock

import numpy as np

from encoderguard.api.npy import from_npy, to_npy
from service import lifecycle
from service.http import request_body
from tests.harness.processes import wait_until
from tests.harness.samples import random_images
from tests.harness.service import as_base64, error_of, raw_request, status_from, used

IMAGES = random_images(64, 28, 28)
BLACK, WHITE = np.zeros_like(IMAGES[:1]), np.full_like(IMAGES[:1], 255)


def embed(http, images):
    return http.post("/v1/embeddings/array", content=to_npy(images))


def occupy(running, background):
    """Hold the encoder on a first request, so that later ones wait together."""
    running.network.gate.clear()
    background(embed, running.customer("first"), IMAGES[:1])
    wait_until(lambda: running.network.batches)


def test_waiting_requests_share_a_batch_and_get_their_own_rows(serving, encoder, background):
    running = serving()
    occupy(running, background)
    answers = [background(embed, running.customer(f"c{n}"), IMAGES[n : n + 1]) for n in range(4)]
    running.wait_for_jobs(4)
    running.network.gate.set()
    rows = np.concatenate([from_npy(answer.result().content, "it") for answer in answers])
    np.testing.assert_allclose(rows, encoder.embed(IMAGES[:4]), atol=1e-4)
    assert [len(batch) for batch in running.network.batches] == [1, 4]


def test_a_single_image_goes_ahead_of_a_bulk_job(serving, encoder, background):
    running = serving()
    occupy(running, background)
    bulk_customer = running.customer("bulk")
    bulk = [background(embed, bulk_customer, IMAGES) for _ in range(4)]
    running.wait_for_jobs(4)
    single = background(embed, running.customer("single"), WHITE)
    running.wait_for_jobs(5)
    running.network.gate.set()
    assert single.result().is_success
    for answer in bulk:
        rows = from_npy(answer.result().content, "it")
        np.testing.assert_allclose(rows, encoder.embed(IMAGES), atol=1e-4)
    is_single = [(batch == 255).all() for batch in running.network.batches]
    assert is_single.index(True) == 2
    assert len(is_single) == 66


def test_an_image_that_breaks_the_encoder_harms_only_its_own_request(serving, encoder, background):
    def fragile(pixels):
        if (pixels == 0).all(axis=(1, 2, 3)).any():
            raise RuntimeError("A black image.")
        is_white = (pixels == 255).all(axis=(1, 2, 3))[:, None]
        return np.where(is_white, np.nan, encoder.embed_prepared(pixels))

    running = serving(network=fragile)
    occupy(running, background)
    customers = [running.customer(name) for name in ("black", "white", "fine")]
    images = (BLACK, np.concatenate([IMAGES[:1], WHITE]), IMAGES[:1])
    black, white, fine = (background(embed, *pair) for pair in zip(customers, images, strict=True))
    running.wait_for_jobs(3)
    running.network.gate.set()
    assert error_of(black.result(), 500)["code"] == "encoder_failed"
    assert "NaN for image 1" in error_of(white.result(), 500)["message"]
    assert fine.result().is_success
    assert embed(customers[0], IMAGES[:1]).is_success
    assert [used(customer) for customer in customers] == [1, 0, 1]


def test_a_full_queue_refuses_its_heaviest_user_first_and_stays_healthy(serving, background):
    running = serving(max_images=8, queue_images=16)
    heavy, light, late = (running.customer(name) for name in ("heavy", "light", "late"))
    running.network.gate.clear()
    waiting = [background(embed, heavy, IMAGES[:8])]
    running.wait_for_queue(8)
    refusals = [embed(heavy, IMAGES[:1])]
    waiting.append(background(embed, light, IMAGES[:8]))
    running.wait_for_queue(16)
    refusals.append(embed(late, IMAGES[:1]))
    for refusal, status in zip(refusals, (429, 503), strict=True):
        assert error_of(refusal, status)["code"] == "queue_full"
        assert refusal.headers["retry-after"] == "2"
    assert late.get("/healthz").is_success
    running.network.gate.set()
    assert all(answer.result().is_success for answer in waiting)
    running.wait_for_queue(0)
    assert [used(customer) for customer in (heavy, light, late)] == [8, 8, 0]


def test_a_body_holds_queue_space_before_it_is_read_and_frees_it_on_stalling(serving, monkeypatch):
    monkeypatch.setattr(request_body, "MAX_STALL_SECONDS", 600)
    running = serving(max_body_bytes=10_000, queue_bytes=20_000)
    http = running.customer("acme")
    with raw_request(http, {"Content-Length": 10_000}) as stalled:
        running.wait_for_queue(1)
        assert error_of(embed(http, BLACK), 429)["code"] == "queue_full"
        with monkeypatch.context() as impatient:
            impatient.setattr(request_body, "MAX_STALL_SECONDS", 0.1)
            stalled.sendall(b" ")  # The wait for the next byte gets the short limit.
            assert status_from(stalled) == 408
    assert embed(http, BLACK).is_success


def test_a_wait_longer_than_the_lease_keeps_its_reservation(
    store, serving, name, background, monkeypatch
):
    monkeypatch.setattr(lifecycle, "MAX_MAINTENANCE_INTERVAL", 0.05)
    running = serving(store.open(), lease_seconds=600)
    http, renew = running.customer(name, 4), Mock(wraps=running.ledger.renew)
    monkeypatch.setattr(running.ledger, "renew", renew)
    running.network.gate.clear()
    slow = background(embed, http, IMAGES[:4])
    wait_until(lambda: running.network.batches)
    store.age_reservations(name, 400)
    renew.reset_mock()
    wait_until(lambda: renew.call_count >= 2)  # The first has ended once the second begins.
    store.age_reservations(name, 400)
    blocked = embed(http, BLACK)
    assert error_of(blocked, 429)["code"] == "budget_reserved"
    assert blocked.headers["x-should-retry"] == "true"
    assert blocked.headers["retry-after"] == "2"
    running.network.gate.set()
    assert slow.result().is_success


def test_even_the_shortest_lease_is_renewed_well_before_it_lapses(serving):
    assert serving(lease_seconds=1).service.maintenance_interval <= 1 / 3


def test_leases_are_still_renewed_after_an_unforeseen_fault(serving, background, monkeypatch):
    running, attempts = serving(lease_seconds=1), []

    def renew(leases):
        attempts.append(leases)
        raise RuntimeError("Unforeseen.")

    monkeypatch.setattr(running.ledger, "renew", renew)
    occupy(running, background)
    wait_until(lambda: len(attempts) >= 2)


def test_a_caller_who_hangs_up_pays_nothing_and_its_work_is_dropped(store, serving, name):
    running = serving(store.open())
    http = running.customer(name, 64)
    body = json.dumps({"input": [as_base64(image) for image in IMAGES]}).encode()
    running.network.gate.clear()
    with raw_request(http, {"Content-Length": len(body)}, body):
        wait_until(lambda: running.network.batches)
    running.wait_for_queue(0)
    running.network.gate.set()
    assert used(http) == 0
    assert embed(http, IMAGES).is_success
    assert len(running.network.batches) == 1 + 16


def test_a_request_that_outlasts_the_drain_is_refused_and_costs_nothing(serving, background):
    running = serving(drain_seconds=0)
    http = running.customer("acme", 4)
    running.network.gate.clear()
    answer = background(embed, http, IMAGES[:4])
    wait_until(lambda: running.network.batches)
    running.loop.call_soon_threadsafe(running.service.begin_draining)
    assert error_of(answer.result(), 503)["code"] == "stopping"
    assert used(http) == 0


def test_millions_of_json_values_are_refused_unparsed(serving):
    body = b'{"input": [' + b'"",' * 2_000_000  # Unfinished, which only a parser would notice.
    response = serving().customer("acme").post("/v1/embeddings", content=body)
    assert error_of(response, 413)["code"] == "too_many_images"
