"""Which account is named for a traced slot, and with what warnings."""

import sqlite3
from contextlib import closing

import pytest

from service.ledger import open_ledger
from tests.harness.arbitration import FIXTURES
from tests.harness.ledgers import DAY, REGISTRATION, assert_names, buy, holder_of, opened, serve


def test_a_buyer_is_named_with_its_purchases_and_no_warning(empty_ledger):
    serve(empty_ledger)
    slot = opened(empty_ledger, "thief")
    buy(empty_ledger, "thief", day="2026-01-02")
    holder = holder_of(empty_ledger, slot, is_chosen=False)
    assert_names(holder, "thief")
    assert holder.public_fields()["purchases"] == [
        {"date": "2026-01-02", "model": "m", "registration": REGISTRATION, "used": 500}
    ]


def test_an_account_is_named_by_its_other_slot(empty_ledger):
    serve(empty_ledger, 1000)
    account = empty_ledger.authenticate(empty_ledger.create("thief", slot=5000))
    (slot,) = empty_ledger.give_slot_below(account, 1000).other_slots
    buy(empty_ledger, "thief")
    assert_names(holder_of(empty_ledger, slot), "thief")


def test_a_ledger_that_never_served_the_registration_names_nobody(empty_ledger):
    slot = opened(empty_ledger, "innocent")
    buy(empty_ledger, "innocent", registration="registration_2")
    assert_names(holder_of(empty_ledger, slot), None, "no record of serving")


@pytest.mark.parametrize(
    ("purchase", "warning"),
    [
        ({"registration": "registration_2"}, "No purchase by acme is recorded"),
        ({"registration": ""}, "No purchase by acme is recorded"),
        ({"day": "9999-01-01"}, "No purchase by acme is recorded"),
        ({"images": 3}, "bought only 3 images"),
    ],
)
def test_purchases_that_do_not_fit_are_warned_of(empty_ledger, purchase, warning):
    serve(empty_ledger)
    slot = opened(empty_ledger, "acme")
    buy(empty_ledger, "acme", **purchase)
    assert_names(holder_of(empty_ledger, slot), "acme", warning)


def test_an_account_opened_after_the_verdict_is_not_named(empty_ledger):
    serve(empty_ledger)
    slot = opened(empty_ledger, "innocent")
    buy(empty_ledger, "innocent")
    assert_names(holder_of(empty_ledger, slot, decided=-DAY / 24), None, "after the verdict")


def test_a_name_comes_with_a_warning_once_reuse_is_likelier_than_the_level(empty_ledger):
    serve(empty_ledger, 1000)
    slots = [opened(empty_ledger, f"account {number}") for number in range(11)]
    for name in ("account 8", "account 9"):
        buy(empty_ledger, name)
    assert_names(holder_of(empty_ledger, slots[8]), "account 8")
    assert_names(holder_of(empty_ledger, slots[9]), "account 9", "the chance is up to 1.0%")
    assert_names(holder_of(empty_ledger, slots[10]), None, "no recorded purchase")


def test_a_ledger_from_before_the_records_names_only_with_warnings(tmp_path):
    with closing(sqlite3.connect(tmp_path / "ledger.sqlite")) as database:
        database.executescript((FIXTURES / "ledger-0003.sql").read_text())
    ledger = open_ledger(tmp_path)
    assert_names(
        holder_of(ledger, 0),
        "acme",
        "no record of serving",
        "given in order",
        "No purchase by acme",
    )
    assert holder_of(ledger, 0).unrecorded_images == 4
    assert_names(holder_of(ledger, 1), None, "no recorded purchase")
    assert_names(holder_of(ledger, 0, is_chosen=False), None, "no record of serving")
    assert_names(holder_of(ledger, 0, registered=DAY), None, "no record of serving")
    serve(ledger)
    assert_names(holder_of(ledger, 0, registered=DAY), None, "no recorded purchase")
    buy(ledger, "gone")
    assert_names(holder_of(ledger, 1, is_chosen=False), "gone", "given in order")
