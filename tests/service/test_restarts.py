import httpx
import numpy as np
import pytest

from encoderguard import EmbeddingsClient
from encoderguard.api.npy import to_npy
from encoderguard.errors import ApiError
from service.ledger import open_ledger
from tests.harness.processes import redis_server, server
from tests.harness.samples import random_images

IMAGES = random_images(3)


def test_budget_revision_and_answers_survive_a_kill(store, bundle, name):
    key, command = store.open().create(name, 4), ["serve", "--encoder", bundle, *store.options]
    with server(*command) as first, EmbeddingsClient(first.url, key) as client:
        answers, revision = client.embed(IMAGES), client.model().revision
    with server(*command) as second, EmbeddingsClient(second.url, key) as client:
        assert (client.usage().used, client.model().revision) == (3, revision)
        np.testing.assert_allclose(client.embed(IMAGES[2:]), answers[2:], atol=1e-4)
        with pytest.raises(ApiError, match="0 remaining"):
            client.embed(IMAGES[:1])


def test_without_redis_nothing_is_served_and_nothing_is_forgotten(tmp_path, bundle):
    with (
        redis_server(tmp_path) as redis,
        server("serve", "--encoder", bundle, "--redis", redis.url) as service,
    ):
        headers = {"Authorization": f"Bearer {open_ledger(tmp_path, redis.url).create('a', 9)}"}
        http = httpx.Client(base_url=service.url, headers=headers, timeout=60)

        def statuses():
            embedded = http.post("/v1/embeddings/array", content=to_npy(IMAGES))
            return [r.status_code for r in (embedded, http.get("/readyz"), http.get("/healthz"))]

        assert statuses() == [200, 200, 200]
        redis.kill()
        redis.wait()
        assert statuses() == [503, 503, 200]
        with redis_server(tmp_path, redis.port):
            assert statuses() == [200, 200, 200]
            assert http.get("/v1/usage").json()["used"] == 6
