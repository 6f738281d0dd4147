"""Images that customers name by URL, on a host that the owner lists."""

import itertools
import threading

import httpx
import numpy as np
import pytest

from encoderguard.api.hosts import HostList
from service.http import image_urls
from tests.harness.samples import encode, random_images
from tests.harness.scripted_server import scripted_server
from tests.harness.service import embeddings_of, error_of, metric, used

IMAGES = random_images(3)


@pytest.fixture
def host():
    changing, released = itertools.cycle(IMAGES), threading.Event()

    def stalling():
        yield b"\xff\xd8"
        released.wait(60)

    def answer(received):
        match received.path.removeprefix("/"):
            case "0" | "1" | "2" as number:
                cookie = {"Set-Cookie": "visitor=1"}
                return httpx.Response(200, content=encode(IMAGES[int(number)]), headers=cookie)
            case "changing":
                return httpx.Response(200, content=encode(next(changing)))
            case "moved":
                return httpx.Response(302, headers={"Location": "/0"}, text="moved")
            case "endless":
                return httpx.Response(200, content=itertools.repeat(bytes(65536)))
            case "stalling":
                return httpx.Response(200, content=stalling())
            case "page":
                return httpx.Response(200, text="<html>secret</html>")
            case "dropped":
                return None
        return httpx.Response(404, text="secret")

    with scripted_server(answer) as server:
        yield server
        released.set()


@pytest.fixture
def start(serving, host):
    hosts = HostList([host.url.removeprefix("http://")], "--image-host")
    return lambda **options: serving(image_hosts=hosts, **options).customer("acme")


def ask(http, inputs, **options):
    return http.post("/v1/embeddings", json={"input": inputs}, **options)


def test_a_listed_hosts_images_are_fetched_with_nothing_of_the_customers(start, host, encoder):
    http, inputs = start(), [f"{host.url}/0", {"image": f"{host.url}/1"}, {"url": f"{host.url}/2"}]
    for _ in range(2):
        found = embeddings_of(ask(http, inputs, headers={"X-Private": "1"}))
        np.testing.assert_allclose(found, encoder.embed(IMAGES), atol=1e-4)
    sent = {name for each in host.received for name in each.headers}
    assert sent == {"host", "accept", "accept-encoding", "connection", "user-agent"}


def test_no_other_address_is_contacted(start, host):
    http = start()
    with scripted_server(lambda _: None) as other:
        listed, unlisted = host.url.removeprefix("http://"), other.url.removeprefix("http://")
        for url in (f"{other.url}/0", f"http://{listed}@{unlisted}/0", f"ftp://{listed}/0"):
            assert error_of(ask(http, url), 400)["code"] == "url_not_supported"
    assert other.received == host.received == []


@pytest.mark.parametrize(
    ("path", "status", "cause"),
    [
        ("moved", 400, "no redirect is followed"),
        ("missing", 400, "answered 404"),
        ("page", 400, "not an image"),
        ("dropped", 400, "no whole answer"),
        ("endless", 413, "over the limit"),
    ],
)
def test_a_fetch_that_fails_is_explained_and_costs_nothing(start, host, path, status, cause):
    http = start()
    message = error_of(ask(http, [f"{host.url}/1", f"{host.url}/{path}"]), status)["message"]
    assert message.startswith("input[1]")
    assert cause in message
    assert "secret" not in message
    assert "/0" not in [each.path for each in host.received]
    assert used(http) == metric(http.base_url, "queued_bytes") == 0


def test_a_host_that_stalls_is_given_up(start, host, monkeypatch):
    monkeypatch.setattr(image_urls, "MAX_IMAGE_SECONDS", 0.2)
    assert "took over" in error_of(ask(start(), f"{host.url}/stalling"), 400)["message"]


def test_fetched_bytes_count_towards_the_bodys_limit(start, host):
    http = start(max_body_bytes=3 * len(encode(IMAGES[0])))
    assert ask(http, [f"{host.url}/0"] * 2).status_code == 200
    assert "With its fetched" in error_of(ask(http, [f"{host.url}/0"] * 4), 413)["message"]


def test_a_repeat_is_free_only_if_the_url_gives_the_same_image(start, host):
    http, retry = start(), {"x-stainless-retry-count": "1"}
    for path, charged in (("0", 1), ("changing", 3)):
        ask(http, f"{host.url}/{path}")
        ask(http, f"{host.url}/{path}", headers=retry)
        assert used(http) == charged
