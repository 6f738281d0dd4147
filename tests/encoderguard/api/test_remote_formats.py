"""The remote formats and their client, against stand-ins for Infinity, Jina and Cohere."""

import base64
import json

import cohere
import numpy as np
import pytest

from encoderguard import EncoderGuardError
from encoderguard.api.remote_client import RemoteClient
from encoderguard.api.remote_formats import endpoint_of, image_request, parse_answer, text_request
from encoderguard.api.schemas import QUOTA_CODE
from encoderguard.embeddings import unit_rows
from encoderguard.errors import ApiError
from encoderguard.images.decoder import encode_png
from tests.harness.arbitration import competitor_serving, image_of_text
from tests.harness.samples import encode, random_images, untrained

FORMATS = ["infinity", "jina", "cohere"]
IMAGES = random_images(3, 28, 28)


@pytest.fixture(scope="module")
def encoder():
    return untrained()


@pytest.fixture
def competitor(encoder):
    with competitor_serving(encoder) as competitor:
        yield competitor


def client_of(competitor, form, key=None):
    return RemoteClient(endpoint_of(competitor.url, form), form, "clip", key)


@pytest.mark.parametrize("form", FORMATS)
def test_images_and_texts_come_back_in_order(competitor, encoder, form):
    texts = ["a cat", "Größe"]
    with client_of(competitor, form, "key") as client:
        found = np.concatenate([client.embed(IMAGES), client.embed_texts(texts)])
    expected = unit_rows(encoder.embed([*IMAGES, *map(image_of_text, texts)]))
    np.testing.assert_allclose(found, expected, atol=1e-6)
    assert competitor.requests == ["Bearer key"] * 2


def test_coheres_own_client_sends_the_same_requests_and_reads_the_same_answers(competitor):
    official = cohere.ClientV2(api_key="key", base_url=competitor.url)
    uris = [f"data:image/png;base64,{base64.b64encode(encode_png(i)).decode()}" for i in IMAGES]
    common = {"model": "clip", "embedding_types": ["float"]}
    theirs = official.embed(images=uris, input_type="image", **common)
    official.embed(texts=["a cat"], input_type="search_query", truncate="END", **common)
    with client_of(competitor, "cohere") as client:
        ours = client.embed(IMAGES)
        client.embed_texts(["a cat"])
    assert competitor.bodies[2:] == competitor.bodies[:2]
    assert ours.tolist() == theirs.embeddings.float_


def test_a_request_keeps_the_bytes_that_a_stored_claim_may_repeat():
    assert image_request("encoderguard", [b"\x89PNG"], "clip") == (
        b'{"input": ["data:image/png;base64,iVBORw=="], "modality": "image", '
        b'"encoding_format": "base64", "model": "clip"}'
    )


def test_a_jpeg_is_declared_as_one():
    body = json.loads(image_request("cohere", [encode(IMAGES[0], "JPEG")], None))
    assert body["images"][0].startswith("data:image/jpeg;base64,/9j/")


@pytest.mark.parametrize(("form", "truncate"), [("infinity", "none"), ("jina", "start")])
def test_a_truncation_that_a_format_lacks_is_refused(form, truncate):
    with pytest.raises(ValueError, match="cannot be asked"):
        text_request(form, ["a cat"], None, truncate)


@pytest.mark.parametrize(
    ("path", "form", "route"),
    [
        ("", "encoderguard", "/v1/embeddings"),
        ("/", "infinity", "/embeddings"),
        ("/v1", "infinity", "/v1/embeddings"),
        ("/v1/#top", "jina", "/v1/embeddings"),
        ("", "cohere", "/v2/embed"),
        ("/v1/", "cohere", "/v2/embed"),
        ("/v2", "cohere", "/v2/embed"),
        ("/api/v1", "cohere", "/api/v2/embed"),
        ("/v1/embed", "cohere", "/v1/embed"),
    ],
)
def test_an_address_gets_its_formats_route(path, form, route):
    assert endpoint_of(f" https://a.example{path}\n", form) == f"https://a.example{route}"


@pytest.mark.parametrize(
    ("url", "cause"),
    [
        ("a.example:7997", "is not a URL"),
        ("ftp://a.example", "is not a URL"),
        ("http://a.example:99999", "is not a URL"),
        ("http://a.example:-1", "is not a URL"),
        ("http://xn--/", "is not a URL"),
        ("http://me:secret@a.example", "no password or query"),
        ("http://a.example?key=secret", "no password or query"),
        ("http://a.example/rerank", "gives no embeddings"),
    ],
)
def test_a_wrong_address_is_refused_without_its_secrets(url, cause):
    with pytest.raises(EncoderGuardError, match=cause) as refusal:
        endpoint_of(url, "infinity")
    assert "secret" not in str(refusal.value)


def test_an_answer_may_have_a_byte_order_mark_and_no_indices():
    content = b'\xef\xbb\xbf{"data": [{"embedding": [1, 2]}, {"embedding": "AABAQAAAgEA="}]}'
    assert parse_answer("jina", content, 2).tolist() == [[1, 2], [3, 4]]


@pytest.mark.parametrize(
    ("form", "answer", "cause"),
    [
        ("jina", "<html>secret", "no JSON object"),
        ("jina", '["secret"]', "no JSON object"),
        ("jina", '{"embeddings": {"float": [[1], [2]]}}', "no list named data"),
        ("jina", '{"data": ["secret", "secret"]}', "for each index"),
        ("jina", '{"data": [{"index": 0, "embedding": [1]}, {"index": 1}]}', "for each index"),
        ("jina", '{"data": [{"embedding": [1]}, {"index": 0, "embedding": [1]}]}', "each index"),
        ("cohere", '{"embeddings": [[1], [2]]}', "embeddings.float"),
        ("cohere", '{"embeddings": {"float": [[1]]}}', "each of 2 inputs"),
        ("cohere", '{"embeddings": {"float": [[1], [1, 2]]}}', "all of one length"),
        ("cohere", '{"embeddings": {"float": [["secret"], [1]]}}', "numbers"),
        ("cohere", '{"embeddings": {"float": ["secret", "secret"]}}', "numbers"),
        ("cohere", '{"embeddings": {"float": [[[1]], [[2]]]}}', "numbers"),
        ("cohere", '{"embeddings": {"float": [[], []]}}', "numbers"),
    ],
)
def test_a_malformed_answer_is_explained_and_never_quoted(form, answer, cause):
    with pytest.raises(ValueError, match=cause) as refusal:
        parse_answer(form, answer.encode(), 2)
    assert "secret" not in str(refusal.value)


def test_a_refusal_is_quoted_on_one_line_without_the_key(competitor):
    competitor.fault = lambda _: (401, {}, b'{"message":\n "sk-a\\/b is wrong"}')
    with client_of(competitor, "cohere", "sk-a/b") as client, pytest.raises(ApiError) as refusal:
        client.embed(IMAGES)
    assert str(refusal.value).endswith('answered 401: {"message": "[the key] is wrong"}')


@pytest.mark.parametrize("form", FORMATS)
def test_spent_credit_has_one_code_in_every_format(competitor, form):
    competitor.credit = 2
    with client_of(competitor, form) as client, pytest.raises(ApiError) as refusal:
        client.embed(IMAGES)
    assert refusal.value.code == QUOTA_CODE


def test_a_request_that_may_have_been_charged_is_not_repeated(competitor):
    competitor.fault = lambda _: (504, {}, b"")
    with client_of(competitor, "jina") as client, pytest.raises(ApiError, match="504"):
        client.embed(IMAGES, "an idempotency key")
    assert len(competitor.requests) == 1


@pytest.mark.parametrize("path", ["", "/", "/v1", "/v1/classify", "/v1/classify/"])
@pytest.mark.parametrize("prefix", ["", "/shop"])
def test_a_classifiers_route_is_found_from_any_usual_address(prefix, path):
    endpoint = endpoint_of(f"http://a.example{prefix}{path}", "encoderguard", "classify")
    assert endpoint.path == f"{prefix}/v1/classify"


@pytest.mark.parametrize(
    ("path", "form"),
    [("/v1/embeddings", "encoderguard"), ("/v1/classify/array", "encoderguard"), ("", "infinity")],
)
def test_an_address_that_gives_no_class_scores_is_refused(path, form):
    with pytest.raises(EncoderGuardError, match="gives no class scores"):
        endpoint_of(f"http://a.example{path}", form, "classify")
