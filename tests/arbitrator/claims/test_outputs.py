"""Claims on files of outputs and on a classifier's API, and the probes that they are for."""

import csv
import io
import json
import re
import shutil
import tempfile
import zipfile
from pathlib import Path
from types import SimpleNamespace

import httpx
import numpy as np
import pytest

from arbitrator.claims.committed_images import CommittedImages, InferenceSetup
from arbitrator.claims.fingerprint import derive_key
from arbitrator.claims.selection import probe_rows
from arbitrator.dataset_inference.outcomes import InferenceSettings
from arbitrator.dataset_inference.pool import Pool
from arbitrator.schemas import RemoteSuspect
from arbitrator.secret import Secret
from arbitrator.storage.registry import Registry
from arbitrator.verdicts.report import render_report
from arbitrator.verdicts.signatures import read_public_key, verify
from arbitrator.verdicts.verdict import Verdict
from encoderguard import EmbeddingsClient, ImageSet, load_encoder, load_images, load_marker
from encoderguard.api.npy import to_npy
from encoderguard.embeddings import unit_rows
from encoderguard.errors import ApiError, EncoderGuardError
from encoderguard.fingerprint.detection.outcomes import DetectionSettings
from encoderguard.fingerprint.detection.outputs import SuspectOutputs
from encoderguard.fingerprint.detection.suspect import read_suspect
from encoderguard.fingerprint.draft import FingerprintDraft
from encoderguard.fingerprint.mark import Mark
from encoderguard.fingerprint.settings import QualityLimits
from encoderguard.fingerprint.signs import common_signs
from encoderguard.progress import silent
from service.ledger import open_ledger
from tests.harness.arbitration import FIXTURES, Party
from tests.harness.arbitrator_backups import restore
from tests.harness.marks import marked, sample_of
from tests.harness.processes import server
from tests.harness.samples import pixels_of
from tests.harness.service import service_in_thread
from workbench.operations.probes import PROBE_NAMES
from workbench.operations.registration_file import RegistrationFile

PROBES = "sample[:600]"
STORED = FIXTURES / "registration-7"
SLOT = 7
UNCOUNTED = "private checks are not counted"


@pytest.fixture(scope="module")
def encoder(bundle):
    return load_encoder(bundle)


@pytest.fixture(scope="module")
def draft(encoder):
    return FingerprintDraft.fit(encoder, load_images(PROBES), QualityLimits(), 0, silent)


@pytest.fixture(scope="module")
def sample(encoder):
    return sample_of(encoder, PROBES)


@pytest.fixture
def register(cli, encoder, draft):
    """Register the encoder with 50 slots, and write r.json."""

    def register(party, enrolment=None, **options):
        fingerprint = draft.basis, DetectionSettings.for_basis(draft.basis, 50)
        probes = None if enrolment else load_images(PROBES)
        issued = party.client.register(
            encoder, enrolment, 0.01, probes=probes, fingerprint=fingerprint, **options
        )
        registration = RegistrationFile.of(issued, draft)
        registration.write(Path("r.json"))
        return registration

    return register


def searched(answers, searches=300):
    """Return the ten best results of a search by each of the first images, itself included."""
    rows = unit_rows(answers)
    return np.argsort(-rows[:searches] @ rows.T, axis=1)[:, :11]


def arrays_by_kind(answers, classifier):
    return {
        "embeddings": np.rint(127 * answers / np.abs(answers).max()).astype(np.int8),
        "bits": np.packbits(answers > np.median(answers, axis=0), axis=1),
        "scores": classifier.head.probabilities(answers),
        "rankings": searched(answers),
    }


@pytest.mark.parametrize("kind", ["embeddings", "bits", "scores", "rankings"])
def test_a_resellers_file_is_derived_and_an_unmarked_one_is_not(
    cli, party, register, sample, classifier, kind
):
    answers = marked(register(party).mark, sample, SLOT)
    np.save("resold.npy", arrays_by_kind(answers, classifier)[kind])
    np.save("unmarked.npy", arrays_by_kind(sample.embeddings, classifier)[kind])
    options = ["--kind", kind, *party.options]
    verdict = cli.json("claim", "r.json", "resold.npy", *options)
    assert verdict["verdict"] == "derived"
    assert verdict["p"] < 1e-6
    assert [each["slot"] for each in verdict["traced"]] == [SLOT]
    assert (verdict["unverified"], verdict["format_version"]) == (True, 7)
    assert verdict["outputs"] == {"kind": kind, "rows": 300 if kind == "rankings" else 600}
    assert "row i belongs to probe i" in " ".join(
        cli.text("claim", "r.json", "unmarked.npy", *options, "--out", "case").split()
    )
    innocent = json.loads(Path("case/verdict.json").read_text())
    assert (innocent["verdict"], innocent["traced"]) == ("inconclusive", [])
    assert innocent["counts"]["suspects"] == 2
    assert "seems_unrelated" not in innocent["outputs"]
    assert (
        "file that the claimant supplied was inconclusive" in Path("case/report.html").read_text()
    )


def test_a_file_for_other_images_is_called_unrelated_and_counts(cli, party, register, sample):
    np.save("shifted.npy", marked(register(party).mark, sample, SLOT)[1:])
    text = cli.text("claim", "r.json", "shifted.npy", *party.options, "--out", "case")
    verdict = Verdict.read(Path("case/verdict.json"))
    assert (verdict.verdict, verdict.format_version) == ("inconclusive", 7)
    assert (verdict.outputs.seems_unrelated, verdict.counts.suspects) == (True, 1)
    assert "seem unrelated to the probes" in " ".join(text.split())
    assert "seem unrelated to the probes" in Path("case/report.html").read_text()


def test_a_table_of_the_first_probes_names_the_account_and_counts_once(
    cli, party, arbitrator, register, encoder
):
    register(party)
    mark, ledger = Mark.of_registration(Path("r.json")), open_ledger(Path("shop"))
    cli.json("probes", "r.json", "--out", "probes", *party.options)
    with service_in_thread(encoder, ledger, batch_size=64, mark=mark) as service:
        client = EmbeddingsClient(service.url, ledger.create("rival", slot=SLOT))
        answers = client.embed(pixels_of(load_images("probes[:200]")))[:, :32]
    with Path("rival.csv").open("w", encoding="utf-8-sig", newline="") as file:
        rows = [[PROBE_NAMES[n], *map(float, row)] for n, row in enumerate(answers)]
        csv.writer(file).writerows([["file", *(f"e{n}" for n in range(32))], *rows[::-1]])
    claim = ["claim", "r.json", "rival.csv", *party.options, "--state", "shop"]
    text = " ".join(cli.text(*claim, "--out", "case").split())
    assert f"built on answers sold to slot {SLOT}. That says nothing of permission" in text
    assert "The evidence is unverified" in text
    assert "the account rival in shop" in text
    assert "stolen" not in text
    report = Path("case/report.html").read_text()
    assert "was found in an unverified file that the claimant supplied</h1>" in report
    assert UNCOUNTED in report
    assert "stolen" not in report

    np.save("rival.npy", answers)
    again = cli.json("claim", "r.json", "rival.npy", *party.options)
    first = json.loads(Path("case/verdict.json").read_text())
    assert (again["suspect_identity"], again["p"]) == (first["suspect_identity"], first["p"])
    assert again["counts"]["suspects"] == 1
    assert again["tests"]["fingerprint"]["probes"] == 200

    listed = cli.json("keys", "list", "--verdict", "case", "--state", "shop")["accounts"]
    assert [account["name"] for account in listed] == ["rival"]
    Path("key.pem").write_bytes(httpx.get(f"{arbitrator.url}/v1/public-key").content)
    assert cli.json("verify", "case", "--public-key", "key.pem")["unverified"]


def test_a_file_on_an_enrolment_gets_only_the_fingerprint_test(cli, party, register, encoder):
    enrolment = party.client.enrol(load_images(PROBES), InferenceSettings(views=2, references=0))
    mark = register(party, enrolment).mark
    cli.json("probes", "r.json", "--out", "probes", *party.options)
    # The probes keep the pool's own order, and so show nothing of the split.
    tested = load_images(PROBES).select(sorted(enrolment.members + enrolment.held_out))
    assert load_images("probes").hashes() == tested.hashes()
    np.save("resold.npy", marked(mark, sample_of(encoder, "probes"), SLOT))
    verdict = cli.json("claim", "r.json", "resold.npy", *party.options)
    assert verdict["verdict"] == "derived"
    assert list(verdict["tests"]) == ["fingerprint"]
    assert verdict["log10_p"] == verdict["tests"]["fingerprint"]["log10_p"]


def test_the_probes_of_a_large_pool_do_not_depend_on_its_split():
    images = ImageSet.from_array(np.zeros((5000, 2, 2), np.uint8))
    found = []
    for seed in (0, 1):
        members, held_out = np.random.default_rng(seed).permutation(5000).reshape(2, -1).tolist()
        setup = InferenceSetup(Pool.from_indices(images, members, held_out), InferenceSettings())
        found.append(probe_rows(CommittedImages(images, setup, 5, "enrolment")).tolist())
    assert found[0] == found[1] == sorted(set(found[0]))
    assert len(found[0]) == 4000


def test_probes_are_the_pixels_that_an_api_is_shown(cli, party, encoder, competitor, api):
    oblong = np.random.default_rng(0).integers(0, 256, (45, 30, 41, 3), np.uint8)
    images = ImageSet.from_array(np.concatenate([oblong[:5], oblong]))
    issued = party.client.register(encoder, None, 0.01, probes=images)
    RegistrationFile.of(issued, None).write(Path("r.json"))
    probes = ["probes", "r.json", "--out", "probes", *party.options]
    assert cli.json(*probes)["probes"] == 45
    saved = pixels_of(load_images("probes"))
    assert np.array_equal(saved, oblong[:, :, 6:36])
    party.client.claim(issued, RemoteSuspect(**api), silent)
    assert {each.tobytes() for each in competitor.images} == {each.tobytes() for each in saved}
    archive = party.http.get(f"/v1/registrations/{issued.id}/probes").content
    assert zipfile.ZipFile(io.BytesIO(archive)).namelist() == list(PROBE_NAMES[:45])

    assert "add --force" in cli.refusal(*probes)
    Path("probes", PROBE_NAMES[100]).write_bytes(b"of a larger registration")
    cli.json(*probes, "--force")
    assert sorted(path.name for path in Path("probes").iterdir()) == list(PROBE_NAMES[:45])
    Path("probes/mine.png").write_bytes(b"mine")
    assert "holds mine.png" in cli.refusal(*probes, "--force")
    Path("probes/mine.png").unlink()
    party.client.delete_dataset(issued.probes)
    assert "which your party has deleted" in cli.refusal(*probes, "--force")
    assert len(load_images("probes")) == 45


def test_another_party_cannot_get_the_probes(arbitrator, registration):
    stranger = Party.new(arbitrator, "a stranger to the probes")
    assert stranger.http.get(f"/v1/registrations/{registration.id}/probes").status_code == 404


def test_what_cannot_be_claimed_is_refused_and_not_counted(
    cli, party, register, sample, bundle, competitor, classifier_folder
):
    registration, rows = register(party), sample.embeddings
    np.save("vectors.npy", rows)
    np.save("bits.npy", np.packbits(rows > np.median(rows, axis=0), axis=1))
    np.save("long.npy", np.concatenate([rows, rows[:1]]))
    np.save("far.npy", np.concatenate([searched(rows), np.full((300, 1), 600)], axis=1))
    lines = [f"{PROBE_NAMES[n]},{rows[n, 0]},{rows[n, 1]}" for n in range(1, 100)]
    Path("gap.csv").write_text("\n".join(["file,e0,e1", *lines]))
    url = competitor.url
    for arguments, cause in [
        (["bits.npy"], "Use --kind bits"),
        (["vectors.npy", "--kind", "rankings"], "holds fractions"),
        (["long.npy"], "601 images, and the registration has 600 probes"),
        (["far.npy", "--kind", "rankings"], "601 images, and the registration has 600 probes"),
        (["gap.csv"], f"no row for {PROBE_NAMES[0]}"),
        (["missing.npy"], "There is no file"),
        (["vectors.npy", "--max-queries", 50], "for a suspect that is an API"),
        ([bundle, "--kind", "bits"], "leave out --kind"),
        ([bundle, "--kind", "scores"], "There is no classifier"),
        ([url, "--kind", "rankings"], "encoderguard probes"),
        ([url, "--kind", "scores", "--suspect-format", "jina"], "gives no class scores"),
        ([f"{url}/v1/embeddings", "--kind", "scores"], "gives no class scores"),
        ([url, "--kind", "scores", "--max-queries", 39], "at least 40"),
        ([url, "--kind", "scores"], "serves a classifier"),
    ]:
        assert cause in cli.refusal("claim", "r.json", *arguments, *party.options)
    unlisted = RemoteSuspect(url=str(party.http.base_url), kind="scores")
    with pytest.raises(ApiError, match="may not query"):
        party.client.claim(registration, unlisted, silent)

    unmarked = party.register_quickly(bundle)
    RegistrationFile.of(unmarked, None).write(Path("n.json"))
    assert "has none" in cli.refusal("claim", "n.json", "vectors.npy", *party.options)
    for suspect in (SuspectOutputs("embeddings", rows[:40]), RemoteSuspect(url=url, kind="scores")):
        with pytest.raises(ApiError, match="has none"):
            party.client.claim(unmarked, suspect, silent)
    assert party.counted_suspects() == 0


def test_the_arbitrator_checks_an_uploaded_file_itself(party, sample):
    rows = sample.embeddings
    for kind, body, cause in [
        ("embeddings", b"file,e0", "must be a .npy"),
        ("embeddings", to_npy(np.where(rows > 0, np.nan, rows)), "NaN"),
        ("embeddings", to_npy(np.tile(rows[:, :8], (7, 1))), "only 4,000 images"),
        ("embeddings", to_npy(np.tile(rows[:20], (1, 8193))[:, :8193]), "limit is 8,192"),
        ("bits", to_npy(np.random.default_rng(0).integers(256, size=(20, 1025))), "has 8,200"),
        ("bits", to_npy(rows), "neither bits nor bytes"),
        ("labels", to_npy(rows), "kind"),
    ]:
        response = party.http.post(f"/v1/outputs?kind={kind}", content=body)
        assert response.status_code == 400, response.text
        assert cause in response.text
    assert party.client.list_uploads().data == []


@pytest.mark.parametrize("scale", [1e-30, 1e30])
def test_a_file_of_extreme_numbers_is_read_as_any_other(party, register, sample, scale):
    registration = register(party)
    answers = marked(registration.mark, sample, SLOT) * np.float32(scale)
    verdict = party.client.claim(registration, SuspectOutputs("embeddings", answers), silent)
    assert [each.slot for each in verdict.traced] == [SLOT]


def test_a_classifier_bundle_is_claimed_as_a_file_of_its_scores(
    cli, party, register, classifier, classifier_folder
):
    register(party)
    options = ["--kind", "scores", *party.options]
    finished = cli.run("claim", "r.json", classifier_folder, *options, "--out", "case")
    verdict = json.loads(Path("case/verdict.json").read_text())
    assert verdict["verdict"] == "inconclusive"
    assert "row i" not in " ".join(finished.out.split())
    assert tempfile.gettempdir() not in finished.err
    np.save("scores.npy", classifier.classify(load_images(PROBES)))
    as_file = cli.json("claim", "r.json", "scores.npy", *options)
    assert verdict["unverified"]
    assert verdict["suspect_identity"] == as_file["suspect_identity"]


@pytest.mark.slow
def test_the_arbitrator_queries_a_classifier_and_resumes_after_its_budget(
    cli, register, encoder, classifier
):
    state, ledger = Path("arbitrator"), open_ledger(Path("rival"))
    with server("arbitrator", "serve", "--state", state) as process:
        owner = Party.new(SimpleNamespace(url=process.url, state=state), "owner")
        offer = {"classifier": classifier, "mark": register(owner).mark}
    with (
        service_in_thread(encoder, ledger, batch_size=32, **offer) as rival,
        server(
            "arbitrator", "serve", "--state", state, "--suspect-host", rival.url.split("/")[2]
        ) as process,
    ):
        key = ledger.create("buyer", budget=100, slot=SLOT)
        claim = ["claim", "r.json", rival.url, "--kind", "scores", "--suspect-key", key]
        claim += ["--max-queries", 500, "--url", process.url, "--key", owner.key]
        assert cli.json(*claim, "--dry-run") == {"images": 500, "queries": 500}
        assert "the same command resumes it" in cli.refusal(*claim)
        ledger.top_up("buyer", 400)
        verdict = cli.json(*claim, "--out", "case")
    assert (verdict["verdict"], verdict["format_version"]) == ("derived", 7)
    assert [each["slot"] for each in verdict["traced"]] == [SLOT]
    assert verdict["remote"]["url"] == f"{rival.url}/v1/classify"
    assert verdict["suspect_origin"] == "queried by the arbitrator"
    assert verdict["counts"]["suspects"] == 1
    assert ledger.account("buyer").used == 500
    for name in ("verdict.json", "report.html"):
        assert "unverified" not in Path("case", name).read_text()


@pytest.mark.parametrize("kind", ["embeddings", "bits", "scores", "rankings"])
def test_no_reading_or_shadow_sees_the_key(
    party, register, draft, sample, classifier, other_bundle, kind
):
    """Readings taken before two keys exist give the arbitrator's statistics under both keys."""
    backbone = load_encoder(other_bundle)
    noise = np.random.default_rng(0).standard_normal(sample.embeddings.shape, np.float32)
    answers = (sample.embeddings + 0.1 * sample.embeddings.std() * noise)[:400]
    array = arrays_by_kind(answers, classifier)[kind]
    outputs = SuspectOutputs.of(array, kind, images=600, name="It")
    names = DetectionSettings.for_basis(draft.basis).readings
    backbones = [backbone.embed(load_images(PROBES))]
    readings = read_suspect(draft.basis, sample, outputs, names, backbones=backbones).common
    assert any("shadow 1" in name for name in readings) == (kind != "scores")
    keys = set()
    for _ in range(2):
        registration = register(party, shadows=[backbone])
        verdict = party.client.claim(registration, outputs, silent)
        signs = common_signs(registration.mark.key, draft.basis.common_entries.sum())[None]
        expected = {name: each.evaluate(signs)[0] for name, each in readings.items()}
        found = {name: each.statistic for name, each in verdict.fingerprint.readings.items()}
        assert found == pytest.approx(expected, abs=0.01)
        assert verdict.shadow_identities == [backbone.identity]
        report = render_report(verdict)
        assert backbone.identity in report
        for name in found:
            assert re.search(rf'>{name.capitalize()}</th><td class="words">[A-Z]', report)
        keys.add(registration.mark.key)
    assert len(keys) == 2


def test_shadows_are_read_for_an_api_within_its_budget_and_for_a_bundle(
    party, register, other_bundle, api, competitor
):
    backbone = load_encoder(other_bundle)
    registration = register(party, shadows=[backbone])
    verdict = party.client.claim(registration, RemoteSuspect(**api, max_queries=100), silent)
    assert verdict.fingerprint.probes == len(competitor.images) == 100
    assert "residual, shadow 1" in verdict.fingerprint.readings
    verdict = party.client.claim(registration, backbone, silent)
    assert "residual, shadow 1" in verdict.fingerprint.readings
    assert (verdict.verdict, verdict.unverified) == ("inconclusive", None)


def test_a_shadow_panel_is_checked_and_kept(party, register, encoder, other_bundle):
    backbone = load_encoder(other_bundle)
    with pytest.raises(ApiError, match="same backbone"):
        register(party, shadows=[backbone, backbone])
    registration = register(party, shadows=[backbone])
    assert (registration.number, registration.format_version) == (1, 7)
    with pytest.raises(ApiError, match=f"Every claim on {registration.id} needs this encoder"):
        party.client.delete_upload(registration.shadows[0])
    body = registration.model_dump(mode="json", include={"encoder", "probes", "fingerprint"})
    for change, cause in [
        ({"shadows": registration.shadows * 5}, "at most 4"),
        ({"shadows": registration.shadows, "fingerprint": None}, "need one"),
        ({"shadows": [registration.probes]}, "no encoder"),
    ]:
        assert cause in party.http.post("/v1/registrations", json=body | change).text


def test_the_key_depends_on_the_shadow_panel(party, arbitrator, register, other_bundle):
    registration = register(party, shadows=[load_encoder(other_bundle)])
    panels = (registration.shadow_identities, ["another"], None)
    secret = Secret.load_or_create(arbitrator.state)
    with party.records() as records:
        keys = [
            derive_key(secret, records, registration.model_copy(update={"shadow_identities": each}))
            for each in panels
        ]
    assert keys[0] == registration.mark.key
    assert len(set(keys)) == 3


def test_a_stored_verdict_on_a_file_verifies_and_renders():
    content = (STORED / "verdict.json").read_bytes()
    key = read_public_key((STORED / "public-key.pem").read_bytes(), "The key")
    verdict = verify(content, key, "It")
    assert verdict.to_bytes() == content
    assert "built on answers sold to slot 5." in render_report(verdict)
    with pytest.raises(EncoderGuardError, match="was altered"):
        verify(content.replace(b'"unverified": true,', b""), key, "It")


def test_a_stored_registration_with_a_shadow_marks_as_it_did():
    with np.load(STORED / "answers.npz") as stored:
        answers = load_marker(STORED / "registration.json").mark(stored["clean"], slot=5)
        np.testing.assert_allclose(answers, stored["marked"], atol=1e-5)


@pytest.mark.slow
def test_a_stored_backup_keeps_the_file_the_shadow_and_their_key(tmp_path):
    state, old = tmp_path / "state", Verdict.read(STORED / "verdict.json")
    restore(STORED / "arbitrator-backup.zip", state)
    for folder in ("findings", "reference-scores"):
        shutil.rmtree(state / folder)  # So that the claim is worked out afresh.
    key = Registry(state).rotate_key("owner")
    with server("arbitrator", "serve", "--state", state) as restored:
        party = Party(restored.url, key)
        new = party.finished(party.submit(**party.claim(old.claim)["request"]))["result"]
    assert (new["verdict"], new["format_version"]) == ("derived", 7)
    assert [each["slot"] for each in new["traced"]] == [5]
    assert new["tests"]["fingerprint"]["readings"].keys() == old.fingerprint.readings.keys()
    assert new["counts"]["suspects"] == 1
