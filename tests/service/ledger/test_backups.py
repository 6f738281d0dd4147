"""The `backup` and `restore` commands on a service's ledger."""

import json
import shutil
import stat
import zipfile
from concurrent.futures import wait
from pathlib import Path

import pytest
from redis import Redis

from arbitrator.storage.registry import Registry
from service.ledger import open_ledger
from service.ledger.errors import AccountGoneError
from service.ledger.leases import Lease
from tests.harness.arbitration import FIXTURES
from tests.harness.ledgers import (
    RECEIPT,
    assert_is_the_frozen_ledger,
    assert_is_the_frozen_ledger_with_alerts,
    assert_names,
    buy,
    holder_of,
    opened,
    serve,
)
from tests.harness.processes import redis_server
from tests.harness.service import error_of


def fill(ledger):
    """Store something of every kind in a ledger, and return the key of the account acme."""
    key = ledger.create("acme", 1000, 600, slot=2000)
    ledger.create("Søn 'x'")
    ledger.revoke("Søn 'x'")
    ledger.exempt("acme")
    ledger.limit_route("acme", "embeddings")
    serve(ledger, 1000)
    ledger.give_slot_below(ledger.account("acme"), 1000)
    ledger.commit(Lease(2000, 4, 30, RECEIPT, "m", "registration_1"))
    ledger.fill_buckets(2000, "grid", 12, [0, 3, 11])
    ledger.secret()
    return key


def assert_holds_the_same(restored, ledger):
    assert restored.accounts() == ledger.accounts()
    assert restored.slot_grants() == ledger.slot_grants()
    assert restored.purchases(2000) == ledger.purchases(2000)
    assert restored.registrations() == ledger.registrations()
    assert restored.secret() == ledger.secret()
    assert restored.fill_buckets(2000, "grid", 12, [3, 4, 11]) == 4
    restored.commit(Lease(2000, 4, 30, RECEIPT))
    assert restored.account("acme").used == 4


def test_a_backup_restores_whole_into_either_store(cli, store, empty_ledger):
    ledger = open_ledger(Path("first"))
    key = fill(ledger)
    assert cli.json("backup", "--state", "first", "--out", "a.backup")["accounts"] == 2
    assert stat.S_IMODE(Path("a.backup").stat().st_mode) == 0o600
    assert "works again" in cli.text("restore", "a.backup", *store.options)
    cli.json("backup", *store.options, "--out", "b.backup")
    cli.json("restore", "b.backup", "--state", "last")
    for restored, restores in ((empty_ledger, 1), (open_ledger(Path("last")), 2)):
        assert restored.authenticate(key).name == "acme"
        assert len(restored.restores()) == restores
        assert_holds_the_same(restored, ledger)


def test_a_restore_says_what_it_lost_and_keeps_revocations_and_slots(cli, store, empty_ledger):
    ledger = empty_ledger
    serve(ledger, 4)
    revoked, rotated, _ = (ledger.create(name, 900) for name in ("revoked", "rotated", "buyer"))
    cli.json("backup", *store.options, "--out", "a.backup")
    thief_key, slot = ledger.create("thief"), ledger.account("thief").slot
    for name in ("thief", "buyer"):
        buy(ledger, name)
    ledger.revoke("revoked")
    ledger.top_up("buyer", 1)
    new_key, open_request = ledger.rotate("rotated"), Lease(slot, 1, 30)
    ledger.reserve(open_request)

    assert "Add --force" in cli.refusal("restore", "a.backup", *store.options)
    restored = cli.json("restore", "a.backup", *store.options, "--force")
    assert restored["lost"] == {
        "accounts": ["thief"],
        "charges": {"thief": 500, "buyer": 500},
        "changed_limits": ["buyer"],
        "kept_keys": ["revoked", "rotated"],
        "returned": [],
    }
    assert [ledger.authenticate(key) for key in (revoked, rotated, thief_key)] == [None] * 3
    assert ledger.authenticate(new_key).name == "rotated"
    assert ledger.account("buyer").used == 0
    with pytest.raises(AccountGoneError):
        ledger.commit(open_request)
    assert opened(ledger, "thief") >= 4
    assert_names(holder_of(ledger, slot), None, "belonged to an account called thief")
    warnings = "the chance is", "No purchase by buyer", "lacks the purchases"
    assert_names(holder_of(ledger, ledger.account("buyer").slot), "buyer", *warnings)

    (replaced,) = Path(restored["state"]).glob("replaced-ledger-*.backup")
    undone = cli.json("restore", replaced, *store.options, "--force")
    assert undone["lost"]["returned"] == ["thief"]
    assert ledger.authenticate(thief_key).used == 500
    for path in replaced.parent.glob("replaced-*"):
        path.unlink()


def test_a_key_that_is_revoked_during_a_restore_stays_so(store, empty_ledger, background):
    key, revoking = empty_ledger.create("acme"), []

    def revoke_meanwhile(snapshot):
        if not revoking:
            revoking.append(background(other.revoke, "acme"))
            wait(revoking, timeout=60 if store.redis else 0.2)  # SQLite makes the writer wait.
        return snapshot

    other = store.open()
    empty_ledger.replace(revoke_meanwhile)
    revoking[0].result()
    assert empty_ledger.authenticate(key) is None


def test_a_backup_from_before_the_registration_was_served_names_with_warnings(cli):
    slot = opened(open_ledger(Path("state")), "thief")
    cli.json("backup", "--out", "a.backup")
    cli.json("restore", "a.backup", "--state", "new")
    ledger, warnings = open_ledger(Path("new")), ["no record of", "No purchase", "was restored"]
    assert_names(holder_of(ledger, slot), "thief", *warnings)
    assert_names(holder_of(ledger, slot, is_chosen=False), None, "no record of serving")


def test_a_service_stops_serving_from_a_ledger_that_was_deleted(cli, serving):
    http = serving(open_ledger(Path("state").absolute())).customer("acme")
    cli.json("backup", "--out", "a.backup")
    shutil.rmtree("state")
    assert "Restart any service" in cli.text("restore", "a.backup")
    for route in ("/readyz", "/v1/usage"):
        assert error_of(http.get(route), 503)["code"] == "ledger_unavailable"


def test_a_backup_goes_to_its_own_servers_usual_folder(cli, monkeypatch, tmp_path):
    monkeypatch.delenv("ENCODERGUARD_STATE")
    monkeypatch.setenv("HOME", str(tmp_path))
    for file, server in (
        ("service-1.backup", "service"),
        ("arbitrator-backup-1.zip", "arbitrator"),
    ):
        folder = tmp_path / ".encoderguard" / server
        assert f"the {server} in {folder}," in cli.text("restore", FIXTURES / file)
        assert any(folder.glob("*.sqlite"))


def test_an_older_ledger_does_not_revive_a_key_that_the_backup_has_revoked(cli):
    ledger = open_ledger(Path("state"))
    key = ledger.create("acme")
    cli.json("backup", "--out", "old.backup")
    ledger.revoke("acme")
    cli.json("backup", "--out", "new.backup")
    for name in ("old.backup", "new.backup"):
        cli.json("restore", name, "--state", "other", "--force")
    assert open_ledger(Path("other")).authenticate(key) is None


def test_a_slot_that_two_joined_ledgers_gave_out_names_neither(cli):
    for name in ("innocent", "thief"):
        serve(ledger := open_ledger(Path(name)))
        ledger.create(name, slot=7)
        buy(ledger, name)
    cli.json("backup", "--state", "innocent", "--out", "a.backup")
    cli.json("restore", "a.backup", "--state", "thief", "--force")
    assert_names(holder_of(ledger, 7), None, "2 accounts have held slot 7")


@pytest.mark.parametrize("main_file", ["kept", "deleted", "damaged"])
def test_what_a_killed_service_left_does_not_override_a_restore(cli, main_file):
    ledger = open_ledger(Path("state"))
    ledger.create("early")
    cli.json("backup", "--out", "a.backup")
    ledger.create("late")
    shutil.copytree("state", "killed")
    assert Path("killed/ledger.sqlite-wal").stat().st_size > 0
    if main_file == "deleted":
        Path("killed/ledger.sqlite").unlink()
    elif main_file == "damaged":
        Path("killed/ledger.sqlite-wal").write_bytes(b"rubbish" * 1000)
        Path("killed/ledger.sqlite").write_bytes(b"rubbish" * 1000)
    cli.json("restore", "a.backup", "--state", "killed", "--force")
    assert [each.name for each in open_ledger(Path("killed")).accounts()] == ["early"]
    assert any(Path("killed").glob("*.damaged")) == (main_file == "damaged")


def test_a_restore_needs_no_dangerous_command_and_leaves_other_keys_in_redis(cli, tmp_path):
    with redis_server(tmp_path) as redis, Redis.from_url(redis.url) as client:
        client.set("theirs", 1)
        client.execute_command("ACL SETUSER default -@dangerous")
        for _ in range(2):
            cli.json("restore", FIXTURES / "service-1.backup", "--redis", redis.url, "--force")
        assert client.get("theirs") == b"1"
        assert_is_the_frozen_ledger(open_ledger(tmp_path, redis.url))


def test_a_restore_into_redis_may_take_longer_than_one_call(tmp_path):
    with redis_server(tmp_path) as redis:
        ledger, attempts = open_ledger(tmp_path, f"{redis.url}?socket_timeout=0.5"), []

        def change(snapshot):
            attempts.append(snapshot)
            assert len(attempts) == 1
            Redis.from_url(redis.url).client_pause(1000, all=False)  # Only writes wait.
            return snapshot.model_copy(update={"noise_secret": "restored"})

        ledger.replace(change)
        assert ledger.secret() == "restored"


def test_mistakes_are_refused_and_change_nothing(cli):
    assert "neither a ledger nor" in cli.refusal("backup", "--out", "a.backup")
    assert not Path("state").exists()
    ledger = open_ledger(Path("state"))
    ledger.create("acme")
    cli.json("backup", "--out", "a.backup")
    assert "a.backup exists" in cli.refusal("backup", "--out", "a.backup")
    database = ["--database", "postgresql://127.0.0.1:1/unused"]
    assert "Leave out --database" in cli.refusal("backup", "--out", "b.backup", *database)
    assert "Leave out --database" in cli.refusal("restore", "a.backup", *database)

    ledger.create("later")
    whole = Path("a.backup").read_bytes()
    Path("cut").write_bytes(whole[:-40])
    Path("flipped").write_bytes(whole[:200] + bytes(8) + whole[208:])
    with zipfile.ZipFile("newer", "w") as archive:
        archive.writestr("backup.json", json.dumps({"format_version": 99}))
    for file, cause in [
        ("missing", "There is no file"),
        ("cut", "not a whole file from `backup`"),
        ("flipped", "not a whole file from `backup`"),
        ("state/ledger.sqlite", "not a whole file from `backup`"),
        ("newer", "Upgrade EncoderGuard"),
    ]:
        assert cause in cli.refusal("restore", file, "--force")
    assert len(ledger.accounts()) == 2


@pytest.mark.parametrize(
    ("version", "check"),
    [(1, assert_is_the_frozen_ledger), (2, assert_is_the_frozen_ledger_with_alerts)],
)
def test_the_frozen_backups_restore_whole(cli, store, empty_ledger, version, check):
    cli.json("restore", FIXTURES / f"service-{version}.backup", *store.options)
    check(empty_ledger)


def test_a_folder_with_both_servers_is_backed_up_and_restored_whole(cli):
    key = cli.json("keys", "create", "acme")["key"]
    party_key = cli.json("arbitrator", "keys", "create", "owner")["key"]
    assert cli.json("backup", "--out", "a.backup")["servers"] == ["service", "arbitrator"]
    assert "discloses this restore" in cli.text("restore", "a.backup", "--state", "new")
    assert open_ledger(Path("new")).authenticate(key).name == "acme"
    assert Registry(Path("new")).authenticate(party_key) == "owner"
