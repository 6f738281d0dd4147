"""Registering, serving and finding a fingerprint, through the commands and real servers."""

import json
import math
import random
import shutil
import stat
import tarfile
from dataclasses import dataclass
from pathlib import Path
from types import SimpleNamespace

import httpx
import numpy as np
import pytest

from arbitrator.schemas import RemoteSuspect
from arbitrator.verdicts.report import render_report
from arbitrator.verdicts.signatures import read_public_key, verify
from arbitrator.verdicts.verdict import Verdict
from encoderguard import EmbeddingsClient, load_encoder, load_images
from encoderguard.errors import ApiError
from encoderguard.fingerprint.basis import Basis
from encoderguard.fingerprint.basis_fit import fit_basis
from encoderguard.fingerprint.detection.evidence import Evidence
from encoderguard.fingerprint.detection.outcomes import DetectionSettings
from encoderguard.fingerprint.detection.readings import take_readings
from encoderguard.fingerprint.detection.significance import find_mark
from encoderguard.fingerprint.mark import Mark
from encoderguard.fingerprint.sample import Sample
from encoderguard.fingerprint.signs import common_signs
from encoderguard.progress import silent
from service.ledger import open_ledger, slots
from tests.harness.adapters import adapter_for
from tests.harness.arbitration import FIXTURES, files_holding
from tests.harness.marks import marked, sample_of
from tests.harness.processes import server
from tests.harness.samples import linear_onnx_bundle, pixels_of
from tests.harness.service import service_in_thread

PROBES = "sample[:600]"
THIEF = "<b>mallory</b> [red]"


@dataclass
class Reseller:
    """An API that passes on the marked answers that one account gets."""

    encoder: object
    mark: Mark
    slot: int

    def embed(self, images):
        sample = Sample.of(images, self.encoder.embed(images), self.mark.basis.preprocessing)
        return marked(self.mark, sample, self.slot)


@pytest.mark.slow
def test_a_thief_is_convicted_and_named(cli, party, arbitrator, bundle, other_bundle, monkeypatch):
    monkeypatch.setattr(slots.secrets, "randbelow", random.Random(0).randrange)
    finished = cli.run("register", bundle, "--data", PROBES, "--out", "r.json", *party.options)
    assert "600 of the 600 images will go to the arbitrator" in finished.err
    assert all(word in finished.out for word in ("mean cosine 0.99", "recall@10 0.9", "points)"))
    mark = Mark.of_registration(Path("r.json"))
    assert stat.S_IMODE(Path("r.json").stat().st_mode) == 0o600
    assert not files_holding(mark.key, arbitrator.state)

    ledger = open_ledger(Path("shop"))
    for name in "ab":
        ledger.create(name)
    shutil.copytree("shop", "restored")
    for name in (THIEF, "c"):
        ledger.create(name)
    serving = ["--encoder", bundle, "--registration", "r.json", "--engine", "torch"]
    with server("serve", *serving, "--state", "shop") as service:
        queries = ["--queries", "sample[2000:]", "--budget", 600, "--batch-size", 32]
        cli.json(
            "steal", "--url", service.url, "--key", ledger.rotate(THIEF), *queries, "--out", "c"
        )
    shutil.rmtree("c/answers")

    claim = ["claim", "r.json", "c", *party.options]
    assert "no ledger in" in cli.refusal(*claim, "--state", "elsewhere")
    verdict = cli.json(*claim, "--state", "shop", "--out", "case")
    assert verdict["verdict"] == "stolen"
    assert verdict["p"] < 1e-6
    slot, (traced,) = ledger.account(THIEF).slot, verdict["traced"]
    assert verdict["tracing"]["slots"] == 100_000
    assert (traced["slot"], traced["account"]) == (slot, THIEF)
    assert traced["warnings"] == []
    assert sum(each["used"] for each in traced["purchases"]) == 600
    assert {each["registration"] for each in traced["purchases"]} == {verdict["registration"]}
    assert {path.name for path in files_holding("mallory", Path("case"))} == {
        "annex.json",
        "report.html",
    }
    assert not files_holding("mallory", arbitrator.state)
    assert not files_holding(mark.key, Path("case"))
    assert f"account number {slot}<" in Path("case/report.html").read_text()
    text = cli.text(*claim, "--state", "shop")
    assert f"the account {THIEF} in shop" in text
    assert f"{THIEF} bought 600 images of the model default under this registration" in text
    listed = cli.json("keys", "list", "--verdict", "case", "--state", "shop")["accounts"]
    assert [account["name"] for account in listed] == [THIEF]
    Path("key.pem").write_bytes(httpx.get(f"{arbitrator.url}/v1/public-key").content)
    assert f"Traced to slot {slot}" in cli.text("verify", "case", "--public-key", "key.pem")

    # A copy of the ledger from before the thief came names nobody, whoever has bought since.
    restored = open_ledger(Path("restored"))
    with service_in_thread(load_encoder(bundle), restored, mark=mark) as service:
        client = EmbeddingsClient(service.url, restored.create("innocent"))
        client.embed(pixels_of(load_images("sample[:100]")))
    text = cli.text(*claim, "--state", "restored")
    assert f"This ledger has no slot {slot}." in text
    assert "innocent" not in text
    assert cli.json("keys", "list", "--verdict", "case", "--state", "restored")["accounts"] == []

    # A new encoder gets a new registration and key, and the old one still convicts.
    newer = cli.json("register", other_bundle, "--data", PROBES, "--out", "n.json", *party.options)
    assert "mark" not in newer
    assert Mark.of_registration(Path("n.json")).key != mark.key
    assert cli.json("claim", "n.json", "c", *party.options)["verdict"] == "inconclusive"
    again = cli.json(*claim)
    assert again["p"] == verdict["p"]
    assert again["counts"]["registrations"] == 2
    assert "account" not in again["traced"][0]
    open_ledger(Path("state")).create("elsewhere", slot=slot)  # This is the default ledger.
    assert cli.json(*claim)["traced"][0]["account"] is None
    leak = cli.json("claim", "r.json", bundle, *party.options)
    assert leak["verdict"] == "inconclusive"
    assert leak["traced"] == []
    assert leak["match"]["by"] == "identity"


@pytest.mark.slow
def test_an_api_is_traced_within_the_slots_and_convicted_beyond_them(
    cli, party, bundle, competitor, monkeypatch
):
    cli.json("register", bundle, "--data", PROBES, "--slots", 5, "--out", "r.json", *party.options)
    mark, encoder = Mark.of_registration(Path("r.json")), competitor.encoder
    api = [competitor.url, "--suspect-format", "infinity", "--max-queries", 200, *party.options]
    for slot, traced in ((4, [4]), (5, [])):
        monkeypatch.setattr(competitor, "encoder", Reseller(encoder, mark, slot))
        verdict = cli.json("claim", "r.json", *api)
        assert verdict["verdict"] == "stolen"
        assert verdict["tests"]["fingerprint"]["probes"] == 200
        assert [each["slot"] for each in verdict["traced"]] == traced


@pytest.mark.slow
def test_with_an_enrolment_the_fingerprint_and_the_combined_test_share_the_level(
    cli, party, registered, bundle, competitor, monkeypatch
):
    shutil.copy("enrolment/enrolment.json", "alone.json")  # Without its training set.
    cli.json("register", bundle, "--enrolment", "alone.json", "--out", "r.json", *party.options)
    reseller = Reseller(competitor.encoder, Mark.of_registration(Path("r.json")), 0)
    monkeypatch.setattr(competitor, "encoder", reseller)
    api = [competitor.url, "--suspect-format", "infinity", *party.options]
    verdict = cli.json("claim", "r.json", *api)
    assert verdict["log10_p"] == pytest.approx(
        verdict["tests"]["fingerprint"]["log10_p"] + math.log10(2)
    )
    assert verdict["verdict"] == "stolen"


def reading_of(basis, sample, suspect):
    rows = suspect.embed(load_images(PROBES))
    return take_readings(Evidence.of(basis, sample, rows), DetectionSettings().readings).common


def register_and_accuse(party, encoder, basis, suspect):
    issued = party.client.register(
        encoder, None, 0.01, probes=load_images(PROBES), fingerprint=(basis, DetectionSettings())
    )
    return issued.key, party.client.claim(issued, suspect, silent)


@pytest.mark.slow
def test_the_reading_never_sees_the_key(party, bundle, other_bundle):
    """A reading taken before two keys exist gives the arbitrator's statistics under both keys."""
    encoder, suspect = load_encoder(bundle), load_encoder(other_bundle)
    sample = sample_of(encoder, PROBES)
    basis = fit_basis(sample, encoder.spec.preprocessing, 0)
    forms, keys = reading_of(basis, sample, suspect), set()
    for _ in range(2):
        key, verdict = register_and_accuse(party, encoder, basis, suspect)
        signs = common_signs(key, basis.common_entries.sum())[None]
        assert {name: score.statistic for name, score in verdict.fingerprint.readings.items()} == (
            pytest.approx({name: form.evaluate(signs)[0] for name, form in forms.items()}, abs=0.01)
        )
        keys.add(key)
    assert len(keys) == 2


@pytest.mark.slow
def test_an_owner_who_suits_the_basis_and_probes_to_the_suspect_gains_nothing(
    party, bundle, other_bundle
):
    encoder, suspect = load_encoder(bundle), load_encoder(other_bundle)
    images = load_images("sample[:1200]")
    sample, answers = sample_of(encoder, "sample[:1200]"), suspect.embed(images)
    honest = fit_basis(sample, encoder.spec.preprocessing, 0)
    first = party.client.register(
        encoder, None, 0.01, probes=images, fingerprint=(honest, DetectionSettings())
    )

    # With the one key that it has seen, the owner keeps the probes that agree with it most.
    mark = Mark(encoder_identity="", slots=1, key=first.key, strength=1, basis=honest)
    agreement = np.sum(
        (marked(mark, sample, 0) - sample.embeddings) * (answers - answers.mean(0)), 1
    )
    probes = images.select(np.sort(np.argsort(-agreement)[:600]))
    chosen = Sample.of(probes, encoder.embed(probes), honest.preprocessing)

    def direct(basis):
        return take_readings(Evidence.of(basis, chosen, suspect.embed(probes)), ["direct"]).common

    # The owner also turns down every entry of the basis that disagrees.
    entries = honest.common_entries
    agrees = direct(honest)["direct"].linear * common_signs(first.key, entries.sum()) > 0
    amplitudes = honest.common_amplitudes.copy()
    amplitudes[entries] *= np.where(agrees, 1, 1e-6)
    rigged = honest.model_copy(update={"common_amplitudes": amplitudes})
    assert find_mark(direct(rigged), first.key, 600, 0.01).p < 1e-20

    second = party.client.register(
        encoder, None, 0.01, probes=probes, fingerprint=(rigged, DetectionSettings())
    )
    for registration in (first, second):
        verdict = party.client.claim(registration, suspect, silent)
        assert verdict.verdict == "inconclusive"
        assert verdict.traced == []
    assert verdict.counts.registrations == 2


def test_bad_terms_and_bases_are_refused_and_not_counted(cli, party, arbitrator, bundle):
    stored = json.loads((FIXTURES / "registration-3/registration.json").read_text())["mark"][
        "basis"
    ]
    assert "not a fingerprint's basis" in party.http.post("/v1/bases", content=b"[]").text
    request = {
        "encoder": party.client.upload_encoder(load_encoder(bundle)),
        "probes": party.client.upload_images(load_images("sample[:50]")),
    }
    basis = party.http.post("/v1/bases", json=stored).json()["id"]
    for terms, status, cause in [
        ({}, 400, "dimension 24"),
        ({"slots": 0}, 400, "slots"),
        ({"readings": ["direct", "direct"]}, 400, "twice"),
        ({"readings": ["geometry"]}, 400, "tracing needs"),
        ({"key": "00" * 32}, 400, "key"),
        ({"basis": f"basis_{'0' * 24}"}, 404, "no basis"),
    ]:
        body = request | {"fingerprint": {"basis": basis} | terms}
        response = party.http.post("/v1/registrations", json=body)
        assert response.status_code == status, response.text
        assert cause in response.text, response.text
    register = ["register", bundle, "--data", "sample[:50]", "--out", "r.json", *party.options]
    for option, value in (("--min-cosine", 1), ("--min-cosine", "nan"), ("--min-recall", -1)):
        assert "between 0 and 1" in cli.refusal(*register, option, value)
    np.save("twice.npy", np.stack([*load_images("sample[:50]")] * 2))
    registered = cli.json(*register, "--data", "twice.npy")
    assert registered["number"] == 1
    assert registered["cost"]["images"] == 50


def test_a_basis_of_version_1_keeps_the_versions_that_earlier_releases_read(
    party, bundle, competitor
):
    with tarfile.open(FIXTURES / "deployment-1.tar.xz") as archive:
        stored = json.load(archive.extractfile("registration.json"))["mark"]["basis"]
    encoder, probes = load_encoder(bundle), load_images("sample[:60]")
    terms = {"probes": probes, "fingerprint": (Basis(**stored), DetectionSettings(slots=5))}
    plain = party.client.register(encoder, None, 0.01, **terms)
    adapted = party.client.register(encoder, None, 0.01, adapter=adapter_for(encoder), **terms)
    assert (plain.format_version, adapted.format_version) == (3, 4)
    for form, version in (("infinity", 3), ("cohere", 6)):
        api = RemoteSuspect(url=competitor.url, format=form, model="clip")
        verdict = party.client.claim(plain, api, silent)
        assert verdict.format_version == version
        assert "kind" not in party.claim(verdict.claim)["request"]["suspect"]


def test_an_encoder_too_narrow_for_a_mark_is_registered_without_one(cli, party, tmp_path):
    narrow = linear_onnx_bundle(tmp_path / "narrow")
    finished = cli.run(
        "register", narrow, "--data", "sample[:50]", "--out", "r.json", *party.options
    )
    assert finished.status == 0
    assert "will have no fingerprint" in finished.err
    insisting = ["--data", "sample[:50]", "--slots", 9, "--out", "s.json", *party.options]
    assert "vary in 16 directions" in cli.refusal("register", narrow, *insisting)
    assert "has no fingerprint to serve" in cli.refusal(
        "serve", "--encoder", narrow, "--registration", "r.json"
    )


def test_a_stored_verdict_with_a_fingerprint_verifies_and_renders():
    folder = FIXTURES / "registration-3"
    content = (folder / "verdict.json").read_bytes()
    key = read_public_key((folder / "public-key.pem").read_bytes(), "The key")
    assert verify(content, key, "It").to_bytes() == content
    assert "account number 3<" in render_report(Verdict.parse(content, "It"))


@pytest.mark.slow
def test_a_copy_from_behind_an_adapter_is_convicted_and_so_is_an_exempt_accounts(
    cli, party, bundle, other_bundle
):
    encoder = load_encoder(bundle)
    (adapter := adapter_for(encoder)).write(Path("adapter/adapter.json"))
    register = ["--data", PROBES, "--emma", "adapter", "--out", "r.json", *party.options]
    assert "adapter is for another encoder" in cli.refusal("register", other_bundle, *register)
    assert "--emma adapter" in cli.text("register", bundle, *register).splitlines()[-1]
    mark = Mark.of_registration(Path("r.json"))
    serving = ["serve", "--encoder", bundle, "--port", 0, "--registration", "r.json"]
    assert "is for another adapter" in cli.refusal(*serving)

    ledger = open_ledger(Path("shop"))
    keys = [ledger.create(name, slot=slot) for slot, name in enumerate(("ordinary", "exempt"))]
    ledger.exempt("exempt")
    queries = ["--queries", "sample[2000:]", "--budget", 600, "--batch-size", 32, "--epochs", 20]
    with service_in_thread(encoder, ledger, batch_size=256, mark=mark, adapter=adapter) as service:
        for slot, key in enumerate(keys):
            cli.json("steal", "--url", service.url, "--key", key, *queries, "--out", f"c{slot}")
    for slot in (0, 1):
        verdict = cli.json("claim", "r.json", f"c{slot}", *party.options, "--out", f"case{slot}")
        assert verdict["verdict"] == "stolen"
        assert verdict["format_version"] == 7
        assert [each["slot"] for each in verdict["traced"]] == [slot]
        assert adapter.identity in Path(f"case{slot}/report.html").read_text()
    assert cli.json("claim", "r.json", other_bundle, *party.options)["verdict"] == "inconclusive"


@pytest.mark.slow
def test_an_api_that_is_the_encoder_behind_its_adapter_matches(
    cli, party, bundle, competitor, monkeypatch
):
    encoder = load_encoder(bundle)
    (adapter := adapter_for(encoder).scaled(10)).write(Path("adapter.json"))
    register = ["--data", PROBES, "--emma", "adapter.json", "--no-fingerprint", "--out", "r.json"]
    cli.json("register", bundle, *register, *party.options)
    leaked = SimpleNamespace(embed=lambda images: adapter.apply(encoder.embed(images)))
    monkeypatch.setattr(competitor, "encoder", leaked)
    api = [competitor.url, "--suspect-format", "infinity", "--max-queries", 400, *party.options]
    assert cli.json("claim", "r.json", *api)["match"]["finding"].endswith("behind its adapter")


def test_the_arbitrator_refuses_an_adapter_that_is_not_the_encoders(party, bundle, other_bundle):
    encoder, foreign = load_encoder(bundle), adapter_for(load_encoder(other_bundle))
    with pytest.raises(ApiError, match="adapter is for another encoder"):
        party.client.register(
            encoder, None, 0.01, probes=load_images("sample[:60]"), adapter=foreign
        )
    with pytest.raises(ApiError, match="is not an EMMA adapter"):
        party.client.request("POST", "/v1/adapters", content=b'{"format_version": 1}')
