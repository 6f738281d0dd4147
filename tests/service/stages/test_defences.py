"""Adapters and defences, as customers get them."""

from pathlib import Path

import numpy as np
import pytest
from scipy import stats

from encoderguard import EmbeddingsClient, load_encoder, load_images
from encoderguard.embeddings import unit_rows
from service.engines.engine import TOLERANCES, relative_distance
from service.ledger import open_ledger
from service.stages.defences.keyed_noise import keyed_noise
from tests.harness.adapters import adapter_for
from tests.harness.marks import mark_for, marked, sample_of
from tests.harness.processes import server
from tests.harness.service import as_base64, error_of

IMAGES = np.stack(list(load_images("sample[:12]")))
CLOSE = TOLERANCES["fp32"]


@pytest.fixture(scope="module")
def clean(encoder):
    return np.array(encoder.embed(IMAGES))


def embed(service, key, images=IMAGES):
    with EmbeddingsClient(service.url, key) as client:
        return client.embed(images)


def test_noise_is_the_same_for_an_account_and_image_on_any_replica_and_route(
    serving, store, name, clean
):
    first, second = (serving(store.open(), defences=["noise:0.2"]) for _ in range(2))
    with first.customer(name) as http:
        key = http.headers["Authorization"].split()[1]
        alone = http.post("/v1/embeddings", json={"input": as_base64(IMAGES[3])}).json()
    answers = embed(first, key)
    assert relative_distance(embed(second, key, IMAGES[::-1])[::-1], answers) < CLOSE
    assert relative_distance(np.array([alone["data"][0]["embedding"]]), answers[3:4]) < CLOSE
    assert first.service.model.revision == second.service.model.revision

    ours = (answers - clean) / np.linalg.norm(clean, axis=1, keepdims=True)
    theirs = embed(first, first.ledger.create(f"{name} too")) - clean
    assert np.linalg.norm(ours, axis=1).mean() == pytest.approx(0.2, rel=0.1)
    cosines = unit_rows(np.vstack([ours, theirs])) @ unit_rows(ours).T
    assert np.abs(cosines - np.eye(24, 12)).max() < 0.5


def test_keyed_noise_is_normal_and_the_same_in_every_release():
    noise = keyed_noise("secret", map(str, range(500)), 200)
    assert stats.kstest(noise.ravel(), "norm").pvalue > 0.001
    assert noise[0, :3] == pytest.approx([0.44225, -0.95022, -0.84929], abs=1e-5)


def test_defences_run_in_order_and_each_stack_has_its_own_revision(serving, clean):
    stacks = [[], ["top-k:5"], ["top-k:6"], ["noise:1", "top-k:5"], ["top-k:5", "noise:1"]]
    services = [serving(defences=stack) for stack in [*stacks, ["round:1"], ["noise:1"] * 2]]
    key = services[0].ledger.create("a")
    _, top, _, last_top, last_noise, rounded, twice = (embed(each, key) for each in services)
    assert len({each.service.model.revision for each in services}) == len(services)
    assert relative_distance(top, clean * (clean >= np.sort(clean)[:, -5:-4])) < CLOSE
    assert np.count_nonzero(last_top) == 60
    assert np.count_nonzero(last_noise) == clean.size
    assert np.allclose(rounded * 10, (rounded * 10).round(), atol=1e-4)
    assert 0.04 < np.abs(rounded - clean).max() < 0.0501
    lengths = [np.linalg.norm(each) for each in (twice - clean, clean)]
    assert lengths[0] / lengths[1] == pytest.approx(2**0.5, rel=0.1)  # Two noises, not one twice.


def test_an_exempt_account_gets_the_mark_alone_even_in_a_shared_batch(
    cli, serving, store, name, encoder, clean, background
):
    mark, adapter = mark_for(encoder, sample_of(encoder, "sample[:400]")), adapter_for(encoder)
    service = serving(store.open(), mark=mark, adapter=adapter, defences=["round:3"])
    plain = cli.json("keys", "create", name, *store.options)
    exempt = cli.json("keys", "create", f"{name}+", "--exempt", *store.options)
    marks = [marked(mark, sample_of(encoder, "sample[:12]"), a["slot"]) for a in (plain, exempt)]
    service.network.gate.clear()
    asked = []
    for count, account in enumerate((plain, plain, exempt), start=1):
        asked.append(background(embed, service, account["key"], IMAGES[:1]))
        service.wait_for_queue(count)
    service.network.gate.set()
    adapted = (adapter.apply(clean) + marks[0] - clean).round(3)
    assert (
        relative_distance(asked[1].result(), adapted[:1])
        < 1e-3
        < relative_distance(adapted, marks[0])
    )
    assert relative_distance(asked[2].result(), marks[1][:1]) < CLOSE

    cli.text("keys", "exempt", name, *store.options)
    assert relative_distance(embed(service, plain["key"]), marks[0]) < CLOSE
    cli.text("keys", "exempt", name, "--off", *store.options)
    assert relative_distance(embed(service, plain["key"]), adapted) < 1e-3


def test_an_exemption_does_not_make_old_requests_free_in_their_clean_form(serving):
    service = serving(defences=["noise:1"])
    with EmbeddingsClient(service.url, service.ledger.create("a")) as client:
        for is_exempt, used in ((False, 12), (False, 12), (True, 24)):
            service.ledger.exempt("a", is_exempt)
            client.embed(IMAGES, idempotency_key="same")
            assert client.usage().used == used


def test_an_adapter_keeps_answers_of_length_one(serving, encoder):
    service = serving(adapter=adapter_for(encoder, unit_length=True))
    lengths = np.linalg.norm(embed(service, service.ledger.create("a")), axis=1)
    assert lengths == pytest.approx(1, abs=1e-5)


@pytest.mark.slow
def test_serve_applies_an_adapter_and_a_defence_from_outside_the_package(
    bundle, encoder, clean, plugins, tmp_path
):
    (adapter := adapter_for(encoder)).write(Path("adapter/adapter.json"))
    ledger, stack = open_ledger(tmp_path / "state"), ["research:clip:0.5", "research:negate"]
    keys = [ledger.create(name) for name in "ab"]
    ledger.exempt("b")
    options = ["--emma", "adapter", *(word for each in stack for word in ("--defence", each))]
    with server(
        "serve", "--encoder", bundle, "--state", "state", "--engine", "torch", *options
    ) as s:
        assert relative_distance(embed(s, keys[0]), -adapter.apply(clean).clip(max=0.5)) < CLOSE
        assert relative_distance(embed(s, keys[1]), clean) < CLOSE


def test_a_failing_defence_is_named_in_the_log_and_costs_nothing(serving, plugins, caplog):
    with serving(defences=["research:fail_on_black"]).customer("a") as http:
        answers = [
            http.post("/v1/embeddings", json={"input": as_base64(IMAGES[0] * n)}) for n in (0, 1)
        ]
        assert error_of(answers[0], 500)["code"] == "defence_failed"
        assert answers[1].status_code == 200
        assert http.get("/v1/usage").json()["used"] == 1
    assert "The defence research:fail_on_black failed" in caplog.text


def test_serve_refuses_a_mistaken_defence_or_adapter_at_the_start(
    cli, bundle, other_bundle, plugins
):
    serve = ["serve", "--encoder", bundle, "--port", 0]
    for text, cause in {
        "blur": "Unknown defence 'blur'",
        "gauss:0.1": "Unknown defence",
        "emma": "Use --emma DIR",
        "noise": "noise:SHARE takes",
        "noise:nan": "and not 'nan'",
        "noise:0,1": "and not '0,1'",
        "round:1.5": "takes a whole number",
        "top-k:129": "from 1 to 128",
        "coverage": "the file that `encoderguard coverage` writes",
        "coverage:missing.json": "There is no file",
        f"coverage:{bundle}/encoder.json": "is not a coverage file",
        "research:clip": "does not take a batch alone",
        "research:negate:2": "does not take a batch and a value",
        "research:BATCHES": "not a function",
    }.items():
        assert cause in cli.refusal(*serve, "--defence", text)
    adapter_for(load_encoder(other_bundle)).write(path := Path("other/adapter.json"))
    assert "adapter is for another encoder" in cli.refusal(*serve, "--emma", "other")
    assert "should be an EMMA adapter" in cli.refusal(*serve, "--emma", bundle)
    path.write_text(path.read_text().replace('"format_version": 1', '"format_version": 2'))
    assert "Upgrade" in cli.refusal(*serve, "--emma", "other")
