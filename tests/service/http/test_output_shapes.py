"""Shorter, normalised and quantised embeddings, in OpenAI's format and in Cohere's."""

import base64

import cohere
import numpy as np
import openai
import pytest

from encoderguard import EncoderGuardError
from encoderguard.api.npy import to_npy
from encoderguard.embeddings import row_cosines, unit_rows
from encoderguard.encoders.torch_encoder import TorchEncoder
from tests.harness.samples import random_images
from tests.harness.service import as_base64, embeddings_of, error_of, used

IMAGES = random_images(3)
URIS = [f"data:image/png;base64,{as_base64(image)}" for image in IMAGES]


@pytest.fixture
def running(serving, two_towers):
    return serving(encoder=two_towers, dimensions=[8, 12])


@pytest.fixture
def http(running):
    return running.customer("acme")


@pytest.fixture
def exact(two_towers):
    return two_towers.embed(IMAGES)


def ask(http, path="/v1/embeddings", **fields):
    return http.post(path, json={"input": URIS, **fields})


def assert_is(kind, found, exact):
    """Check N rows of one type against the floats that they stand for."""
    found = np.array(found)
    if kind in ("int8", "uint8"):
        signed = found - 128 * (kind == "uint8")
        assert (np.abs(signed).max(axis=1) == 127).all()
        assert row_cosines(signed.astype(float), exact).min() > 0.9999
    else:
        bits = np.unpackbits((found + 128 * (kind == "binary")).astype(np.uint8), axis=1)
        assert np.array_equal(bits[:, : exact.shape[1]], exact > 0)
    assert found.dtype.kind == "i"


@pytest.mark.parametrize("field", ["embedding_type", "output_dtype"])
def test_integer_types_reach_openais_client_as_integers(running, exact, field):
    client = openai.OpenAI(base_url=f"{running.url}/v1", api_key=running.ledger.create("acme"))
    for kind in ("int8", "uint8", "binary", "ubinary"):
        answer = client.embeddings.create(model="default", input=URIS, extra_body={field: kind})
        assert_is(kind, np.array([item.embedding for item in answer.data]).astype(int), exact)


def test_jinas_fields_are_obeyed_at_infinitys_path(http, exact):
    inputs = [{"bytes": as_base64(image)} for image in IMAGES]
    found = embeddings_of(ask(http, "/embeddings", input=inputs, normalized=True, task="any"))
    np.testing.assert_allclose(found, unit_rows(exact), atol=1e-5)
    (first, *_) = embeddings_of(ask(http, embedding_type=["base64"], normalized=False))
    np.testing.assert_allclose(np.frombuffer(base64.b64decode(first), "<f4"), exact[0], atol=1e-4)


def test_only_the_owners_dimensions_are_sold(http, exact):
    for field in ("dimensions", "output_dimension"):
        np.testing.assert_allclose(embeddings_of(ask(http, **{field: 8})), exact[:, :8], atol=1e-4)
        assert "8 or 12 or 32" in error_of(ask(http, **{field: 9}), 400)["message"]
    assert embeddings_of(ask(http, dimensions=0)).shape == (3, 32)  # Infinity's word for all.
    assert http.get("/v1/models").json()["data"][0]["dimensions"] == [8, 12, 32]


def test_a_unit_models_shortened_embeddings_have_length_one_too(serving, encoder):
    spec = type(encoder.spec).of(**dict(encoder.spec) | {"unit_length": True})
    tensors = dict(encoder.stored_tensors())
    unit = TorchEncoder.from_tensors(spec, tensors, name="unit", device=encoder.device)
    http, prefix = serving(encoder=unit, dimensions=[8]).customer("a"), unit.embed(IMAGES)[:, :8]
    np.testing.assert_allclose(embeddings_of(ask(http, dimensions=8)), unit_rows(prefix), atol=1e-4)
    raw = embeddings_of(ask(http, dimensions=8, normalized=False))
    np.testing.assert_allclose(raw, prefix, atol=1e-4)


def test_more_dimensions_than_the_model_has_are_refused_at_the_start(serving):
    with pytest.raises(EncoderGuardError, match="more than the model's 128"):
        serving(dimensions=[129])


@pytest.mark.parametrize(
    "fields",
    [
        {"late_chunking": True},
        {"prompt_name": "query"},
        {"embedding_types": ["int8"]},
        {"embedding_type": "float16"},
        {"embedding_type": ["float", "binary"]},
        {"embedding_type": "binary", "output_dtype": "int8"},
        {"dimensions": 8, "output_dimension": 12},
        {"truncate": "middle"},
    ],
    ids=str,
)
def test_a_field_that_cannot_be_obeyed_is_refused(http, fields):
    assert error_of(ask(http, **fields), 400)["param"] in fields
    assert used(http) == 0


def test_a_field_at_its_harmless_value_is_accepted(http):
    assert ask(http, late_chunking=False, embed_dtype="float32", novelty=1).status_code == 200


def test_notes_beside_an_image_and_a_query_without_effect_are_accepted(serving, encoder):
    http = serving().customer("acme")
    image = random_images(1)
    noted = {"image": as_base64(image[0]), "url": "https://source.example/a.png", "bytes": 269}
    answer = embeddings_of(http.post("/v1/embeddings", json={"input": noted}))
    np.testing.assert_allclose(answer, encoder.embed(image), atol=1e-4)
    query = "dimensions=128&encoding_format=float&modality=image"
    assert http.post(f"/v1/embeddings/array?{query}", content=to_npy(image)).status_code == 200


def test_the_array_and_classify_routes_refuse_shapes(serving, classifier):
    http = serving(encoder=classifier.encoder, classifier=classifier).customer("acme")
    for fields in ({"normalized": True}, {"output_dtype": "int8"}):
        assert error_of(ask(http, "/v1/classify", **fields), 400)["code"] == "unsupported_field"
    for field in ("dimensions", "normalize"):
        assert error_of(http.post(f"/v1/embeddings/array?{field}=1"), 400)["param"] == field


@pytest.fixture
def client(running):
    return cohere.ClientV2(running.ledger.create("acme", 20), base_url=running.url)


def test_coheres_client_gets_every_type_for_one_charge(running, client, exact):
    kinds = ["float", "int8", "uint8", "binary", "ubinary", "base64"]
    answer = client.embed(
        model="default", input_type="image", images=URIS, embedding_types=kinds, output_dimension=12
    )
    found = answer.embeddings
    np.testing.assert_allclose(found.float_, exact[:, :12], atol=1e-4)
    assert np.frombuffer(base64.b64decode(found.base64[2]), "<f4").tolist() == found.float_[2]
    for kind in kinds[1:5]:
        assert_is(kind, getattr(found, kind), exact[:, :12])
    assert answer.meta.billed_units.images == running.ledger.account("acme").used == 3


def test_coheres_client_embeds_texts_and_mixed_inputs(client, two_towers, exact):
    text = two_towers.embed_texts(["a cat"])
    answer = client.embed(model="default", input_type="search_query", texts=["a cat"])
    np.testing.assert_allclose(answer.embeddings.float_, text, atol=1e-4)
    parts = [
        {"type": "image_url", "image_url": {"url": URIS[0]}},
        {"type": "text", "text": "a cat"},
    ]
    inputs = [{"content": [part]} for part in parts]
    answer = client.embed(model="default", input_type="search_document", inputs=inputs)
    np.testing.assert_allclose(answer.embeddings.float_, [exact[0], text[0]], atol=1e-4)
    for request, cause in [
        ({"inputs": [{"content": parts}]}, "cannot join"),
        ({"texts": ["a cat"], "images": URIS}, "exactly one"),
        ({"texts": ["a red cat and a dog"], "max_tokens": 3, "truncate": "NONE"}, "limit of 3"),
        ({"images": ["a cat"]}, "images[0] is text"),
    ]:
        with pytest.raises(cohere.BadRequestError) as raised:
            client.embed(model="default", input_type="search_document", **request)
        assert cause in raised.value.body["error"]["message"]


@pytest.mark.parametrize("path", ["/embeddings", "/v2/embed"])
def test_the_new_routes_need_a_key_and_keep_to_the_limits(serving, path):
    http = serving(max_body_bytes=2000).customer("acme")
    assert http.post(path, json={}, headers={"Authorization": "Bearer no"}).status_code == 401
    assert http.post(path, content=bytes(2001)).status_code == 413


def test_one_body_in_two_formats_is_no_free_repeat(http):
    body, key = {"input": URIS[0], "images": URIS[1:2]}, {"Idempotency-Key": "k"}
    for path in ("/v1/embeddings", "/v2/embed", "/v2/embed"):
        assert http.post(path, json=body, headers=key).status_code == 200
    assert used(http) == 2
