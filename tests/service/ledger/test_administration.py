"""What the console reads from both ledgers: searches, the log of changes, and alerts."""

import json
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from encoderguard import EncoderGuardError
from service.ledger import command_line_actor
from service.ledger.alerts import QUIET_SECONDS
from service.ledger.rows import Alert


@pytest.fixture
def ledger(empty_ledger):
    return empty_ledger


def alert(alert_id, account="acme", kind="foreign_images", later=0):
    return Alert(alert_id, time.time() + later, account, kind, "m", "The evidence.")


def test_a_search_ignores_case_takes_no_wildcards_and_has_pages(ledger):
    for name in ("Ørsted", "beta 100%", "Alpha", "a_b", "gamma"):
        ledger.create(name)

    def found(text, offset=0, limit=10):
        page = ledger.search_accounts(text, offset, limit)
        return [account.name for account in page.items], page.total

    assert found("", 1, 2) == (["Alpha", "beta 100%"], 5)
    assert found("ør") == (["Ørsted"], 1)
    assert found("%") == (["beta 100%"], 1)
    assert found("_") == (["a_b"], 1)
    assert found("a", 9) == ([], 4)


def test_each_change_is_logged_with_its_actor_and_without_keys(cli, store, ledger):
    admin = ledger.acting_as("admin")
    keys = [admin.create("acme", 5), admin.create("other"), admin.rotate("acme")]
    cli.json("keys", "top-up", "acme", 2, *store.options)
    admin.update("acme", budget=None, monthly=3)
    ledger.reset_coverage("acme")
    admin.revoke("acme")
    for refused in (lambda: admin.create("acme"), lambda: admin.top_up("acme", 1)):
        with pytest.raises(EncoderGuardError):
            refused()
    log = cli.json("keys", "log", "acme", *store.options)
    assert [(each["action"], each["actor"]) for each in log["changes"]] == [
        ("revoke", "admin"),
        ("reset_coverage", "Python"),
        ("update", "admin"),
        ("top_up", command_line_actor()),
        ("rotate", "admin"),
        ("create", "admin"),
    ]
    assert log["changes"][2]["details"] == {"budget": None, "monthly": 3}
    assert not any(key in json.dumps(log) for key in keys)
    page = ledger.changes(None, 5, 1)
    assert ([each.account for each in page.items], page.total) == (["other"], 7)
    assert "2 of 7 changes" in cli.text("keys", "log", "--last", 2, *store.options)


def test_replicas_that_race_store_one_alert(store, ledger):
    replicas = [store.open() for _ in range(6)]
    with ThreadPoolExecutor(6) as pool:
        added = list(pool.map(lambda turn: replicas[turn].alerts.add(alert(str(turn))), range(6)))
    assert added.count(True) == 1
    assert ledger.alerts.page(only_open=False, offset=0, limit=9).total == 1


def test_a_closed_alert_is_not_raised_again_for_a_week(ledger):
    assert ledger.alerts.add(alert("first"))
    assert not ledger.alerts.add(alert("while open", later=2 * QUIET_SECONDS))
    for actor in ("admin", "too late"):
        ledger.alerts.close("first", actor)
    assert ledger.alerts.find("first").closed_by == "admin"
    assert [each.action for each in ledger.changes("acme", 0, 9).items] == ["close_alert"]
    assert not ledger.alerts.add(alert("soon", later=QUIET_SECONDS - 600))
    assert ledger.alerts.add(alert("later", later=QUIET_SECONDS + 1))
    assert ledger.alerts.find("soon") is None


def test_alerts_are_listed_by_state_and_account(ledger):
    alerts = ledger.alerts
    for later, (account, kind) in enumerate(["ax", "ay", "bx", "az"]):
        assert alerts.add(alert(account + kind, account, kind, later))
    alerts.close("ay", "admin")
    alerts.mark_delivered("bx")

    def listed(offset=0, **options):
        page = alerts.page(offset=offset, limit=2, **options)
        return [each.id for each in page.items], page.total

    assert listed(only_open=False) == (["az", "bx"], 4)
    assert listed(2, only_open=True) == (["ax"], 3)
    assert listed(only_open=True, account="a") == (["az", "ax"], 2)
    assert listed(1, only_open=False, account="a") == (["ay", "ax"], 3)
    assert [each.id for each in alerts.undelivered()] == ["ax", "az"]


def test_a_restore_keeps_the_later_log_and_alerts(cli, store, ledger):
    ledger.create("acme", monthly=5)
    ledger.alerts.add(alert("before"))
    cli.json("backup", *store.options, "--out", "a.backup")
    ledger.update("acme", monthly=9)
    ledger.alerts.close("before", "admin")
    ledger.alerts.add(alert("after", kind="sudden_sweep"))
    lost = cli.json("restore", "a.backup", "--force", *store.options)["lost"]
    assert lost["changed_limits"] == ["acme"]
    assert ledger.account("acme").monthly == 5
    actions = [each.action for each in ledger.changes(None, 0, 9).items]
    assert actions == ["restore", "restore", "close_alert", "update", "create"]
    assert json.loads(ledger.changes("acme", 0, 1).items[0].details)["monthly"] == 5
    assert [each.id for each in ledger.alerts.undelivered()] == ["after"]
