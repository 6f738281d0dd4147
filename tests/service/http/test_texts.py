"""Selling a two-tower model's texts beside its images."""

import base64

import numpy as np
import openai
import pytest

from tests.harness.adapters import adapter_for
from tests.harness.marks import mark_for, sample_of
from tests.harness.samples import encode, random_images
from tests.harness.service import as_base64, embeddings_of, error_of, used

IMAGES = random_images(2)
PHOTO = as_base64(IMAGES[0], "JPEG")
TEXTS = ["a photo of a cat", "data: the new oil", "dog", "猫 🐈", "see http://a.example/b and more"]
LONG = "a red boat " + "and the dog " * 30 + "green tree"


@pytest.fixture
def running(serving, two_towers):
    return serving(encoder=two_towers)


@pytest.fixture
def http(running):
    return running.customer("acme")


def ask(http, inputs, **fields):
    return http.post("/v1/embeddings", json={"input": inputs, **fields})


def test_openais_client_embeds_texts_and_images_in_one_request(running, two_towers):
    client = openai.OpenAI(base_url=f"{running.url}/v1", api_key=running.ledger.create("acme"))
    inputs = [TEXTS[0], as_base64(IMAGES[0]), *TEXTS[1:], as_base64(IMAGES[1])]
    answer = client.embeddings.create(model="default", input=inputs)
    rows = np.array([item.embedding for item in answer.data])
    np.testing.assert_allclose(rows[[1, -1]], two_towers.embed(IMAGES), atol=1e-4)
    np.testing.assert_allclose(rows[[0, 2, 3, 4, 5]], two_towers.embed_texts(TEXTS), atol=1e-4)
    assert running.ledger.account("acme").used == 7
    assert client.models.retrieve("default").embeds_text


def test_a_string_that_is_called_a_text_is_one_whatever_it_looks_like(http, two_towers):
    text = "https://shop.example/" + "a" * 80
    assert '{"text": ...}' in error_of(ask(http, text), 400)["message"]
    for response in (ask(http, {"text": text}), ask(http, text, modality="text")):
        np.testing.assert_allclose(
            embeddings_of(response), two_towers.embed_texts([text]), atol=1e-4
        )


@pytest.mark.parametrize(
    "damaged",
    [
        PHOTO[:12],
        PHOTO[:200],
        PHOTO[5:],
        PHOTO[:30] + "!" + PHOTO[30:],
        f"image/jpeg;base64,{PHOTO}",
        f"data: image/jpeg; base64, {PHOTO[8:]}",
        f"'{PHOTO}",
        "data:image/png;base64,",
        "data:image/png;base64,a cat",
        "data:application/octet-stream;base64,AAAA",
        base64.encodebytes(b"<html>Not found</html>" * 9).decode(),
        base64.encodebytes(encode(IMAGES[0])[4:]).decode(),
        encode(IMAGES[0]).hex(),
        "",
        " \n",
    ],
    ids=range(15),
)
def test_a_damaged_image_is_never_embedded_as_text(http, damaged):
    assert "input[1]" in error_of(ask(http, ["a cat", damaged]), 400)["message"]
    assert used(http) == 0


def test_a_long_text_is_cut_or_refused_as_the_caller_asks(http, two_towers):
    for fields, end in [({}, "end"), ({"truncate": True}, "end"), ({"truncate": "START"}, "start")]:
        expected = two_towers.embed_texts([LONG], truncate=end)
        np.testing.assert_allclose(embeddings_of(ask(http, LONG, **fields)), expected, atol=1e-4)
    for fields in ({"truncate": False}, {"truncation": False}, {"truncate": "none"}):
        error = error_of(ask(http, [PHOTO, LONG], **fields), 400)
        assert (error["code"], error["message"][:8]) == ("text_too_long", "input[1]")
    assert used(http) == 3
    assert "limit of 3" in ask(http, "a red cat", max_tokens=3, truncate=False).text
    assert np.array_equal(*(embeddings_of(ask(http, LONG, truncate=t)) for t in ("left", "start")))


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        (rb'{"input": "\ud800"}', "not Unicode"),
        (b'{"input": "a cat", "modality": "image"}', "text or a corrupt image"),
        (b'{"input": {"text": "a cat"}, "modality": "image"}', "modality is image"),
        (b'{"input": {"text": "a cat", "image": "AAAA"}}', "more than one"),
        (b'{"input": {"text": "a cat", "image_url": "AAAA"}}', "more than one"),
        (b'{"input": "a cat", "modality": "audio"}', "'image' or 'text'"),
        (b'{"input": "a cat", "truncate": "middle"}', "'end', 'start'"),
        (b'{"input": {"image": "a cat"}}', "text or a corrupt image"),
    ],
)
def test_bad_texts_are_explained(http, body, cause):
    assert cause in error_of(http.post("/v1/embeddings", content=body), 400)["message"]


@pytest.mark.parametrize("field", ["normalize", "normalized", "truncation"])
def test_coheres_route_refuses_the_switches_of_openais(http, field):
    for value in (True, False):
        refusal = http.post("/v2/embed", json={"texts": [LONG], field: value})
        assert error_of(refusal, 400)["param"] == field


def test_a_model_without_a_text_tower_refuses_a_text(serving):
    error = error_of(ask(serving().customer("acme"), {"text": "a cat"}), 400)
    assert error["code"] == "text_not_supported"


def test_images_are_marked_and_defended_and_texts_are_not(serving, two_towers):
    mark = mark_for(two_towers, sample_of(two_towers, "sample[:200]"))
    http = serving(encoder=two_towers, mark=mark, defences=["noise:0.1"]).customer("acme")
    text, image = embeddings_of(ask(http, ["a cat", as_base64(IMAGES[0])]))
    np.testing.assert_allclose(text, two_towers.embed_texts(["a cat"])[0], atol=1e-4)
    assert np.linalg.norm(image - two_towers.embed(IMAGES[:1])[0]) > 0.03 * np.linalg.norm(image)


def test_an_adapter_on_two_towers_gets_a_warning(serving, two_towers, caplog):
    serving(encoder=two_towers, adapter=adapter_for(two_towers))
    assert "will spoil search by text" in caplog.text
