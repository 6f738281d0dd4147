"""The service as OpenAI's own Python client sees it."""

import numpy as np
import openai
import pytest

from tests.harness.relay import relay
from tests.harness.samples import random_images
from tests.harness.service import as_base64, used

IMAGES = random_images(3)
URIS = [f"data:image/png;base64,{as_base64(image)}" for image in IMAGES]


@pytest.fixture
def running(serving):
    return serving(name="acme/encoder")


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


def test_openais_client_pays_once_when_a_reply_is_lost(running):
    replies = []

    def lose_the_first(_, forward):
        replies.append(forward())
        return replies[-1] if len(replies) > 1 else None

    with relay(running.url, lose_the_first) as url:
        client = openai.OpenAI(base_url=f"{url}/v1", api_key=running.ledger.create("acme"))
        assert len(client.embeddings.create(model="default", input=URIS).data) == 3
        assert [each.status_code for each in replies] == [200, 200]
        assert running.ledger.account("acme").used == 3
        client.embeddings.create(model="default", input=URIS)
    assert running.ledger.account("acme").used == 6


def test_a_retry_is_free_only_for_the_same_account_body_and_revision(running, serving):
    def price(http, count, images=URIS, url=""):
        before, headers = used(http), {"x-stainless-retry-count": count}
        http.post(
            f"{url}/v1/embeddings", json={"input": images}, headers=headers
        ).raise_for_status()
        return used(http) - before

    acme, other = running.customer("acme"), running.customer("other")
    noisy = serving(running.ledger, defences=["noise:0.1"])
    assert price(acme, "1") == 3
    assert price(acme, "2") == 0
    assert [price(acme, count) for count in ("0", "00", "-1", "", "yes")] == [3] * 5
    assert price(acme, "1", URIS[:2]) == 2
    assert price(acme, "1", url=noisy.url) == 3
    assert price(other, "1") == 3
