"""The service's routes: their answers, their refusals, and what each costs."""

import base64
import json

import httpx
import numpy as np
import pytest
from PIL import Image

from encoderguard import load_encoder, load_images
from encoderguard.api.npy import from_npy, to_npy
from tests.harness.samples import encode, pixels_of
from tests.harness.service import (
    as_base64,
    error_of,
    metric,
    raw_request,
    service_in_thread,
    status_from,
    used,
)

IMAGES = pixels_of(load_images("sample[:4]"))
PNG = encode(IMAGES[0])
BASE64 = base64.b64encode(PNG).decode()
MAX_BODY = 100_000


@pytest.fixture(scope="module")
def url(store, encoder):
    limits = {"max_images": 12, "max_body_bytes": MAX_BODY, "max_request_pixels": 5_000_000}
    with service_in_thread(encoder, store.open(), **limits) as running:
        yield running.url


@pytest.fixture(scope="module")
def expected(bundle):
    return load_encoder(bundle).embed(IMAGES)


@pytest.fixture
def http(url, store, name):
    """A customer with a budget of 10."""
    headers = {"Authorization": f"Bearer {store.open().create(name, 10)}"}
    with httpx.Client(base_url=url, headers=headers, timeout=60) as client:
        yield client


def test_every_form_of_input_gives_the_encoders_embedding(http, expected):
    forms = [
        BASE64,
        f"data:image/jpeg;base64,{BASE64}",
        {"image": BASE64},
        base64.encodebytes(PNG).decode(),
        base64.urlsafe_b64encode(PNG).decode().rstrip("="),
    ]
    request = {
        "input": forms,
        "model": "default",
        "user": "u",
        "modality": "image",
        "dimensions": 128,
    }
    answer = http.post("/v1/embeddings", json=request).json()
    assert answer["object"] == "list"
    assert answer["usage"]["total_tokens"] == 5
    assert [row["index"] for row in answer["data"]] == [0, 1, 2, 3, 4]
    np.testing.assert_allclose(
        [r["embedding"] for r in answer["data"]], expected[[0] * 5], atol=1e-4
    )
    usage = http.get("/v1/usage").json()
    assert (usage["budget"], usage["used"], usage["remaining"]) == (10, 5, 5)


def test_base64_answers_are_float32(http, expected):
    answer = http.post("/v1/embeddings", json={"input": BASE64, "encoding_format": "base64"}).json()
    row = np.frombuffer(base64.b64decode(answer["data"][0]["embedding"]), "<f4")
    np.testing.assert_allclose(row, expected[0], atol=1e-4)


@pytest.mark.parametrize("channels", [1, 3])
def test_the_array_route_embeds_grey_and_colour_images(http, expected, channels):
    response = http.post("/v1/embeddings/array", content=to_npy(IMAGES[..., :channels]))
    rows = from_npy(response.content, "it")
    assert response.headers["content-type"] == "application/x-npy"
    assert rows.dtype == np.float32
    np.testing.assert_allclose(rows, expected, atol=1e-4)
    assert used(http) == 4


def test_the_model_card_hides_the_identity(http, bundle):
    (card,) = http.get("/v1/models").json()["data"]
    assert card["id"] == "default"
    assert card["dimension"] == 128
    assert card["input_size"] == 28
    assert card["limits"]["max_images"] == 12
    assert card["limits"]["max_body_bytes"] == MAX_BODY
    assert card["revision"] not in load_encoder(bundle).identity


def test_a_request_over_the_budget_is_refused_whole(http):
    assert http.post("/v1/embeddings", json={"input": [BASE64] * 8}).is_success
    response = http.post("/v1/embeddings", json={"input": [BASE64] * 3})
    error = error_of(response, 429)
    assert error["code"] == "insufficient_quota"
    assert response.headers["x-should-retry"] == "false"
    assert "2 remaining" in error["message"]
    assert used(http) == 8


def test_a_repeat_under_one_idempotency_key_is_charged_once(http):
    def ask(count):
        request = {"input": [BASE64] * count}
        return http.post("/v1/embeddings", json=request, headers={"Idempotency-Key": "k"})

    assert ask(10).json()["data"] == ask(10).json()["data"]
    assert error_of(ask(1), 409)["code"] == "idempotency_key_reused"
    assert used(http) == 10


BAD_REQUESTS = [
    ({"input": [BASE64, base64.b64encode(PNG[:99]).decode()]}, 400, "input[1] is a corrupt image"),
    ({"input": "a photo of a cat"}, 400, "input[0] is text"),
    ({"input": "chat noir é"}, 400, "input[0] is text"),
    ({"input": ""}, 400, "input[0] is text"),
    ({"input": "data:image/png;base64,***"}, 400, "not valid base64"),
    ({"input": []}, 400, "input is empty"),
    ({"input": [1, 2]}, 400, "input holds numbers, such as token ids"),
    ({"input": [None]}, 400, "input: each image must be a string"),
    ({}, 400, "input: Field required"),
    ([], 400, "must be a JSON object"),
    ({"input": BASE64, "dimensions": 64}, 400, "gives 128 dimensions"),
    ({"input": BASE64, "encoding_format": "hex"}, 400, "encoding_format"),
    ({"input": BASE64, "modality": "text"}, 400, "modality"),
    ({"input": BASE64, "model": "other"}, 404, "no model 'other'"),
    ({"input": [BASE64] * 13}, 413, "the limit is 12"),
    ({"input": [as_base64(Image.new("1", (2000, 2000)))] * 2}, 413, "5,000,000 pixels in all"),
    ({"input": [BASE64, as_base64(Image.new("1", (9000, 9000)))]}, 400, "input[1] has more than"),
    ({"input": [BASE64, "data:image/png;base64,"]}, 400, "input[1] is empty"),
    ({"input": [BASE64] * 5 + [base64.b64encode(PNG[:99]).decode()] * 2}, 400, "input[5] is a"),
]
BAD_ARRAYS = [
    (b"", 400, "not a .npy array"),
    (to_npy(IMAGES)[:-1], 400, "does not fit the shape"),
    (to_npy(IMAGES / 255), 400, "must be uint8"),
    (to_npy(IMAGES[0]), 400, "even for one image"),
    (to_npy(IMAGES[:0]), 400, "no pixels"),
    (to_npy(IMAGES[[0] * 13]), 413, "the limit is 12"),
    (bytes(MAX_BODY + 1), 413, "over the limit"),
]


def test_bad_requests_are_explained_and_cost_nothing(http, url):
    for body, status, cause in [*BAD_REQUESTS, ({"input": f"{url}/cat.png"}, 400, "is a URL")]:
        assert cause in error_of(http.post("/v1/embeddings", json=body), status)["message"]
    for body, status, cause in BAD_ARRAYS:
        assert cause in error_of(http.post("/v1/embeddings/array", content=body), status)["message"]
    as_json = {"Content-Type": "application/json"}
    for body in (b"{", b"\xff", rb'{"input": "\ud800", "model": "\ud800"}', b"[" * 50_000):
        assert http.post("/v1/embeddings", content=body, headers=as_json).status_code in (400, 404)
    chunked = http.post("/v1/embeddings", content=iter([b" " * 60_000] * 2), headers=as_json)
    assert error_of(chunked, 413)["code"] == "request_too_large"
    assert error_of(http.get("/v1/nothing"), 404)["code"] == "not_found"
    assert used(http) == 0


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_json_is_read_as_powershell_saves_it(http, expected, encoding):
    answer = http.post("/v1/embeddings", content=json.dumps({"input": BASE64}).encode(encoding))
    np.testing.assert_allclose(answer.json()["data"][0]["embedding"], expected[0], atol=1e-4)


def test_a_missing_wrong_or_revoked_key_is_refused_before_the_body(http, url, store, name):
    store.open().revoke(name)
    for headers, code in [
        ({}, "missing_api_key"),
        ({"Authorization": "Bearer wrong"}, "invalid_api_key"),
        ({"Authorization": http.headers["Authorization"]}, "invalid_api_key"),
    ]:
        response = httpx.post(f"{url}/v1/embeddings", content=bytes(MAX_BODY + 1), headers=headers)
        assert error_of(response, 401)["code"] == code


def test_a_refusal_does_not_wait_for_the_body(http):
    with raw_request(http, {"Content-Length": 1000, "Authorization": "Bearer wrong"}) as connection:
        assert status_from(connection) == 401
    with raw_request(http, {"Content-Length": MAX_BODY + 1}) as connection:
        assert status_from(connection) == 413
    endless = f"{2 * MAX_BODY:x}\r\n".encode() + bytes(MAX_BODY + 1)
    with raw_request(http, {"Transfer-Encoding": "chunked"}, endless) as connection:
        assert status_from(connection) == 413


def test_a_rate_limit_says_when_to_return(url, store, name):
    headers = {"Authorization": f"Bearer {store.open().create(name, rate_limit=2)}"}
    first, second = (
        httpx.post(f"{url}/v1/embeddings", json={"input": [BASE64] * 2}, headers=headers)
        for _ in range(2)
    )
    assert first.status_code == 200
    assert error_of(second, 429)["code"] == "rate_limit_exceeded"
    assert 0 < int(second.headers["retry-after"]) <= 60
    assert store.open().account(name).used == 2


def test_health_and_metrics_need_no_key(http, url):
    before = metric(url, "images_total")
    http.post("/v1/embeddings", json={"input": [BASE64] * 2})
    http.post("/v1/embeddings", json={"input": [BASE64] * 9})
    assert metric(url, "images_total") == before + 2
    for route in ("healthz", "readyz", "openapi.json"):
        assert httpx.get(f"{url}/{route}").status_code == 200
