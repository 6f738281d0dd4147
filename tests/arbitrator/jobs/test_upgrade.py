"""Claims that the release accepted are finished after an upgrade. See fixtures/README.md."""

import json
import shutil
import tarfile

import pytest

from arbitrator.schemas import Claim, ClaimRequest, JobHistory
from arbitrator.storage.registry import Registry
from tests.harness.arbitration import FIXTURES, TRICKLING_HEADER, Party
from tests.harness.processes import server, wait_until


def unpack(archive_name, folder):
    with tarfile.open(FIXTURES / archive_name) as archive:
        for member in filter(tarfile.TarInfo.isfile, archive):
            path = folder / member.name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(archive.extractfile(member).read())


@pytest.mark.slow
def test_a_running_and_a_queued_claim_of_the_release_get_their_verdicts(tmp_path):
    unpack("deployment-1.tar.xz", tmp_path)
    unpack("unfinished-claims-1.tar.xz", tmp_path)
    state = tmp_path / "arbitrator"
    shutil.rmtree(state / "findings")  # So that the suspect has to be tested.
    claim_ids = json.loads((tmp_path / "claims.json").read_text())
    released = json.loads((tmp_path / "case/verdict.json").read_text())
    for status, claim_id in claim_ids.items():
        assert Registry(state).get("owner", Claim, claim_id).status == status

    with server("arbitrator", "serve", "--state", state) as arbitrator:
        owner = Party(arbitrator.url, json.loads((tmp_path / "keys.json").read_text())["owner"])
        claims = {status: owner.finished(claim_id) for status, claim_id in claim_ids.items()}

    assert claims["running"]["attempts"] == 2
    assert claims["queued"]["attempts"] == 1
    for claim in claims.values():
        assert claim["status"] == "done", claim["error"]
        assert claim["result"]["verdict"] == released["verdict"]
        assert claim["result"]["tests"]["consistency"]["p"] == pytest.approx(
            released["tests"]["consistency"]["p"], rel=0.05
        )


@pytest.mark.slow
def test_a_claim_on_an_api_that_the_release_was_running_has_a_deadline_and_delays_no_job(
    tmp_path, competitor, api
):
    unpack("deployment-1.tar.xz", tmp_path)
    unpack("unfinished-claims-1.tar.xz", tmp_path)
    state, ids = tmp_path / "arbitrator", json.loads((tmp_path / "claims.json").read_text())
    key = json.loads((tmp_path / "keys.json").read_text())["owner"]
    registry = Registry(state)
    with registry.records("owner") as records:  # The API's port is not known before the test.
        claim = records.get(Claim, ids["running"])
        request = ClaimRequest(registration=claim.request.registration, suspect=api)
        records.update(claim, request=request)
    competitor.fault = lambda _: TRICKLING_HEADER
    serve = ["arbitrator", "serve", "--state", state, "--suspect-host", competitor.host]

    def seconds_spent():
        with registry.records("owner") as records:
            return records.find_history(claim.id).seconds

    with server(*serve) as arbitrator:
        assert Party(arbitrator.url, key).finished(ids["queued"])["status"] == "done"
        wait_until(lambda: seconds_spent() > 2)
    before_restart = seconds_spent()
    with server(*serve, "--job-seconds", 2) as arbitrator:
        ended = Party(arbitrator.url, key).finished(claim.id)
    assert "stopped at its limit of 2 s" in ended["error"]
    assert ended["attempts"] == 3
    assert seconds_spent() > before_restart


def test_a_stored_history_of_version_1_opens():
    history = JobHistory.model_validate_json((FIXTURES / "job-history-1.json").read_text())
    assert history.seconds == 12.5
    assert history.answered
