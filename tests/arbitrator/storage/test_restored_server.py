"""A real arbitrator is backed up in the middle of its claims, killed, restored and run again."""

import json
from contextlib import nullcontext
from functools import partial

import pytest

from arbitrator import schemas
from arbitrator.dataset_inference.outcomes import InferenceSettings
from arbitrator.storage.registry import Registry, new_id
from arbitrator.verdicts.signatures import read_public_key, verify
from encoderguard import load_encoder, load_images
from encoderguard.errors import EncoderGuardError
from encoderguard.fingerprint.basis_fit import fit_basis
from encoderguard.fingerprint.detection.outcomes import DetectionSettings
from encoderguard.progress import silent
from tests.harness.arbitration import Party
from tests.harness.arbitrator_backups import back_up, restore
from tests.harness.marks import sample_of
from tests.harness.processes import postgresql_server, server, wait_until


@pytest.mark.slow
@pytest.mark.parametrize("store", [nullcontext, postgresql_server], ids=["sqlite", "postgresql"])
def test_claims_go_on_after_a_restore_and_no_split_or_key_is_dealt_again(
    tmp_path, competitor, bundle, store
):
    state, file, encoder = tmp_path / "state", tmp_path / "backup.zip", load_encoder(bundle)
    basis = fit_basis(sample_of(encoder, "sample[:600]"), encoder.spec.preprocessing, 0)
    pool, settings = load_images("sample[:40]"), InferenceSettings(views=2, references=0)
    api = {"url": competitor.url, "format": "infinity"}

    def register(party, enrolment):
        fingerprint = basis, DetectionSettings(slots=10)
        return party.client.register(encoder, enrolment, 0.01, fingerprint=fingerprint)

    with store() as database:
        key = Registry(state, database).create_party("owner")
        options = ["--state", state, "--suspect-host", competitor.host]
        options += ["--database", database] if database else []
        serve = partial(server, "arbitrator", "serve", *options)
        with serve() as first:
            party = Party(first.url, key)
            public_key = read_public_key(party.http.get("/v1/public-key").content, "The key")
            enrolment = party.client.enrol(pool, settings)
            kept = register(party, enrolment)
            competitor.gate.clear()
            remote = party.submit(kept.id, api, suspect_key="sk-theirs")
            wait_until(lambda: competitor.requests)
            request = schemas.ClaimRequest(registration=kept.id, suspect=kept.encoder)
            waiting = schemas.Claim(id=new_id(schemas.Claim), request=request)
            Registry(state, database).add("owner", waiting)  # Only the next start queues it.
            back_up(state, file, database)
            with pytest.raises(EncoderGuardError, match="'arbitrator' is running"):
                restore(file, state, database, force=True)
        competitor.gate.set()
        with serve() as second:  # DBOS sees both claims finish, and would never run them again.
            party = Party(second.url, key)
            before = party.finished(waiting.id)["result"]
            lost_split, lost_key = party.client.enrol(pool, settings), register(party, enrolment)

        restore(file, state, database, force=True)
        with serve() as third:
            party = Party(third.url, key)
            after = party.finished(waiting.id)["result"]
            assert "Submit it again" in party.claim(remote)["error"]
            resumed = party.finished(party.submit(kept.id, api, suspect_key="sk-theirs"))
            new_split, new_key = party.client.enrol(pool, settings), register(party, enrolment)
            later = party.client.claim(new_key, encoder, silent)

    assert "restores" not in before
    assert before["format_version"] == after["format_version"] == 7
    assert len(verify(json.dumps(after).encode(), public_key, "It").restores) == 1
    for name, test in before["tests"].items():  # The kept registration has its key and its seed.
        assert after["tests"][name]["statistic"] == pytest.approx(test["statistic"])
    assert resumed["continues"] == remote
    assert resumed["status"] == "done"
    assert new_split.number == lost_split.number
    assert new_split.members != lost_split.members
    assert new_key.number == lost_key.number
    assert new_key.key != lost_key.key
    assert later.restore_warning
