"""What the watcher keeps, for very many accounts and for bad embeddings."""

import tracemalloc

import numpy as np

from encoderguard.defences.alerts.detector import WINDOW_IMAGES, Detector
from service.alerts.watcher import Watcher
from service.ledger.account import Account
from service.stages.stage import Batch
from tests.harness.samples import random_images

NOISE = random_images(WINDOW_IMAGES, 32, 32)
EMBEDDINGS = np.random.default_rng(0).standard_normal((WINDOW_IMAGES, 512), np.float32)


def batch_of(slots, rows=slice(None), embeddings=EMBEDDINGS):
    accounts = {slot: Account(f"account {slot}", slot, None, 0, False, None) for slot in slots}
    return Batch(embeddings[rows], NOISE[rows], np.array(slots), accounts=accounts)


def test_memory_is_bounded_and_an_active_account_is_not_forgotten():
    named, limit = [], 1 << 19
    watcher = Watcher(Detector(512, None), lambda account, _: named.append(account), limit)
    tracemalloc.start()
    try:
        for turn in range(WINDOW_IMAGES):
            watcher(batch_of([0], slice(turn, turn + 1)))
            watcher(batch_of(range(1 + 32 * turn, 33 + 32 * turn), slice(32)))
        watcher.catch_up()
        kept = tracemalloc.get_traced_memory()[0]
    finally:
        tracemalloc.stop()
    assert kept < 1.2 * limit
    assert named == ["account 0"]


def test_images_that_the_encoder_failed_on_are_left_out(caplog):
    found = []
    watcher = Watcher(Detector(512, None), lambda _, finding: found.append(finding))
    watcher(batch_of([0] * WINDOW_IMAGES, embeddings=EMBEDDINGS * np.nan))
    assert not found
    watcher(batch_of([0] * WINDOW_IMAGES))
    assert [finding.figures["queries"] for finding in found] == [WINDOW_IMAGES]
    assert not caplog.records
