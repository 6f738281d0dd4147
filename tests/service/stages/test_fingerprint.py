"""Marked answers, as customers get them."""

import json
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

from encoderguard import EmbeddingsClient, load_images
from encoderguard.errors import EncoderGuardError
from encoderguard.fingerprint.mark import Mark
from service.engines.engine import TOLERANCES, relative_distance
from service.ledger import open_ledger
from tests.harness.arbitration import FIXTURES
from tests.harness.marks import mark_for, marked, sample_of
from tests.harness.service import as_base64, error_of, metric, service_in_thread

IMAGES = np.stack(list(load_images("sample[:12]")))
STORED = FIXTURES / "registration-3" / "registration.json"


@pytest.fixture(scope="module")
def mark(encoder):
    return mark_for(encoder, sample_of(encoder, "sample[:400]"), slots=2)


def embed(service, key, images=IMAGES):
    with EmbeddingsClient(service.url, key) as client:
        return client.embed(images)


def test_an_account_keeps_its_mark_in_any_batch_route_key_and_replica(encoder, mark, tmp_path):
    ledger, clean = open_ledger(tmp_path), sample_of(encoder, "sample[:12]")
    keys = [ledger.create(name, slot=slot) for slot, name in enumerate("ab")]
    expected = [marked(mark, clean, slot) for slot in (0, 1)]
    assert (
        min(relative_distance(*expected), relative_distance(expected[0], clean.embeddings)) > 0.005
    )
    with service_in_thread(encoder, ledger, mark=mark) as service, ThreadPoolExecutor(4) as threads:
        service.network.gate.clear()
        asked = [threads.submit(embed, service, keys[n % 2], IMAGES[n : n + 1]) for n in range(4)]
        service.wait_for_queue(4)
        service.network.gate.set()
        for n, answer in enumerate(asked):
            assert (
                relative_distance(answer.result(), expected[n % 2][n : n + 1]) < TOLERANCES["fp32"]
            )
        revision = service.service.model.revision
    with service_in_thread(encoder, ledger, mark=mark) as replica:
        assert (
            relative_distance(embed(replica, ledger.rotate("b")), expected[1]) < TOLERANCES["fp32"]
        )
        assert replica.service.model.revision == revision
        with replica.customer("c") as http:
            answer = http.post("/v1/embeddings", json={"input": as_base64(IMAGES[0])}).json()
    row = np.array([answer["data"][0]["embedding"]])
    assert (
        relative_distance(row, marked(mark, clean, ledger.account("c").slot)[:1])
        < TOLERANCES["fp32"]
    )


def test_the_revision_changes_with_the_mark(encoder, mark, tmp_path):
    changes = [{}, {"key": "11" * 32}, {"strength": 2 * mark.strength}]
    revisions = set()
    for each in (None, *(mark.model_copy(update=change) for change in changes)):
        with service_in_thread(encoder, open_ledger(tmp_path), mark=each) as service:
            revisions.add(service.service.model.revision)
    assert len(revisions) == 4


def test_an_account_beyond_the_slots_is_served_and_reported_once(encoder, mark, tmp_path, caplog):
    ledger = open_ledger(tmp_path)
    keys = [ledger.create(name, slot=slot) for slot, name in enumerate("abc")]
    with service_in_thread(encoder, ledger, mark=mark) as service:
        for key, count in ((keys[1], 0), (keys[2], 1), (keys[2], 1)):
            embed(service, key)
            assert metric(service.url, "untraceable_accounts") == count
    assert caplog.text.count("Slot 2 is beyond the registration's 2") == 1


def test_an_account_beyond_the_slots_gets_a_free_one_with_its_first_purchase(
    encoder, mark, store, name
):
    ledger, clean = store.open(), sample_of(encoder, "sample[:12]")
    ledger.create(f"{name} idle", slot=7)
    key = ledger.create(name, slot=8)
    for _ in range(2):
        with service_in_thread(encoder, ledger, mark=mark) as service:
            with ThreadPoolExecutor(4) as threads:
                answers = list(threads.map(embed, [service] * 4, [key] * 4))
            (slot,) = ledger.account(name).other_slots
            for each in answers:
                assert relative_distance(each, marked(mark, clean, slot)) < TOLERANCES["fp32"]
    assert slot in (0, 1)
    assert ledger.authenticate(ledger.create(f"{name} new")).slot == 1 - slot


def test_an_encoders_nan_is_still_reported_and_free(encoder, mark, tmp_path):
    def network(pixels):
        return np.full((len(pixels), 128), np.inf, np.float32)

    with (
        service_in_thread(encoder, open_ledger(tmp_path), network=network, mark=mark) as service,
        service.customer("a") as http,
    ):
        response = http.post("/v1/embeddings", json={"input": as_base64(IMAGES[0])})
        assert "NaN for image 0" in error_of(response, 500)["message"]
        assert http.get("/v1/usage").json()["used"] == 0


def test_a_registration_serves_only_the_encoder_and_adapter_that_it_names(cli, bundle, mark):
    serve = ["serve", "--encoder", bundle, "--port", 0, "--registration"]
    fields = json.loads(STORED.read_text())
    adapted = mark.model_copy(update={"adapter_identity": "ad" * 32})
    Path("adapted.json").write_text(json.dumps(fields | {"mark": adapted.model_dump(mode="json")}))
    Path("cut.json").write_bytes(STORED.read_bytes()[:5000])
    for path, cause in [
        (STORED, "is for another encoder"),
        ("adapted.json", "is for another adapter (adadadadadad, and this is none)"),
        ("cut.json", "is not a registration"),
        (bundle / "encoder.json", "the file that `register` wrote"),
        ("missing.json", "There is no file"),
        (FIXTURES / "arbitrator-0001/registration.json", "has no fingerprint to serve"),
    ]:
        assert cause in cli.refusal(*serve, path)
    with pytest.raises(EncoderGuardError, match=r"another adapter \(none, and this is adad"):
        mark.require_made_for(mark.encoder_identity, "ad" * 32)


@pytest.mark.parametrize(("mode", "warns"), [(0o600, False), (0o644, True)])
def test_a_registration_that_anyone_can_read_is_warned_of(tmp_path, caplog, mode, warns):
    (path := tmp_path / "r.json").write_bytes(STORED.read_bytes())
    path.chmod(mode)
    Mark.of_registration(path)
    assert ("chmod 600" in caplog.text) == warns


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_registration_opens_however_it_was_saved(tmp_path, encoding):
    (tmp_path / "r.json").write_text(STORED.read_text(), encoding, newline="\r\n")
    saved, stored = (Mark.of_registration(path) for path in (tmp_path / "r.json", STORED))
    assert saved.to_bytes() == stored.to_bytes()
