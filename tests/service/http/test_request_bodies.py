"""Compressed bodies, and bodies of the kinds that other embedding servers take."""

import gzip
import json
import zlib

import numpy as np
import pytest

from encoderguard.api.npy import from_npy, to_npy
from service.engines.engine import TOLERANCES, relative_distance
from tests.harness.processes import wait_until
from tests.harness.samples import encode, random_images
from tests.harness.service import as_base64, embeddings_of, error_of, raw_request, status_from, used

IMAGES = random_images(3, 300, 300)
BODY = json.dumps({"input": [as_base64(image) for image in IMAGES]}).encode()
GZIP = {"Content-Encoding": "gzip"}


@pytest.fixture
def http(serving):
    return serving(max_body_bytes=2_000_000).customer("acme")


def in_pieces(content, size):
    return (content[start : start + size] for start in range(0, len(content), size))


def array_of(response):
    return from_npy(response.raise_for_status().content, "The answer")


@pytest.mark.parametrize(
    ("route", "body", "read"),
    [
        ("/v1/embeddings", BODY, embeddings_of),
        ("/v1/embeddings/array", to_npy(np.zeros_like(IMAGES)), array_of),
    ],
    ids=["json", "npy"],
)
def test_a_gzipped_body_gets_the_plain_one_s_answer(http, route, body, read):
    plain = read(http.post(route, content=body))
    members = b"".join(map(gzip.compress, in_pieces(body, 1 << 18)))
    for content in (gzip.compress(body), in_pieces(gzip.compress(body), 999), members):
        # The timing of threads decides which images share a batch, and so how floats are rounded.
        answer = read(http.post(route, content=content, headers=GZIP))
        assert relative_distance(answer, plain) < TOLERANCES["fp32"]


def test_a_gzipped_body_is_refused_as_soon_as_it_unpacks_past_the_limit(http):
    packed = gzip.compress(b" " * 20_000_000)
    with raw_request(http, GZIP | {"Content-Length": len(packed)}, packed[:4000]) as connection:
        assert status_from(connection) == 413


def test_a_gzipped_body_that_unpacks_to_nothing_keeps_to_the_limit_too(http):
    content = in_pieces(gzip.compress(b"", 0, mtime=0)[:10] + b"\0\0\0\xff\xff" * 500_000, 1 << 16)
    assert error_of(http.post("/v1/embeddings", content=content, headers=GZIP), 413)


def test_the_queue_holds_a_gzipped_body_s_unpacked_bytes(serving):
    running = serving()
    packed, read = gzip.compress(b" " * 1_000_000), running.service.metrics.registry
    head = GZIP | {"Content-Length": len(packed)}
    with raw_request(running.customer("acme"), head, packed[:-1]):
        wait_until(lambda: read.get_sample_value("encoderguard_queued_bytes") > 700_000)


@pytest.mark.parametrize(
    ("content", "encoding", "status", "cause"),
    [
        (gzip.compress(BODY)[:-4], "gzip", 400, "cut short"),
        (b"", "gzip", 400, "cut short"),
        (BODY, "gzip", 400, "not valid gzip"),
        (gzip.compress(BODY) + b"more", "gzip", 400, "not valid gzip"),
        (gzip.compress(BODY), "identity", 400, "has no header Content-Encoding: gzip"),
        (zlib.compress(BODY), "deflate", 415, "compressed with deflate. Use gzip"),
        (gzip.compress(gzip.compress(BODY)), "gzip, GZIP", 415, "Use gzip once"),
    ],
    ids=["cut", "empty", "plain", "trailing", "undeclared", "deflate", "twice"],
)
def test_a_fault_of_compression_is_named_and_costs_nothing(http, content, encoding, status, cause):
    response = http.post("/v1/embeddings", content=content, headers={"Content-Encoding": encoding})
    assert cause in error_of(response, status)["message"]
    assert used(http) == 0


def test_a_character_set_given_as_the_encoding_is_ignored(http):
    response = http.post("/v1/embeddings", content=BODY, headers={"Content-Encoding": "UTF-8"})
    assert response.status_code == 200


@pytest.mark.parametrize(
    ("route", "sent", "cause"),
    [
        ("", {"files": {"file": encode(IMAGES[0])}}, "is a multipart form"),
        ("", {"files": {"file": b"," * 200_000}}, "is a multipart form"),
        ("/array", {"files": {"file": to_npy(IMAGES)}}, "is a multipart form"),
        ("", {"content": encode(IMAGES[0], "JPEG")}, "is an image file"),
        ("/array", {"content": encode(IMAGES[0], "JPEG")}, "is an image file"),
        ("", {"content": to_npy(IMAGES)}, "ends in /array"),
        ("", {"json": {"messages": [{"role": "user"}]}}, "has 'messages', and no 'input'"),
        ("", {"json": {"input": [5, 6, 7]}}, "token ids"),
        ("", {"json": {"input": [list(range(8000))] * 20}}, "token ids"),
    ],
)
def test_a_body_of_another_kind_is_told_what_it_is(http, route, sent, cause):
    assert cause in error_of(http.post(f"/v1/embeddings{route}", **sent), 400)["message"]
