import signal

import pytest

from arbitrator import wire
from arbitrator.client import ArbitratorClient
from arbitrator.ownership.results import Settings
from arbitrator.registry import Registry, new_id
from encoderguard import load_encoder, load_images
from tests.harness.processes import server, wait_until


@pytest.mark.parametrize("stop", [signal.SIGKILL, signal.SIGINT], ids=["kill", "ctrl-c"])
def test_accepted_claims_are_finished_after_a_restart(tmp_path, bundle, stop):
    state = tmp_path / "state 100%?#"
    registry, encoder = Registry(state), load_encoder(bundle)
    key, command = registry.create_party("owner"), ["arbitrator", "serve", "--state", state]

    with server(*command) as first, ArbitratorClient(first.url, key) as client:
        enrolment = client.enrol(load_images("sample[:600]"), Settings(references=0))
        registration = client.register(encoder, enrolment, 0.01)
        request = wire.ClaimRequest(registration=registration.id, suspect=registration.encoder)
        running, waiting = (client.post("/v1/claims", request, wire.Claim) for _ in range(2))
        wait_until(lambda: client.get(f"/v1/claims/{running.id}", wire.Claim).status != "queued")
        first.send_signal(stop)
        first.wait(60)
    assert not registry.get("owner", wire.Claim, waiting.id).is_finished
    # As a crash between recording a claim and queueing it would leave it.
    unqueued = registry.add("owner", wire.Claim(id=new_id(wire.Claim), request=request))

    with server(*command) as second, ArbitratorClient(second.url, key) as client:

        def claims():
            return [
                client.get(f"/v1/claims/{c.id}", wire.Claim) for c in (running, waiting, unqueued)
            ]

        wait_until(lambda: all(claim.is_finished for claim in claims()))
        tests = [claim.result.tests for claim in claims()]
    assert tests[0] == tests[1] == tests[2]
    assert (state / "jobs.sqlite").exists()
