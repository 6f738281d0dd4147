"""Jobs outlive crashes. A competitor's API that holds back its answer keeps a claim in mid-run."""

import json
import signal
from contextlib import ExitStack
from functools import partial

import psutil
import pytest

from arbitrator import schemas
from arbitrator.context import Context
from arbitrator.limits import Limits
from arbitrator.secret import Secret
from arbitrator.storage.registry import Registry, new_id
from arbitrator.storage.suspect_keys import SuspectKeys
from arbitrator.verdicts.verdict import Verdict
from encoderguard.errors import EncoderGuardError
from tests.harness.arbitration import Party, files_holding, released_state
from tests.harness.processes import is_alive, postgresql_server, reporting, server, wait_until

KEY = "sk-outlives-a-crash"


def assert_keeps_its_old_claim(party, state):
    """Check that the claim stored in the registry's first layout still has its verdict."""
    verdict = json.loads((state / "verdict.json").read_text())
    assert party.claim(verdict["claim"])["result"] == verdict
    assert json.loads(Verdict.read(state / "verdict.json").to_bytes()) == verdict
    assert party.http.get(f"/v1/claims/{verdict['claim']}/report").status_code == 200


@pytest.mark.slow
def test_accepted_claims_are_finished_after_any_stop(tmp_path, competitor):
    state = released_state(tmp_path / "state 100%?#")
    registry, old = Registry(state), schemas.Registration.read(state / "registration.json")
    key = registry.rotate_key("owner")
    serve = partial(
        server, "arbitrator", "serve", "--state", state, "--suspect-host", competitor.host
    )
    competitor.gate.clear()

    with serve() as first:
        party = Party(first.url, key)
        assert_keeps_its_old_claim(party, state)
        running = party.submit(
            old.id, {"url": competitor.url, "format": "infinity"}, suspect_key=KEY
        )
        wait_until(lambda: competitor.requests)
        uploaded = party.finished(party.submit(old.id, old.encoder))
        children = psutil.Process(first.pid).children(recursive=True)
    wait_until(lambda: not any(map(is_alive, children)))

    with serve() as second:
        wait_until(lambda: len(competitor.requests) == 2)
        waiting = Party(second.url, key).submit(
            old.id, {"url": competitor.url, "format": "jina", "model": "clip"}, suspect_key=KEY
        )
        second.send_signal(signal.SIGINT)
        assert second.wait(60) == 130
    # As a crash between recording a claim and queueing it would leave it.
    request = schemas.ClaimRequest(registration=old.id, suspect=old.encoder)
    unqueued, worn_out = (
        registry.add(
            "owner", schemas.Claim(id=new_id(schemas.Claim), request=request, attempts=attempts)
        ).id
        for attempts in (0, schemas.MAX_ATTEMPTS)
    )
    for claim in (worn_out, "claim_that_was_never_recorded"):
        SuspectKeys(state).save(claim, KEY)
    competitor.gate.set()

    with serve() as third:
        party = Party(third.url, key)
        claims = [party.finished(claim) for claim in (running, waiting, unqueued, worn_out)]
    assert [claim["status"] for claim in claims] == ["done", "done", "done", "failed"]
    assert [claim["attempts"] for claim in claims] == [3, 1, 1, schemas.MAX_ATTEMPTS]
    assert uploaded["result"]["tests"] == claims[2]["result"]["tests"]
    assert "interrupted too often" in claims[3]["error"]
    assert set(competitor.requests) == {f"Bearer {KEY}"}
    assert not files_holding(KEY, state)


@pytest.mark.slow
def test_workers_share_the_load_on_postgresql(cli, tmp_path, competitor):
    state = released_state(tmp_path / "shared")
    old = schemas.Registration.read(state / "registration.json")
    competitor.gate.clear()
    with ExitStack() as stack:
        database = stack.enter_context(postgresql_server())
        where = ["--state", state, "--database", database]
        options = [*where, "--suspect-host", competitor.host]
        key = cli.json("arbitrator", "keys", "rotate", "owner", *where)["key"]
        assert "Give --database" in cli.refusal(
            "arbitrator", "keys", "create", "x", "--state", state
        )
        workers = {}
        for _ in range(2):
            worker = stack.enter_context(reporting("arbitrator", "worker", *options))
            workers[worker.report["worker"]] = worker

        def jobs():
            return {
                w["name"]: w["jobs"] for w in cli.json("arbitrator", "workers", *where)["workers"]
            }

        with server("arbitrator", "serve", "--no-worker", *options) as api:
            party = Party(api.url, key)
            assert_keeps_its_old_claim(party, state)
            assert party.http.get("/v1/claims/%00").status_code == 404
            suspects = [{"url": competitor.url, "format": "jina", "model": name} for name in "abc"]
            claims = [party.submit(old.id, suspect) for suspect in suspects]
            wait_until(lambda: len(competitor.requests) == 2)
            held = jobs()
            assert {name: len(ids) for name, ids in held.items()} == {
                "arbitrator": 0,
                "worker-1": 1,
                "worker-2": 1,
            }
        assert "still running" in cli.refusal("arbitrator", "hand-over", "worker-1", *where)
        workers["worker-1"].kill()
        workers["worker-1"].wait()
        assert cli.json("arbitrator", "hand-over", "worker-1", *where)["jobs"] == held["worker-1"]
        competitor.gate.set()

        registry = Registry(state, database)
        stored = partial(registry.get, "owner", schemas.Claim)
        wait_until(lambda: all(stored(claim).is_finished for claim in claims))
        assert [stored(claim).result.claim for claim in claims] == claims
        assert sorted(stored(claim).attempts for claim in claims) == [1, 1, 2]
        assert stored(claims[0]).result.counts.suspects == 4

        with pytest.raises(EncoderGuardError, match="must share one --state"):
            Context(tmp_path / "empty", database, Limits(), "cpu")
        Secret(key="22" * 32).install(tmp_path / "other")
        with pytest.raises(EncoderGuardError, match="is not the one"):
            Context(tmp_path / "other", database, Limits(), "cpu")
        wrong = database.replace("p%40ss", "secret")
        assert "secret" not in cli.refusal("arbitrator", "keys", "create", "x", "--database", wrong)
