"""Registrations that commit answers and no weights, through the commands and real servers."""

import hashlib
import math
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import httpx
import numpy as np
import pytest
from PIL import Image

from arbitrator.client import ProbeAnswers
from arbitrator.schemas import RemoteSuspect
from arbitrator.storage.registry import Registry
from arbitrator.verdicts.report import render_report
from arbitrator.verdicts.signatures import read_public_key, verify
from encoderguard import EmbeddingsClient, load_encoder, load_images
from encoderguard.api.npy import to_npy
from encoderguard.embeddings import unit_rows
from encoderguard.encoders.identifying_answers import identifying_images
from encoderguard.errors import ApiError, EncoderGuardError
from encoderguard.fingerprint.basis_fit import fit_basis
from encoderguard.fingerprint.detection.evidence import Evidence
from encoderguard.fingerprint.detection.outcomes import DetectionSettings
from encoderguard.fingerprint.detection.readings import take_readings
from encoderguard.fingerprint.detection.significance import find_mark
from encoderguard.fingerprint.mark import Mark
from encoderguard.fingerprint.sample import Sample
from encoderguard.progress import silent
from service.ledger import open_ledger
from tests.harness.adapters import adapter_for
from tests.harness.arbitration import FIXTURES, QUICK, Party, competitor_serving
from tests.harness.arbitrator_backups import restore
from tests.harness.marks import marked, sample_of
from tests.harness.processes import server
from tests.harness.service import service_in_thread
from workbench.operations.registration_file import RegistrationFile

PROBES = "sample[:600]"
NOTE = "Only answers were committed, and no weights."
STORED = FIXTURES / "registration-6"


def upload_kinds(party):
    return sorted(each.id.partition("_")[0] for each in party.client.list_uploads().data)


def reseller(embed, mark, slot):
    """A model that gives the marked answers that one account gets."""

    def answers(images):
        return marked(mark, Sample.of(images, embed(images), mark.basis.preprocessing), slot)

    return SimpleNamespace(embed=answers)


def test_a_copy_is_convicted_and_the_encoder_itself_gets_no_match(
    cli, party, arbitrator, bundle, other_bundle
):
    register = ["register", bundle, "--answers-only", "--data", PROBES, "--out", "r.json"]
    assert NOTE in cli.text(*register, "--slots", 100, *party.options)
    assert upload_kinds(party) == ["answers", "basis", "dataset"]
    encoder, mark = load_encoder(bundle), Mark.of_registration(Path("r.json"))
    assert (mark.format_version, mark.from_api) == (3, None)
    assert mark.encoder_identity == encoder.identity
    assert mark.identifying_answers == pytest.approx(encoder.embed(identifying_images()))

    ledger = open_ledger(Path("shop"))
    queries = ["--queries", "sample[2000:]", "--budget", 600, "--batch-size", 32, "--epochs", 20]
    with service_in_thread(encoder, ledger, batch_size=256, mark=mark) as service:
        key = ledger.create("thief", slot=7)
        cli.json("steal", "--url", service.url, "--key", key, *queries, "--out", "copy")
    verdict = cli.json(
        "claim", "r.json", "copy", "--state", "shop", "--out", "case", *party.options
    )
    assert verdict["verdict"] == "stolen"
    assert [each["account"] for each in verdict["traced"]] == ["thief"]
    assert (verdict["format_version"], verdict["answers_only"]) == (7, True)
    assert verdict["encoder_identity"] != encoder.identity  # The arbitrator saw no weights.
    assert NOTE in Path("case/report.html").read_text()
    Path("key.pem").write_bytes(httpx.get(f"{arbitrator.url}/v1/public-key").content)
    assert NOTE in cli.text("verify", "case", "--public-key", "key.pem")

    itself = cli.json("claim", "r.json", bundle, *party.options)
    assert itself["similarity"]["cosine"] == pytest.approx(1)
    assert "match" not in itself
    assert itself["verdict"] == "inconclusive"
    assert cli.json("claim", "r.json", other_bundle, *party.options)["verdict"] == "inconclusive"


def test_an_api_is_registered_and_a_reseller_of_its_marked_answers_is_traced(
    cli, party, competitor, monkeypatch
):
    monkeypatch.setenv("ENCODERGUARD_UPSTREAM_KEY", "secret")
    register = ["register", competitor.url, "--upstream-format", "infinity", "--data", PROBES]
    text = cli.text(*register, "--slots", 100, "--out", "r.json", *party.options)
    assert text.endswith(
        f"serve --upstream {competitor.url} --upstream-format infinity --registration r.json\n"
    )
    assert set(competitor.requests) == {"Bearer secret"}
    assert "secret" not in Path("r.json").read_text()
    assert len(competitor.images) == 600 + 3 * 3  # Square probes are asked for once.
    mark, encoder = Mark.of_registration(Path("r.json")), competitor.encoder
    assert mark.from_api
    assert mark.encoder_identity == RegistrationFile.read(Path("r.json")).encoder_identity

    claim = ["claim", "r.json", competitor.url, "--suspect-format", "infinity", *party.options]
    rival = cli.json(*claim)
    assert rival["similarity"]["cosine"] == pytest.approx(1)
    assert "match" not in rival
    assert rival["verdict"] == "inconclusive"
    selling = reseller(lambda images: unit_rows(encoder.embed(images)), mark, 41)
    monkeypatch.setattr(competitor, "encoder", selling)
    verdict = cli.json(*claim, "--max-queries", 200)
    assert verdict["verdict"] == "stolen"
    assert verdict["tests"]["fingerprint"]["probes"] == 200
    assert [each["slot"] for each in verdict["traced"]] == [41]


def test_a_registered_api_is_sold_through_the_gateway_and_its_reseller_is_named(
    cli, party, service, bundle, competitor, monkeypatch
):
    upstream = [service.url, "--upstream-key", service.ledger.create("registering owner")]
    cli.json("register", *upstream, "--data", PROBES, "--out", "r.json", *party.options)
    selling = ["--registration", "r.json", "--state", "shop"]
    assert "is for an API" in cli.refusal("serve", "--encoder", bundle, *selling, "--port", 0)
    keys = [cli.json("keys", "create", name, "--state", "shop")["key"] for name in "abc"]
    with (
        server("serve", "--upstream", *upstream, *selling) as gateway,
        EmbeddingsClient(gateway.url, keys[1]) as client,
    ):
        resold = SimpleNamespace(embed=lambda images: client.embed(np.stack(list(images))))
        monkeypatch.setattr(competitor, "encoder", resold)
        suspect = [competitor.url, "--suspect-format", "infinity", "--state", "shop"]
        verdict = cli.json("claim", "r.json", *suspect, *party.options)
    assert [each["account"] for each in verdict["traced"]] == ["b"]


@pytest.mark.parametrize("size", [(90, 60), (500, 300), (3, 2)])
def test_the_answers_are_to_the_squares_that_a_suspect_is_shown(cli, party, competitor, size):
    Path("photos").mkdir()
    colours = np.random.default_rng(0).integers(0, 256, (60, 6, 6, 3), dtype=np.uint8)
    for number, pixels in enumerate([*colours, *colours[:5]]):  # The last five are duplicates.
        Image.fromarray(pixels).resize(size, Image.Resampling.NEAREST).save(
            f"photos/{number * 37 % 65}.png"
        )
    api = [competitor.url, "--upstream-format", "infinity"]
    cli.json(
        "register", *api, "--data", "photos", "--no-fingerprint", "--out", "r.json", *party.options
    )
    answered = {image.tobytes() for image in competitor.images}
    competitor.reset()
    suspect = [competitor.url, "--suspect-format", "infinity", "--max-queries", 50]
    verdict = cli.json("claim", "r.json", *suspect, *party.options)
    assert {image.tobytes() for image in competitor.images} < answered
    assert {len(image) for image in competitor.images} == {min(224, max(4, size[1]))}
    assert verdict["similarity"]["images"] == 50
    assert verdict["similarity"]["linf"] < 1e-5


def test_an_own_split_and_an_adapter_go_with_answers(
    cli, party, bundle, other_bundle, competitor, monkeypatch
):
    encoder = load_encoder(bundle)
    (adapter := adapter_for(encoder)).write(Path("adapter.json"))
    options = ["--answers-only", "--data", PROBES, "--emma", "adapter.json", "--slots", 100]
    options += ["--members", "sample[700:740]", "--held-out", "sample[740:780]", *QUICK]
    options += ["--out", "r.json", *party.options]
    assert "adapter is for another encoder" in cli.refusal("register", other_bundle, *options)
    cli.json("register", bundle, *options)
    mark = Mark.of_registration(Path("r.json"))
    mark.require_made_for(encoder.identity, adapter.identity)

    def sold(images):
        sample = Sample.of(images, encoder.embed(images), mark.basis.preprocessing)
        features = mark.basis.features(sample.embeddings, sample.thumbnails)
        return mark.marker().mark(adapter.apply(sample.embeddings), features, 9)

    monkeypatch.setattr(competitor, "encoder", SimpleNamespace(embed=sold))
    api = [competitor.url, "--suspect-format", "infinity", *party.options]
    verdict = cli.json("claim", "r.json", *api)
    assert [each["slot"] for each in verdict["traced"]] == [9]
    assert verdict["adapter_identity"] == adapter.identity
    assert verdict["own_split"]["tests"]["density"]["members"] > 0
    assert "match" not in verdict


def test_an_owner_who_suits_the_answers_to_a_key_that_it_has_seen_gains_nothing(
    party, bundle, other_bundle
):
    """The answers are the suspect's own less the first key's mark, so the suspect carries that."""
    probes, suspect = load_images(PROBES), load_encoder(bundle)
    sample = sample_of(suspect, PROBES)
    basis = fit_basis(sample, suspect.spec.preprocessing, 0)
    terms = {"probes": probes, "fingerprint": (basis, DetectionSettings(slots=100))}
    first = party.client.register(ProbeAnswers(sample.embeddings, 28), None, 0.01, **terms)
    strength = 0.1 * math.sqrt(sample.embeddings.var(axis=0).sum())
    mark = Mark(encoder_identity="", slots=1, key=first.key, strength=strength, basis=basis)
    rigged = 2 * sample.embeddings - marked(mark, sample, 0)
    evidence = Evidence.of(basis, Sample(rigged, sample.thumbnails), sample.embeddings)
    assert find_mark(take_readings(evidence, ["direct"]).common, first.key, 600, 0.01).p < 1e-20

    second = party.client.register(ProbeAnswers(rigged, 28), None, 0.01, **terms)
    assert second.key != first.key
    for registration in (first, second):
        verdict = party.client.claim(registration, suspect, silent)
        assert (verdict.verdict, verdict.traced, verdict.match) == ("inconclusive", [], None)


@pytest.mark.parametrize("kind", ["huge", "tiny", "one outlier", "two values", "two rows"])
def test_odd_answers_give_an_ordinary_verdict(party, bundle, kind):
    probes, suspect = load_images("sample[:200]"), load_encoder(bundle)
    sample = sample_of(suspect, "sample[:200]")
    basis = fit_basis(sample, suspect.spec.preprocessing, 0)
    scaled = sample.embeddings / np.abs(sample.embeddings).max()
    answers = {
        "huge": scaled * 0.99e8,
        "tiny": scaled * 1.01e-8,
        "one outlier": np.vstack([scaled[:1] * 1e7, scaled[1:] * 1e-30]),
        "two values": np.sign(scaled - scaled.mean(axis=0)),
        "two rows": scaled[np.arange(200) % 2],
    }[kind]
    terms = {"probes": probes, "fingerprint": (basis, DetectionSettings(slots=100))}
    issued = party.client.register(ProbeAnswers(answers, 28), None, 0.01, **terms)
    verdict = party.client.claim(issued, suspect, silent)
    assert (verdict.verdict, verdict.traced, verdict.match) == ("inconclusive", [], None)
    # Under keys that marked nothing, the statistic has the unit variance that the bound needs.
    decoys = verdict.fingerprint.decoys
    edges = np.linspace(decoys.low, decoys.high, len(decoys.counts) + 1)
    assert np.average(np.square(edges[1:] + edges[:-1]) / 4, weights=decoys.counts) < 1.4


def test_bad_answers_are_refused_and_leave_nothing(party):
    good = np.random.default_rng(0).normal(size=(50, 8)).astype(np.float32)
    for content, side, cause in [
        (b"", 28, "must be a .npy"),
        (to_npy(good)[:-4], 28, "does not fit the shape"),
        (to_npy(good.astype(int)), 28, "N×d floats"),
        (to_npy(good[0]), 28, "N×d floats"),
        (to_npy(good[:0]), 28, "N×d floats"),
        (to_npy(np.ones((4001, 1))), 28, "limit is 4,000 answers"),
        (to_npy(np.ones((2, 8193))), 28, "limit is 4,000 answers"),
        (to_npy(good * np.nan), 28, "it is nan"),
        (to_npy(good.astype(float) * 1e60), 28, "largest magnitude"),
        (to_npy(good * 1e-12), 28, "largest magnitude"),
        (to_npy(np.ones((50, 8))), 28, "returns a constant"),
        (to_npy(good), 225, "side"),
    ]:
        response = party.http.post(f"/v1/answers?side={side}", content=content)
        assert response.status_code == 400, response.text
        assert cause in response.json()["error"]["message"]
    assert upload_kinds(party) == []

    # The identity depends on the values and the side, and not on how the file was saved.
    expected = hashlib.sha256(b"28:50x8:" + good.astype("<f4").tobytes()).hexdigest()
    for array in (good, np.asfortranarray(good.astype(">f8"))):
        upload = party.http.post("/v1/answers?side=28", content=to_npy(array)).json()
        assert upload["identity"] == expected


def test_answers_that_do_not_pair_with_the_probes_are_refused_and_not_counted(party):
    answers = ProbeAnswers(np.random.default_rng(0).normal(size=(50, 8)), 28)
    images = load_images("sample[:60]")
    for probes in (images, images.select([*range(49), 0])):
        with pytest.raises(ApiError, match="Give distinct probes, and one answer each"):
            party.client.register(answers, None, 0.01, probes=probes)
    body = {"encoder": party.client.upload_answers(answers), "enrolment": f"enrolment_{'0' * 24}"}
    assert "take no enrolment" in party.http.post("/v1/registrations", json=body).text
    with party.records() as records:
        assert records.count_tries().registrations == 0


def test_answers_take_room_and_are_kept_while_their_registration_lasts(party):
    answers = ProbeAnswers(np.random.default_rng(0).normal(size=(50, 8)), 28)
    issued = party.client.register(answers, None, 0.01, probes=load_images("sample[:50]"))
    sizes = {each.id: each.bytes for each in party.client.list_uploads().data}
    assert sizes[issued.encoder] == len(to_npy(answers.embeddings))
    as_suspect = {"registration": issued.id, "suspect": issued.encoder}
    assert party.http.post("/v1/claims", json=as_suspect).status_code == 404
    with pytest.raises(ApiError, match=f"Every claim on {issued.id} needs"):
        party.client.delete_upload(issued.encoder)
    party.client.delete_dataset(issued.probes)
    assert party.client.delete_upload(issued.encoder).bytes == sizes[issued.encoder]
    assert upload_kinds(party) == []


def test_an_api_that_changes_its_model_meanwhile_is_not_registered(
    cli, party, bundle, other_bundle
):
    with competitor_serving(load_encoder(bundle)) as api:
        other = load_encoder(other_bundle)
        api.fault = lambda number: setattr(api, "encoder", other) if number == 4 else None
        register = ["register", api.url, "--upstream-format", "infinity", "--data", "sample[:80]"]
        assert "no longer answers as it did" in cli.refusal(*register, "--out", "r", *party.options)
    assert upload_kinds(party) == []


def test_a_stored_verdict_on_answers_verifies_and_renders():
    content = (STORED / "verdict.json").read_bytes()
    key = read_public_key((STORED / "public-key.pem").read_bytes(), "The key")
    verdict = verify(content, key, "It")
    assert verdict.to_bytes() == content
    assert NOTE in render_report(verdict)
    assert "held the registered encoder" not in render_report(verdict)
    with pytest.raises(EncoderGuardError, match="was altered"):
        verify(content.replace(b'"answers_only": true,', b""), key, "It")


@pytest.mark.slow
def test_a_stored_backup_keeps_the_answers_and_their_key(tmp_path):
    state = tmp_path / "state"
    restore(STORED / "arbitrator-backup.zip", state)
    registration = RegistrationFile.read(STORED / "registration.json")
    with np.load(STORED / "answers.npz") as stored:
        embed = partial(_projected, stored["projection"])
    with competitor_serving(reseller(embed, registration.mark, 5)) as api:
        key = Registry(state).rotate_key("owner")
        with server(
            "arbitrator", "serve", "--state", state, "--suspect-host", api.host
        ) as restored:
            suspect = RemoteSuspect(url=api.url, format="infinity")
            verdict = Party(restored.url, key).client.claim(registration, suspect, silent)
    assert [each.slot for each in verdict.traced] == [5]
    assert (verdict.format_version, verdict.answers_only, len(verdict.restores)) == (6, True, 1)


def _projected(projection, images):
    """The model behind the stored registration's API."""
    small = [np.asarray(Image.fromarray(each).resize((8, 8)))[..., 0].ravel() for each in images]
    return unit_rows((np.array(small) - np.float32(100)) @ projection)
