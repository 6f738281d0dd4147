"""An owner who upgrades finds everything as it was. See fixtures/README.md."""

import json
import tarfile
from pathlib import Path

import httpx
import numpy as np
import pytest

from encoderguard import EmbeddingsClient, load_encoder, load_images
from encoderguard.classifiers.head import Head
from tests.harness.arbitration import FIXTURES, Party
from tests.harness.processes import server
from tests.harness.samples import pixels_of


@pytest.fixture(autouse=True)
def unpacked(cli):
    with tarfile.open(FIXTURES / "deployment-1.tar.xz") as archive:
        for member in archive:
            if member.isfile():
                Path(member.name).parent.mkdir(parents=True, exist_ok=True)
                Path(member.name).write_bytes(archive.extractfile(member).read())


def stored(name):
    return json.loads(Path(name).read_text())


def assert_gives(embeddings, name):
    with np.load("answers.npz") as answers:
        np.testing.assert_allclose(embeddings, answers[name], atol=1e-4)


def test_the_bundle_keeps_its_identity_and_its_embeddings():
    encoder = load_encoder("encoder")
    assert encoder.identity == stored("registration.json")["encoder_identity"]
    assert_gives(encoder.embed(load_images("sample[:4]")), "clean")


@pytest.mark.slow
def test_a_customer_keeps_its_key_its_budget_and_its_answers(cli):
    serving = ["--encoder", "encoder", "--registration", "registration.json", "--state", "service"]
    with (
        server("serve", *serving, "--engine", "torch", "--defence", "noise:0.01") as service,
        EmbeddingsClient(service.url, stored("keys.json")["acme"]) as client,
    ):
        assert_gives(client.embed(pixels_of(load_images("sample[:4]"))), "sold")
    accounts = cli.json("keys", "list", "--state", "service")["accounts"]
    assert [[each[field] for field in ("name", "slot", "budget", "used")] for each in accounts] == [
        ["gone", 0, None, 0],
        ["acme", 1, 1000, 8],
    ]


@pytest.mark.slow
def test_a_classifier_keeps_its_unmarked_answers_and_its_revision():
    """The expected values are those that the release gave."""
    weight = np.arange(128 * 3).reshape(128, 3) % 7 / 8
    identity = stored("registration.json")["encoder_identity"]
    head = Head(encoder_identity=identity, classes=tuple("abc"), weight=weight, bias=np.zeros(3))
    head.write(Path("encoder/classifier.json"))
    serving = ["--classifier", "encoder", "--registration", "registration.json"]
    with (
        server("serve", *serving, "--state", "service", "--engine", "torch") as service,
        EmbeddingsClient(service.url, stored("keys.json")["acme"]) as client,
    ):
        answers = client.classify(pixels_of(load_images("sample[:2]")))
    released = [[0.3203197, 0.1851745, 0.4945057], [0.1631355, 0.2786313, 0.5582332]]
    np.testing.assert_allclose(answers, released, atol=1e-5)
    assert service.report["revision"] == "089bfd3a5d70f36b"
    assert service.report["marked_routes"] == ["embeddings"]


def test_the_verdict_verifies(cli):
    checked = cli.json("verify", "case/verdict.json", "--public-key", "arbitrator.pem")
    assert checked["valid"] is True
    assert checked["claim"] == stored("case/verdict.json")["claim"]


@pytest.mark.slow
def test_the_arbitrator_has_its_old_claim_and_judges_a_new_one_alike(cli):
    old = stored("case/verdict.json")
    for findings in Path("arbitrator/findings").glob("*/*.json"):
        findings.rename(findings.name)  # So that the new claim is worked out afresh.
    with server("arbitrator", "serve", "--state", "arbitrator") as arbitrator:
        owner = Party(arbitrator.url, stored("keys.json")["owner"])
        assert (
            httpx.get(f"{arbitrator.url}/v1/public-key").text == Path("arbitrator.pem").read_text()
        )
        assert owner.claim(old["claim"])["result"] == old
        assert old["claim"] in owner.http.get(f"/v1/claims/{old['claim']}/report").text
        new = cli.json("claim", "registration.json", "encoder", *owner.options, "--out", "again")
    assert new["verdict"] == old["verdict"]
    assert new["match"] is not None
    assert new["tests"].keys() == old["tests"].keys() == {"density", "consistency", "fingerprint"}
    assert new["tests"]["consistency"]["p"] == pytest.approx(
        old["tests"]["consistency"]["p"], rel=0.05
    )
