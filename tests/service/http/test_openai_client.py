"""The service as OpenAI's own Python client sees it."""

import numpy as np
import openai
import pytest

from tests.harness.samples import random_images
from tests.harness.service import as_base64

IMAGES = random_images(3)
URIS = [f"data:image/png;base64,{as_base64(image)}" for image in IMAGES]


@pytest.fixture
def running(serving):
    return serving(model_name="acme/encoder")


def client_of(running, key, **options):
    return openai.OpenAI(base_url=f"{running.url}/v1", api_key=key, **options)


def test_openais_client_embeds_and_lists_models_unchanged(running, encoder):
    client = client_of(running, running.ledger.create("acme"))
    (model,) = client.models.list()
    assert client.models.retrieve(model.id).id == "acme/encoder"
    for options in ({}, {"encoding_format": "float"}):
        answer = client.embeddings.create(model=model.id, input=URIS, **options)
        rows = [item.embedding for item in answer.data]
        np.testing.assert_allclose(rows, encoder.embed(IMAGES), atol=1e-4)
        assert answer.model == model.id
        assert answer.usage.total_tokens == 3
    assert len(client.embeddings.create(model="default", input=URIS[0]).data) == 1


def test_openais_client_gets_typed_errors_and_does_not_retry_final_ones(running):
    sent = []
    http = openai.DefaultHttpxClient(event_hooks={"request": [sent.append]})
    client = client_of(running, running.ledger.create("acme", 2), http_client=http)
    once = {"extra_headers": {"Idempotency-Key": "k"}}
    client.embeddings.create(model="default", input=URIS[0], **once)
    refusals = [
        (openai.RateLimitError, "insufficient_quota", {"input": URIS}),
        (openai.ConflictError, "idempotency_key_reused", {"input": URIS[1], **once}),
        (openai.BadRequestError, "invalid_image", {"input": "a cat"}),
        (openai.NotFoundError, "model_not_found", {"input": URIS[0], "model": "other"}),
    ]
    for kind, code, request in refusals:
        with pytest.raises(kind) as raised:
            client.embeddings.create(**{"model": "default", **request})
        assert raised.value.code == code
    assert len(sent) == 1 + len(refusals)
    with pytest.raises(openai.AuthenticationError):
        client_of(running, "wrong").embeddings.create(model="default", input=URIS)


def test_openais_client_waits_out_a_rate_limit(running):
    client = client_of(running, running.ledger.create("acme", rate_limit=60))
    client.embeddings.create(model="default", input=URIS * 20)
    assert len(client.embeddings.create(model="default", input=URIS[0]).data) == 1
