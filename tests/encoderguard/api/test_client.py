import time
from email.utils import formatdate

import httpx
import pytest

from encoderguard import EmbeddingsClient, EncoderGuardError
from encoderguard.api import client as module
from encoderguard.errors import ApiError
from tests.harness.relay import relay

USAGE = httpx.Response(200, json={"budget": 5, "used": 2, "remaining": 3})


@pytest.fixture
def waits(monkeypatch):
    recorded = []
    monkeypatch.setattr(module, "sleep", recorded.append)
    return recorded


def usage_after(*responses, suffix=""):
    queue = iter(responses)
    with (
        relay(None, lambda *_: next(queue)) as url,
        EmbeddingsClient(url + suffix, "k\n") as client,
    ):
        return client.usage()


def test_retry_after_is_honoured_in_seconds_and_as_a_date(waits):
    busy = httpx.Response(429, headers={"Retry-After": "7"})
    down = httpx.Response(503, headers={"Retry-After": formatdate(time.time() + 900, usegmt=True)})
    assert usage_after(busy, down, USAGE).remaining == 3
    assert waits == [7, pytest.approx(900, abs=60)]


@pytest.mark.parametrize("status", [408, 429, 502, 503, 504])
def test_a_temporary_fault_is_retried(waits, status):
    assert usage_after(httpx.Response(status), USAGE).remaining == 3
    assert waits == [0.5]


def test_a_final_refusal_is_not_retried(waits):
    final = httpx.Response(429, headers={"Retry-After": "1", "x-should-retry": "false"})
    with pytest.raises(ApiError, match="429"):
        usage_after(final, USAGE)
    assert waits == []


def test_retries_come_to_an_end(waits):
    with pytest.raises(ApiError, match="503"):
        usage_after(*[httpx.Response(503, headers={"Retry-After": "soon"})] * 99)
    assert waits == [0.5, 1, 2, 4, 8]


def post_after(*responses):
    """Send a request that has no idempotency key, and so is not safe to repeat after a fault."""
    queue = iter(responses)
    with relay(None, lambda *_: next(queue)) as url, EmbeddingsClient(url, "k") as client:
        return client.request("POST", "/v1/embeddings")


@pytest.mark.parametrize("send", [usage_after, post_after])
def test_a_429_without_retry_after_is_tried_for_longer_than_a_limit_by_the_minute(waits, send):
    with pytest.raises(ApiError, match="429"):
        send(*[httpx.Response(429)] * 99)
    assert waits == [0.5, 1, 2, 4, 8, 16, 32, 64, 64]


def test_a_request_that_may_have_been_charged_is_not_repeated(waits):
    with pytest.raises(ApiError, match="504"):
        post_after(httpx.Response(504), USAGE)
    assert waits == []


def test_another_kind_of_server_is_explained():
    with pytest.raises(EncoderGuardError, match="does not answer as EncoderGuard"):
        usage_after(httpx.Response(200, text="<html>"))


@pytest.mark.parametrize("suffix", ["", "/", "/v1", "/v1/", "/v1/embeddings"])
def test_a_url_may_end_in_a_slash_or_a_route(suffix):
    assert EmbeddingsClient(f"http://127.0.0.1:1{suffix}", "k").url == "http://127.0.0.1:1"


@pytest.mark.parametrize("url", ["", "localhost:8000", "http://", "http://a:b", "http://a:99999"])
def test_an_invalid_url_is_explained(url):
    with pytest.raises(EncoderGuardError, match="is not a URL"):
        EmbeddingsClient(url, "k")


@pytest.mark.parametrize("key", ["", "a\r\nX-Other: 1", "clé"])
def test_an_invalid_key_never_reaches_a_header(key):
    with pytest.raises(EncoderGuardError, match="The key is empty, or holds"):
        EmbeddingsClient("http://127.0.0.1:1", key)
