"""/v1/classify, its defences, and accounts that are limited to one route."""

import base64
from pathlib import Path

import numpy as np
import pytest

from encoderguard import EmbeddingsClient, ImageSet, load_encoder, load_images
from encoderguard.api.npy import from_npy, to_npy
from service.ledger import open_ledger
from tests.harness.classifiers import to_the_next_class
from tests.harness.processes import server, wait_until
from tests.harness.samples import pixels_of
from tests.harness.service import as_base64, error_of, used

PIXELS = pixels_of(load_images("sample[-12:]"))


def ask(customer, pixels=PIXELS, route="classify", **options):
    response = customer.post(f"/v1/{route}/array", content=to_npy(pixels), **options)
    assert response.status_code == 200, response.text
    return from_npy(response.content, "The answer")


@pytest.fixture(scope="module")
def clean(classifier):
    return classifier.classify(ImageSet.from_array(PIXELS))


def test_classify_answers_with_probabilities_from_the_same_budget(serving, classifier, clean):
    customer = serving(classifier=classifier).customer("acme", 6)
    images = [as_base64(image) for image in PIXELS[:3]]
    answer = customer.post("/v1/classify", json={"input": images}).json()
    np.testing.assert_allclose(
        [row["probabilities"] for row in answer["data"]], clean[:3], atol=1e-4
    )
    assert (
        answer["classes"] == customer.get("/v1/models/default").json()["classes"] == [*"0123456789"]
    )
    assert [row["label"] for row in answer["data"]] == [*map(str, clean[:3].argmax(axis=1))]
    body = {"input": images[0], "encoding_format": "base64", "dimensions": 10}
    encoded = customer.post("/v1/classify", json=body).json()["data"][0]["probabilities"]
    np.testing.assert_allclose(np.frombuffer(base64.b64decode(encoded), "<f4"), clean[0], atol=1e-4)
    ask(customer, PIXELS[:2], "embeddings")
    assert error_of(customer.post("/v1/classify", json=body), 429)["code"] == "insufficient_quota"


def test_classify_has_the_embedding_routes_errors_and_they_cost_nothing(serving, classifier):
    customer = serving(classifier=classifier, max_images=2).customer("acme")
    image = as_base64(PIXELS[0])
    for body in (
        {},
        {"input": []},
        {"input": [image, "dGV4dA=="]},
        {"input": [image] * 3},
        {"input": image, "model": "other"},
    ):
        ours, theirs = (customer.post(f"/v1/{r}", json=body) for r in ("classify", "embeddings"))
        assert 400 <= ours.status_code == theirs.status_code < 500
        assert ours.json() == theirs.json()
    assert used(customer) == 0


def test_without_a_classifier_there_is_no_classify_route(serving):
    customer = serving().customer("acme")
    assert error_of(customer.post("/v1/classify", json={}), 404)["code"] == "not_found"
    assert "classes" not in customer.get("/v1/models/default").json()


def test_an_account_is_limited_to_either_route(cli, serving, store, name, classifier):
    key = cli.text("keys", "create", name, "--route", "classify", *store.options).strip()
    customer = serving(store.open(), classifier=classifier).customer(f"not {name}")
    customer.headers["Authorization"] = f"Bearer {key}"

    def statuses():
        bodies = {
            "": {"json": {"input": as_base64(PIXELS[0])}},
            "/array": {"content": to_npy(PIXELS[:1])},
        }
        return [
            customer.post(f"/v1/{route}{form}", **body).status_code
            for route in ("embeddings", "classify")
            for form, body in bodies.items()
        ]

    assert statuses() == [403, 403, 200, 200]
    limited = cli.json("keys", "route", name, "embeddings", *store.options)
    assert limited["route"] == "embeddings"
    assert limited["used"] == 2
    assert statuses() == [200, 200, 403, 403]
    cli.text("keys", "route", name, "any", *store.options)
    assert statuses() == [200] * 4


def test_a_receipt_buys_no_answer_on_the_other_route(serving, classifier):
    customer = serving(classifier=classifier).customer("acme")
    for route in ("classify", "classify", "embeddings"):
        ask(customer, PIXELS[:1], route, headers={"Idempotency-Key": "k"})
    assert used(customer) == 2


def test_both_routes_share_a_batch_and_keep_their_own_stages(
    serving, classifier, clean, background
):
    transition = to_the_next_class(classifier, 0.3)
    running = serving(classifier=classifier, transition=transition, defences=["round:0"])
    customers = [running.customer(name) for name in "abcde"]
    running.ledger.exempt("d")
    running.network.gate.clear()
    asked = []
    for n, route in enumerate(["classify", "embeddings", "classify", "classify", "embeddings"]):
        asked.append(background(ask, customers[n], PIXELS[n : n + 1], route))
        wait_until(lambda: running.network.batches)
    running.wait_for_jobs(4)
    running.network.gate.set()
    embeddings, changed = classifier.encoder.embed(PIXELS).round(), clean @ transition.matrix
    expected = [changed[0], embeddings[1], changed[2], clean[3], embeddings[4]]
    for answer, row in zip(asked, expected, strict=True):
        np.testing.assert_allclose(answer.result()[0], row, atol=1e-4)
    assert [len(batch) for batch in running.network.batches] == [1, 4]


def test_the_baselines_follow_their_formulas(serving, classifier, clean, plugins):
    defences = [
        "top-label",
        "reverse-sigmoid:0.8,0.5",
        "random-noise:0.25",
        "on-probabilities:research:negate",
    ]
    services = [serving(classifier=classifier, defences=[defence]) for defence in defences]
    customers = [each.customer(str(n)) for n, each in enumerate(services)]
    top, reversed_, noisy, negated = map(ask, customers)
    assert np.array_equal(top, np.eye(10)[clean.argmax(axis=1)])
    expected = (clean - 0.8 * (clean**0.5 / (clean**0.5 + (1 - clean) ** 0.5) - 0.5)).clip(0, 1)
    np.testing.assert_allclose(reversed_, expected / expected.sum(axis=1, keepdims=True), atol=1e-3)
    added = (noisy - 0.75 * clean) / 0.25
    np.testing.assert_allclose(added, np.eye(10)[added.argmax(axis=1)], atol=1e-3)
    assert not (added.argmax(axis=1) == clean.argmax(axis=1)).any()
    np.testing.assert_allclose(ask(customers[2], PIXELS[::-1])[::-1], noisy, atol=1e-4)
    assert np.abs(ask(services[2].customer("other")) - noisy).max() > 0.2
    np.testing.assert_allclose(negated, -clean, atol=1e-4)
    assert len({each.service.model.revision for each in services}) == 4


def test_a_nan_is_not_hidden_by_a_defence(serving, classifier):
    def broken(pixels):
        return np.full((len(pixels), 128), np.nan, np.float32)

    customer = serving(classifier=classifier, network=broken, defences=["top-label"]).customer("a")
    response = customer.post("/v1/classify/array", content=to_npy(PIXELS[:1]))
    assert error_of(response, 500)["code"] == "encoder_failed"


@pytest.mark.slow
def test_serve_runs_a_classifier_beside_another_encoder(
    cli, other_bundle, classifier_folder, classifier, clean
):
    (transition := to_the_next_class(classifier, 0.3)).write(Path("emma/transition.json"))
    key = open_ledger(Path("state")).create("acme")
    options = ["--encoder", other_bundle, "--classifier", classifier_folder, "--emma", "emma"]
    with server("serve", *options, "--engine", "torch") as service:
        client = EmbeddingsClient(service.url, key)
        np.testing.assert_allclose(client.classify(PIXELS), clean @ transition.matrix, atol=1e-4)
        np.testing.assert_allclose(
            client.embed(PIXELS), load_encoder(other_bundle).embed(PIXELS), atol=1e-4
        )
    assert service.report["classifier_defences"] == ["emma"]


def test_serve_refuses_classifier_options_that_do_not_fit(
    cli, bundle, classifier_folder, classifier
):
    transition = to_the_next_class(classifier, 0.3)
    transition.model_copy(update={"classifier_identity": "other"}).write(Path("e/transition.json"))
    ours = ["--classifier", classifier_folder]
    for options, cause in [
        ([], "Give --encoder, --classifier"),
        (["--classifier", bundle], "has no classifier.json"),
        (["--encoder", bundle, "--emma", "e"], "Add --classifier"),
        (["--encoder", bundle, "--defence", "top-label"], "Add --classifier"),
        ([*ours, "--emma", "e"], "for another classifier"),
        ([*ours, "--defence", "top-label:3"], "takes no value"),
        ([*ours, "--defence", "random-noise"], "from 0 to 1"),
        ([*ours, "--defence", "reverse-sigmoid:1,nan"], "GAMMA"),
        ([*ours, "--defence", "on-probabilities:mine"], "MODULE:OBJECT"),
    ]:
        assert cause in cli.refusal("serve", "--port", 0, *options)
