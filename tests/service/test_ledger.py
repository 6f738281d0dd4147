import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress

import pytest
import redis

from encoderguard import EncoderGuardError
from encoderguard.api.keys import hash_key
from service.ledger import in_redis, in_sqlite, open_ledger
from service.ledger.interface import (
    FREE_REPEATS,
    MAX_BUDGET,
    OverBudgetError,
    Receipt,
    ReusedKeyError,
)
from tests.harness.processes import redis_server


@pytest.fixture
def ledger(store):
    return store.open()


def test_only_the_keys_hash_is_stored(store, ledger, name):
    key = ledger.create(name)
    stored = b"".join(path.read_bytes() for path in store.folder.rglob("*") if path.is_file())
    assert hash_key(key).encode() in stored
    assert key.encode() not in stored
    assert ledger.authenticate(key).name == name
    assert ledger.authenticate(hash_key(key)) is None


def test_an_account_outlives_its_keys_and_keeps_its_slot(ledger, name):
    first = ledger.create(name, 10)
    slot = ledger.account(name).slot
    ledger.charge(slot, 4)
    second = ledger.rotate(name)
    assert (ledger.authenticate(first), ledger.authenticate(second).slot) == (None, slot)
    ledger.revoke(name)
    assert (ledger.authenticate(second), ledger.account(name).revoked) == (None, True)
    assert ledger.authenticate(ledger.create(f"{name} 2")).slot == slot + 1
    ledger.top_up(name, 5)
    back = ledger.authenticate(ledger.rotate(name))
    assert (back.slot, back.budget, back.used, back.revoked) == (slot, 15, 4, False)


def test_accounts_opened_at_once_get_distinct_slots(store, ledger):
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda n: store.open().create(f"at once {n}"), range(16)))
    slots = [account.slot for account in ledger.accounts()]
    assert slots == list(range(len(slots)))
    assert len(slots) >= 16


def test_a_charge_fits_whole_or_is_refused_whole(ledger, name):
    slot = ledger.authenticate(ledger.create(name, 5)).slot
    ledger.charge(slot, 5, dry_run=True)
    ledger.charge(slot, 3)
    with pytest.raises(OverBudgetError, match="has 2 remaining"):
        ledger.charge(slot, 3)
    ledger.charge(slot, 2)
    assert ledger.account(name).remaining == 0


def test_zero_is_a_budget_and_none_is_no_limit(ledger, name):
    with pytest.raises(OverBudgetError):
        ledger.charge(ledger.authenticate(ledger.create(f"{name} 0", 0)).slot, 1)
    ledger.charge(ledger.authenticate(ledger.create(name)).slot, MAX_BUDGET)
    assert (ledger.account(name).used, ledger.account(name).remaining) == (MAX_BUDGET, None)


def test_racing_charges_spend_exactly_the_budget(store, ledger, name):
    slot, ledgers = ledger.authenticate(ledger.create(name, 50)).slot, [ledger, store.open()]

    def charge(number):
        with suppress(OverBudgetError):
            ledgers[number % 2].charge(slot, 1)
            return 1
        return 0

    with ThreadPoolExecutor(16) as pool:
        assert sum(pool.map(charge, range(200))) == ledger.account(name).used == 50


def test_a_receipt_is_free_for_a_bounded_number_of_repeats(ledger, name):
    slot, receipt = ledger.authenticate(ledger.create(name, 3)).slot, Receipt("k", "body")
    for _ in range(1 + FREE_REPEATS):
        ledger.charge(slot, 3, receipt, dry_run=True)
        ledger.charge(slot, 3, receipt)
    assert ledger.account(name).used == 3
    with pytest.raises(OverBudgetError):
        ledger.charge(slot, 3, receipt)
    with pytest.raises(ReusedKeyError):
        ledger.charge(slot, 3, Receipt("k", "another body"))


def test_a_refusal_a_dry_run_or_another_account_leaves_no_receipt(ledger, name):
    slot, receipt = ledger.authenticate(ledger.create(name, 1)).slot, Receipt("k", "body")
    ledger.charge(ledger.authenticate(ledger.create(f"{name} 2")).slot, 2, receipt)
    with pytest.raises(OverBudgetError):
        ledger.charge(slot, 2, receipt)
    ledger.top_up(name, 1)
    ledger.charge(slot, 2, receipt, dry_run=True)
    ledger.charge(slot, 2, receipt)
    assert ledger.account(name).used == 2


def test_a_receipt_expires(ledger, name, monkeypatch):
    for module in (in_redis, in_sqlite):
        monkeypatch.setattr(module, "RECEIPT_SECONDS", -1)
    slot = ledger.authenticate(ledger.create(name)).slot
    for _ in range(2):
        ledger.charge(slot, 1, Receipt("k", "body"))
    assert ledger.account(name).used == 2


def test_the_commands(store, cli):
    name = 'O\'Neil; [bold]Søn[/bold] :x: "&" *'
    key = cli.text("keys", "create", name, "--budget", 7, *store.options)
    assert store.open().authenticate(key.removesuffix("\n")).name == name
    assert cli.json("keys", "top-up", name, 3, *store.options)["budget"] == 10
    assert cli.json("keys", "revoke", name, *store.options)["revoked"]
    assert store.open().authenticate(cli.text("keys", "rotate", name, *store.options).strip())
    listed = cli.json("keys", "list", *store.options)["accounts"][-1]
    assert (listed["name"], listed["budget"], listed["used"]) == (name, 10, 0)
    assert name in cli.text("keys", "list", *store.options)

    assert "exists" in cli.refusal("keys", "create", name, *store.options)
    assert "no account 'nobody'" in cli.refusal("keys", "revoke", "nobody", *store.options)
    assert "cannot be a name" in cli.refusal("keys", "create", "a\nb", *store.options)
    assert "A budget is from 0" in cli.refusal("keys", "create", "b", "--budget=-1", *store.options)
    assert "A budget is from 0" in cli.refusal("keys", "top-up", name, 10**30, *store.options)


def test_a_sqlite_ledger_from_a_later_release_is_refused(tmp_path):
    open_ledger(tmp_path)
    with closing(sqlite3.connect(tmp_path / "ledger.sqlite")) as database, database:
        database.execute("UPDATE alembic_version SET version_num = '9999'")
    with pytest.raises(EncoderGuardError, match="Upgrade"):
        open_ledger(tmp_path)


def test_a_redis_ledger_from_a_later_release_is_refused(tmp_path):
    with redis_server(tmp_path) as server:
        redis.Redis.from_url(server.url).set("encoderguard:format_version", 99)
        with pytest.raises(EncoderGuardError, match="Upgrade"):
            open_ledger(tmp_path, server.url)
