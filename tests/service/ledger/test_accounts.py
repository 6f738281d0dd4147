"""Accounts and their keys in both ledgers, and the `keys` commands that manage them."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from encoderguard import EncoderGuardError
from encoderguard.api.keys import hash_key
from service.ledger.leases import Lease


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
    ledger.commit(Lease(slot, 4, 30))
    second = ledger.rotate(name)
    assert ledger.authenticate(first) is None
    assert ledger.authenticate(second).slot == slot
    ledger.revoke(name)
    assert ledger.authenticate(second) is None
    assert ledger.account(name).revoked is True
    with pytest.raises(EncoderGuardError, match="is taken"):
        ledger.create(f"{name} 2", slot=slot)
    ledger.top_up(name, 5)
    back = ledger.authenticate(ledger.rotate(name))
    assert back.slot == slot
    assert back.budget == 15
    assert back.used == 4
    assert back.revoked is False


def test_accounts_opened_at_once_get_distinct_slots(store, ledger):
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda n: store.open().create(f"at once {n}"), range(16)))
    slots = [account.slot for account in ledger.accounts()]
    assert len(set(slots)) == len(slots)
    assert len(slots) >= 16


def test_the_keys_commands_manage_an_account_and_refuse_mistakes(store, cli):
    name = 'O\'Neil; [bold]Søn[/bold] :x: "&" *'
    key = cli.text("keys", "create", name, "--budget", 7, *store.options)
    assert store.open().authenticate(key.removesuffix("\n")).name == name
    assert cli.json("keys", "top-up", name, 3, *store.options)["budget"] == 10
    assert cli.json("keys", "revoke", name, *store.options)["revoked"]
    assert store.open().authenticate(cli.text("keys", "rotate", name, *store.options).strip())
    listed = cli.json("keys", "list", *store.options)["accounts"][-1]
    assert listed["name"] == name
    assert listed["budget"] == 10
    assert listed["used"] == 0
    assert name in cli.text("keys", "list", *store.options)

    assert cli.json("keys", "rate-limit", name, 600, *store.options)["rate_limit"] == 600
    assert cli.json("keys", "rate-limit", name, 0, *store.options)["rate_limit"] is None
    assert cli.json("keys", "create", "slow", "--rate-limit", 9, *store.options)["rate_limit"] == 9

    assert "A rate limit is" in cli.refusal("keys", "create", "b", "--rate-limit=0", *store.options)
    assert "exists" in cli.refusal("keys", "create", name, *store.options)
    assert "no account 'nobody'" in cli.refusal("keys", "revoke", "nobody", *store.options)
    assert "cannot be a name" in cli.refusal("keys", "create", "a\nb", *store.options)
    assert "A budget is from 0" in cli.refusal("keys", "create", "b", "--budget=-1", *store.options)
    assert "A budget is from 0" in cli.refusal("keys", "top-up", name, 10**30, *store.options)
