"""Stealing from servers in other formats, and from one of a service's several models."""

import json
import shutil
from pathlib import Path

import httpx
import numpy as np
import pytest

from attacker_client.queries.answer_store import AnswerStore, RemoteSource
from encoderguard import EmbeddingsClient, EncoderGuardError, compare, load_encoder, load_images
from encoderguard.embeddings import unit_rows
from encoderguard.images.decoder import pixel_hash
from service.ledger import open_ledger
from service.offer import Offer
from tests.harness.arbitration import FIXTURES, competitor_serving
from tests.harness.processes import free_port
from tests.harness.relay import relay
from tests.harness.samples import random_images, untrained
from tests.harness.service import local, models_in_thread, service_in_thread


@pytest.fixture(scope="module")
def encoder():
    return untrained()


@pytest.fixture
def competitor(encoder):
    with competitor_serving(encoder) as competitor:
        yield competitor


def command(url, *extra, form="infinity", model="clip", budget=50):
    options = ["--url", url, "--format", form, "--model", model, "--queries", "sample[:700]"]
    return ["steal", *options, "--budget", budget, "--epochs", 0, "--out", "copy", *extra]


def sizes_of(competitor):
    return [len(body.get("input") or body["images"]) for body in competitor.bodies]


@pytest.mark.parametrize("form", ["infinity", "jina", "cohere"])
def test_each_image_is_bought_once_in_requests_that_the_server_takes(
    cli, competitor, encoder, form
):
    assert cli.json(*command(competitor.url, form=form, budget=40))["new_queries"] == 40
    assert sizes_of(competitor) == [32, 16, 16, 8]
    assert set(competitor.requests) == {None}
    assert cli.json(*command(competitor.url, "--force", form=form))["new_queries"] == 10
    images = load_images("sample[:50]")
    assert list(map(pixel_hash, competitor.images)) == images.hashes()
    remote = json.loads(Path("copy/answers/store.json").read_text())["remote"]
    stored = AnswerStore(Path("copy/answers"), RemoteSource(**remote)).answers(images.hashes())
    np.testing.assert_allclose(stored, unit_rows(encoder.embed(images)), atol=1e-6)


@pytest.mark.slow
def test_the_copy_answers_unseen_images_like_the_victim(cli, bundle):
    with competitor_serving(victim := load_encoder(bundle)) as competitor:
        cli.json(*command(competitor.url, "--epochs", 8, "--batch-size", 32, budget=600))
    assert compare(victim, load_encoder("copy"), load_images("sample[-300:]")).cosine > 0.7


def test_a_server_may_take_one_image_at_a_time(cli, competitor):
    competitor.max_images = 1
    assert cli.json(*command(competitor.url, form="cohere", budget=5))["queries"] == 5
    assert sizes_of(competitor) == [5, 2, 1, 1, 1, 1, 1]


@pytest.mark.slow
def test_a_thief_spends_exactly_its_credit_and_goes_on_after_a_top_up(cli, competitor):
    competitor.credit = 23
    first = cli.json(*command(competitor.url, "--key", "mine", form="jina"))
    assert (first["queries"], first["cut_off"]) == (23, True)
    competitor.credit = 100
    finished = cli.run(*command(competitor.url, "--key", "mine", "--force", form="jina"))
    assert "50 answers (27 new)" in finished.out
    assert "twice" not in finished.err


@pytest.mark.parametrize("form", ["infinity", "jina"])
@pytest.mark.slow
def test_our_own_service_sells_its_whole_budget_in_another_format(cli, encoder, tmp_path, form):
    ledger = open_ledger(tmp_path / "ledger")
    with service_in_thread(encoder, ledger, max_images=7) as service:
        key = ["--key", ledger.create("thief", 23)]
        result = cli.json(*command(f"{service.url}/v1", *key, form=form, model="default"))
    assert (result["queries"], result["cut_off"]) == (23, True)
    assert ledger.account("thief").used == 23


def test_accounts_share_the_queries(cli, competitor):
    cli.json(*command(competitor.url, "--key", "a", "--other-key", "b", budget=20))
    assert competitor.requests == ["Bearer a", "Bearer b"]


@pytest.mark.parametrize("lost", [None, httpx.Response(504)], ids=["dropped", "timed out"])
@pytest.mark.slow
def test_a_lost_answer_is_bought_again_only_by_a_new_run_that_warns(cli, competitor, lost):
    def lose_the_second_answer(_, forward):
        response = forward()
        return lost if len(competitor.bodies) == 3 else response

    with relay(competitor.url, lose_the_second_answer) as url:
        cli.refusal(*command(url))
        assert len(competitor.images) == 32
        finished = cli.run(*command(url))
    assert "A request for 16 images got no answer" in finished.err
    assert "50 answers (34 new)" in finished.out
    assert len(competitor.images) == 66


@pytest.mark.slow
def test_a_refused_request_is_not_taken_for_a_charged_one(cli, competitor):
    competitor.fault = lambda number: (401, {}, b"Who are you?") if number == 3 else None
    assert "answered 401: Who are you?" in cli.refusal(*command(competitor.url))
    finished = cli.run(*command(competitor.url))
    assert "50 answers (34 new)" in finished.out
    assert "twice" not in finished.err


def test_a_request_that_never_left_is_not_taken_for_a_charged_one(cli):
    url = f"http://127.0.0.1:{free_port()}"
    assert "Cannot reach" in cli.refusal(*command(url))
    assert "twice" not in cli.run(*command(url)).err


@pytest.mark.slow
def test_answers_of_another_model_are_not_mixed_in(cli, competitor):
    cli.json(*command(competitor.url, budget=10))
    for other in (
        command(competitor.url, "--force", model="siglip"),
        command(competitor.url, "--force", form="jina"),
        command(f"{competitor.url}/other", "--force"),
    ):
        assert "/embeddings --format infinity --model clip, and" in cli.refusal(*other)
    assert len(competitor.images) == 10
    competitor.model = "siglip"  # Infinity answers with its only model, whichever is asked for.
    assert "now answers with 'siglip'" in cli.refusal(*command(competitor.url, "--force"))
    shorter = json.dumps({"model": "clip", "data": [{"embedding": [1, 2]}] * 32}).encode()
    competitor.fault = lambda _: (200, {}, shorter)
    assert "'clip' of 2 dimensions" in cli.refusal(*command(competitor.url, "--force"))
    assert len(list(Path("copy/answers").glob("*.npz"))) == 1


@pytest.mark.slow
def test_mistakes_are_refused_before_anything_is_paid(cli, competitor):
    url = competitor.url
    for words, cause in [
        (command(url, "--attack", "knockoff"), "the format infinity gives only embeddings"),
        (command(url, "--attack", "maze"), "the format infinity gives only embeddings"),
        (command(url, "--drop-directions", 49), "leaves nothing"),
        (command(url, form="encoderguard"), "Give your --key"),
        (command(url, "--key", "k", form="encoderguard"), "give its --format"),
        (command(f"{url}/wrong"), "Check the address, the format and the model's name"),
        (command(f"{url}?key=k"), "no password or query"),
    ]:
        assert cause in cli.refusal(*words)
    assert "cohere" in cli.run(*command(url, form="other")).err
    competitor.max_images = 0
    assert "Too many inputs" in cli.refusal(*command(url))
    assert not competitor.images


def test_a_frozen_store_of_another_formats_answers_opens(tmp_path):
    folder = shutil.copytree(FIXTURES / "answer-store-4", tmp_path / "answers")
    source = RemoteSource(url="https://api.example.com/embeddings", format="infinity", model="clip")
    store = AnswerStore(folder, source)
    assert store.answers(["second", "first"]).tolist() == [[3, 4], [1, 2]]
    assert store.pending.hashes == ["third"]
    with pytest.raises(EncoderGuardError, match="from 'org/clip' of 2 dimensions"):
        store.save_answers(store.pending, np.ones((1, 2), np.float32), "org/siglip")


@pytest.fixture
def service(encoder, tmp_path):
    """A service of two models, whose `.paths` are those that were asked for answers."""
    offered = [(local(encoder), Offer("a")), (local(untrained(size=16)), Offer("org/b&c"))]
    with models_in_thread(offered, open_ledger(tmp_path / "ledger")) as service:
        service.key, service.paths = service.ledger.create("thief", None), []

        def note_the_path(path, forward):
            if path != "/v1/models":
                service.paths.append(path)
            return forward()

        with relay(service.url, note_the_path) as service.url:
            yield service


def test_a_client_asks_for_the_model_that_it_was_given(service):
    for model, name in [(None, "a"), ("default", "a"), ("org/b&c", "org/b&c")]:
        with EmbeddingsClient(service.url, service.key, model=model) as client:
            assert client.model().id == name
    with EmbeddingsClient(service.url, service.key) as client:
        client.embed(random_images(1))
    with (
        EmbeddingsClient(service.url, service.key, model="c") as client,
        pytest.raises(EncoderGuardError, match=r"no model 'c'.*: a, org/b&c"),
    ):
        client.embed(random_images(1))
    assert service.paths == ["/v1/embeddings/array"]


def test_a_thief_copies_one_of_a_services_models(cli, service):
    def steal(model):
        options = ["--key", service.key, "--force"]
        return command(service.url, *options, form="encoderguard", model=model, budget=10)

    cli.json(*steal("org/b&c"))
    assert service.paths == ["/v1/embeddings/array?model=org%2Fb%26c"]
    assert load_encoder("copy").spec.preprocessing.input_size == 16
    second = service.service.models[1].card.revision
    assert f"answers from revision {second}" in cli.refusal(*steal("a"))
    assert service.ledger.account("thief").used == 10
