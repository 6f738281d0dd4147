"""Claims that the release accepted are finished after an upgrade. See fixtures/README.md."""

import json
import shutil
import tarfile

import pytest

from arbitrator.schemas import Claim
from arbitrator.storage.registry import Registry
from tests.harness.arbitration import FIXTURES, Party
from tests.harness.processes import server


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
