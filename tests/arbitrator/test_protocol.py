"""Enrolling, registering and claiming at a running arbitrator, by its API and the commands."""

import io
import json
import shutil
import zipfile
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import httpx
import numpy as np
import pytest

from arbitrator.storage.registry import Registry
from encoderguard import load_encoder, load_images
from tests.harness.arbitration import QUICK, Party
from tests.harness.processes import free_port, wait_until
from tests.harness.samples import (
    altered_bundle,
    encode,
    linear_onnx_bundle,
    redescribed,
    write_files,
)


def test_each_enrolment_returns_its_own_random_half(cli, party):
    pool, halves = load_images("sample[:80]").hashes(), []
    for out in ("first", "second"):
        result = cli.json("enrol", "sample[:80]", "--out", out, *QUICK, *party.options)
        record = json.loads(Path(out, "enrolment.json").read_text())
        assert sorted(record["training"] + record["held_out"]) == list(range(80))
        halves.append(load_images(result["training_set"]).hashes())
        assert halves[-1] == [pool[index] for index in record["training"]]
    assert len(halves[0]) == len(halves[1]) == 40
    assert halves[0] != halves[1]


def test_a_claim_gives_the_same_full_verdict_twice(
    cli, party, arbitrator, registered, other_bundle
):
    command = ["claim", "registration.json", other_bundle, *party.options]
    verdict = cli.json(*command, "--out", "verdict")
    assert verdict == json.loads(Path("verdict/verdict.json").read_text())
    assert verdict["verdict"] == "inconclusive"
    assert verdict["level"] == 0.01
    tests = verdict["tests"]
    assert [*tests] == ["fingerprint", "density", "density-calibrated", "consistency", "combined"]
    assert verdict["p"] == pytest.approx(
        min(1, 2 * tests["fingerprint"]["p"], 2 * tests["combined"]["p"])
    )
    assert verdict["suspect_identity"] == load_encoder(other_bundle).identity
    assert verdict["encoder_identity"] == registered["encoder_identity"]
    assert verdict["enrolled_at"] < verdict["registered_at"] < verdict["decided_at"]
    assert 0 < verdict["similarity"]["cka"] < 1

    assert "--force" in cli.refusal(*command, "--out", "verdict")
    shutil.rmtree(arbitrator.state / "findings")  # So that it is all computed again.
    assert "Verdict: inconclusive" in cli.text(*command)
    (again,) = Path().glob("claim_*/verdict.json")
    assert json.loads(again.read_text())["tests"] == verdict["tests"]


def numbers(value):
    if isinstance(value, dict):
        return [number for child in value.values() for number in numbers(child)]
    return [value] if isinstance(value, float) else []


@pytest.mark.slow
def test_compare_and_infer_agree_locally_and_at_the_arbitrator(cli, party, bundle, other_bundle):
    sets = ["--members", "sample[:60]", "--held-out", "sample[1000:1060]", "--seed", 3]
    for command in (
        ["compare", bundle, other_bundle, "--data", "sample[:100]"],
        ["infer", bundle, *sets, *QUICK],
        ["infer", bundle, *sets, "--reference", other_bundle],
    ):
        local, remote = numbers(cli.json(*command)), numbers(cli.json(*command, *party.options))
        assert len(local) >= 10
        assert remote == pytest.approx(local, rel=1e-4)


def test_a_job_that_cannot_finish_fails_with_the_cause(cli, party, bundle):
    sets = ["--members", "sample[:60]", "--held-out", "sample[57:120]"]
    for where in ([], party.options):
        assert "overlap: 3 image(s)" in cli.refusal("infer", bundle, *sets, *where)


def test_a_suspect_that_breaks_on_real_images_gets_no_verdict(
    cli, party, registered, bundle, tmp_path
):
    # Fashion-MNIST is grey, so only the arbitrator's coloured trial image moves this one.
    def see_only_colour(tensors):
        tensors["backbone.0.weight"].zero_()[:, :2, 1, 1] = tensors["backbone.0.weight"].new(
            [1, -1]
        )

    altered_bundle(bundle, tmp_path / "blind", see_only_colour)
    request = {"registration": registered["id"]}
    request["suspect"] = party.upload("/v1/encoders", "blind").json()["id"]
    accepted = party.http.post("/v1/claims", json=request)
    assert accepted.status_code == 202
    poll = partial(party.http.get, f"/v1/claims/{accepted.json()['id']}")
    wait_until(lambda: poll().json()["status"] in ("done", "failed"))
    job = poll().json()
    assert job["status"] == "failed"
    assert job["result"] is None
    assert "constant" in job["error"]
    assert party.counted_suspects() == 1


def test_a_broken_encoder_is_refused_on_upload(cli, party, broken_bundle):
    folder, cause = broken_bundle
    response = party.upload("/v1/encoders", folder)
    assert response.status_code == 400
    assert cause in response.json()["error"]["message"]


def test_bad_uploads_are_explained_and_not_kept(cli, party, arbitrator, tmp_path):
    before = set((arbitrator.state / "uploads").iterdir())
    write_files(tmp_path / "pool", {"a.png": encode(np.zeros((2, 2), np.uint8)), "b.png": b"?"})
    empty = io.BytesIO()
    zipfile.ZipFile(empty, "w").close()
    for response, cause in [
        (party.upload("/v1/datasets", "pool"), "b.png in the uploaded dataset is corrupt"),
        (party.upload("/v1/encoders", "pool"), "has no encoder.json"),
        (party.http.post("/v1/datasets", content=b"text"), "must be a zip of images"),
        (party.http.post("/v1/datasets", content=empty.getvalue()), "holds no images"),
        (party.http.post("/v1/encoders"), "must be a zip of a bundle"),
    ]:
        assert response.status_code == 400
        assert cause in response.json()["error"]["message"]
        assert str(arbitrator.state) not in response.text
    wait_until(lambda: set((arbitrator.state / "uploads").iterdir()) == before)


@pytest.mark.slow
def test_a_party_reaches_only_its_own_entries(cli, party, arbitrator, registered, bundle):
    stranger = Party.new(arbitrator, "stranger")
    claim = cli.json("claim", "registration.json", bundle, *party.options)["claim"]
    training_set = f"/v1/enrolments/{registered['enrolment']}/training-set"
    for route in (f"/v1/claims/{claim}", f"/v1/claims/{claim}/report", training_set):
        assert party.http.get(route).status_code == 200
        assert stranger.http.get(route).status_code == 404
        assert httpx.get(arbitrator.url + route).status_code == 401
    assert "no registration" in cli.refusal("claim", "registration.json", bundle, *stranger.options)
    assert "no dataset" in cli.refusal("delete-pool", "enrolment", *stranger.options)
    assert stranger.http.get("/v1/datasets").json() == {"data": []}
    theirs, pool = registered["encoder"], party.http.get("/v1/datasets").json()["data"][0]["id"]
    own = stranger.client.upload_encoder(load_encoder(bundle))
    own_pool = stranger.client.upload_images(load_images("sample[:50]"))
    for route, request in [
        ("enrolments", {"dataset": pool}),
        ("registrations", {"encoder": theirs, "probes": own_pool}),
        ("registrations", {"encoder": own, "probes": pool}),
        ("registrations", {"encoder": own, "enrolment": registered["enrolment"]}),
        ("registrations", {"encoder": own, "members": own_pool, "held_out": pool}),
        ("comparisons", {"first": own, "second": theirs, "dataset": own_pool}),
        ("comparisons", {"first": own, "second": own, "dataset": pool}),
        ("inferences", {"suspect": own, "members": pool, "held_out": own_pool}),
    ]:
        assert stranger.http.post(f"/v1/{route}", json=request).status_code == 404


def test_the_level_is_capped_and_a_claim_can_set_nothing(party, registered):
    entries = {key: registered[key] for key in ("encoder", "enrolment")}
    claim = {"registration": registered["id"], "suspect": registered["encoder"]}
    for route, request in (("/v1/registrations", entries), ("/v1/claims", claim)):
        refusal = party.http.post(route, json=request | {"level": 0.06})
        assert refusal.status_code == 400
        assert refusal.json()["error"]["param"] == "level"


def test_mistakes_at_the_command_line_are_explained(cli, party, arbitrator, bundle):
    enrol = ["enrol", "sample[:80]", "--out", "enrolment"]
    nowhere = f"http://127.0.0.1:{free_port()}"
    assert "key is wrong" in cli.refusal(*enrol, "--url", arbitrator.url, "--key", "wrong")
    assert "Cannot reach" in cli.refusal(*enrol, "--url", nowhere, "--key", party.key)
    assert "at least 40 distinct images, and these are 9, counting near" in cli.refusal(
        "enrol", "sample[:9]", "--out", "e", *party.options
    )
    not_one = bundle / "encoder.json"
    assert "is not a registration" in cli.refusal("claim", not_one, bundle, *party.options)
    second = ["arbitrator", "serve", "--port", 0, "--state", arbitrator.state]
    assert "Another arbitrator is using" in cli.refusal(*second)


def test_a_partys_key_can_be_replaced(cli, arbitrator):
    registry, state = Registry(arbitrator.state), ["--state", arbitrator.state]
    old = cli.text("arbitrator", "keys", "create", "acme", *state).strip()
    assert "exists" in cli.refusal("arbitrator", "keys", "create", "acme", *state)
    new = cli.text("arbitrator", "keys", "rotate", "acme", *state).strip()
    assert registry.authenticate(old) is None
    assert registry.authenticate(new) == "acme"


@pytest.mark.slow
def test_a_deleted_pool_is_gone_and_still_counted(cli, party, arbitrator, registered, bundle):
    verdict = cli.json("claim", "registration.json", bundle, *party.options)
    (pool,) = party.http.get("/v1/datasets").json()["data"]

    def files():
        return [
            p
            for name in (pool["id"], registered["enrolment"], f"{registered['id']}.")
            for p in arbitrator.state.rglob(f"{name}*")
        ]

    assert len(files()) == 4
    for _ in range(2):
        assert cli.json("delete-pool", "enrolment", *party.options)["deleted_at"]
    assert not files()
    assert "has deleted" in cli.refusal("claim", "registration.json", bundle, *party.options)
    assert (
        party.http.get(f"/v1/enrolments/{registered['enrolment']}/training-set").status_code == 410
    )
    assert party.http.post("/v1/enrolments", json={"dataset": pool["id"]}).status_code == 410
    assert party.claim(verdict["claim"])["result"] == verdict
    cli.json("enrol", "sample[:80]", "--out", "again", *QUICK, *party.options)
    assert json.loads(Path("again/enrolment.json").read_text())["number"] == 2


@pytest.mark.slow
def test_the_operator_caps_each_count(cli, party, registered, tmp_path):
    (pool,) = party.http.get("/v1/datasets").json()["data"]
    for route, request in (
        ("enrolments", {"dataset": pool["id"], "settings": {"views": 2, "references": 0}}),
        ("registrations", {key: registered[key] for key in ("encoder", "enrolment")}),
    ):
        with ThreadPoolExecutor() as threads:
            sent = [threads.submit(party.http.post, f"/v1/{route}", json=request) for _ in range(4)]
        assert sorted(each.result().status_code for each in sent) == [201, 201, 403, 403]
    command = [
        "claim",
        "registration.json",
        linear_onnx_bundle(tmp_path / "suspect"),
        *party.options,
    ]
    for number in range(1, 5):
        redescribed(tmp_path / "suspect", architecture=str(number))
        verdict = cli.json(*command)
        assert verdict["counts"] == {"enrolments": 3, "registrations": 3, "suspects": number}
        assert verdict["p_all_tries"] == pytest.approx(min(1, verdict["p"] * 3 * number))
    assert cli.json(*command)["counts"]["suspects"] == 4
    redescribed(tmp_path / "suspect", architecture="5")
    assert "--max-suspects" in cli.refusal(*command)


@pytest.mark.slow
def test_without_an_enrolment_or_a_fingerprint_only_a_match_can_be_found(cli, party, bundle):
    register = ["register", bundle, "--out", "registration.json", *party.options]
    for options, cause in [
        ([], "either --enrolment or"),
        (["--members", "sample[:50]"], "both --members and --held-out"),
        (["--members", "sample[:50]", "--held-out", "sample[40:90]"], "overlap"),
        (["--data", "sample[:9]"], "at least 40 distinct images, and these are 9, counting exact"),
        (["--data", "sample[:90]", "--views", 2], "are for --members"),
    ]:
        assert cause in cli.refusal(*register, *options)
    finished = cli.run(*register, "--data", "sample[:300]", "--no-fingerprint")
    assert "300 of the 300 images will go to the arbitrator" in finished.err
    assert "cannot convict leaked weights or a copy" in finished.out
    cli.json("launder", bundle, "--shuffle", "--scale", 5, "--out", "leak")
    text = cli.text("claim", "registration.json", "leak", *party.options)
    assert "Verdict: inconclusive (no enrolment to test, and no fingerprint)" in text
    assert "the suspect matches the encoder registered on" in text
