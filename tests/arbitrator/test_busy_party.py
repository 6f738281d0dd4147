"""One party's many slow requests leave the arbitrator to the others."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.arbitrator.suspects.test_uploaded import looping_bundle
from tests.harness.arbitration import Party
from tests.harness.processes import server, wait_until
from tests.harness.samples import linear_onnx_bundle


@pytest.mark.slow
def test_endless_checks_of_one_partys_uploads_stop_no_other_party(tmp_path):
    endless = looping_bundle(tmp_path / "endless", turns=2**62, values=1).read_bytes()
    state = tmp_path / "state"
    with ThreadPoolExecutor(45) as threads, server("arbitrator", "serve", "--state", state) as up:
        up.state = state
        busy, other = Party.new(up, "busy"), Party.new(up, "other")
        sent = [threads.submit(busy.http.post, "/v1/encoders", content=endless) for _ in range(45)]
        wait_until(lambda: len(list(state.glob("uploads/*.incoming"))) >= 8)
        assert other.upload("/v1/encoders", linear_onnx_bundle(tmp_path / "own")).status_code == 201
        assert other.http.get("/readyz").status_code == 200
        assert not any(each.done() for each in sent)
