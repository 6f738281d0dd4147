"""A finished request lets go of its data at once. The cycle collector may not run for hours."""

import gc
import json
import tracemalloc

import numpy as np
import pytest

from encoderguard.api.npy import to_npy
from tests.harness.samples import random_images
from tests.harness.service import as_base64

PHOTO = random_images(1, 600, 600)
WHOLE = as_base64(PHOTO[0], "BMP")
CUT_SHORT = WHOLE[: len(WHOLE) // 8 * 4]
JSON, ARRAY = "/v1/embeddings", "/v1/embeddings/array"


def body(*images, **fields):
    return json.dumps({"input": images, **fields}).encode()


def fails_on_white(pixels):
    if pixels.min() == 255:
        raise RuntimeError("A white image.")
    return np.ones((len(pixels), 128), np.float32)


CASES = {
    "answered": (JSON, body(WHOLE, WHOLE), 200),
    "not JSON": (JSON, body(WHOLE)[:-1], 400),
    "a bad field": (JSON, body(WHOLE, encoding_format="hex"), 400),
    "not an image": (JSON, body(WHOLE, "AAAA"), 400),
    "cut short": (JSON, body(CUT_SHORT), 400),
    "cut short among others": (JSON, body(WHOLE, CUT_SHORT, CUT_SHORT), 400),
    "over the budget": (JSON, body(WHOLE, *[as_base64(PHOTO[0, :1, :1])] * 99), 429),
    "a bad array": (ARRAY, to_npy(PHOTO.astype(np.int16)), 400),
    "the encoder fails": (ARRAY, to_npy(np.full_like(PHOTO, 255)), 500),
}


@pytest.fixture
def without_the_collector():
    gc.disable()
    yield
    tracemalloc.stop()
    gc.enable()


@pytest.mark.usefixtures("without_the_collector")
@pytest.mark.parametrize("case", CASES)
def test_ten_large_requests_leave_less_behind_than_three_of_them(serving, case):
    route, content, status = CASES[case]
    http = serving(network=fails_on_white).customer("acme", 99)
    http.post(route, content=content)
    tracemalloc.start()
    for _ in range(10):
        assert http.post(route, content=content).status_code == status
    assert http.get("/healthz").is_success
    assert tracemalloc.get_traced_memory()[0] < 3 * len(content)
