"""Slots drawn at random, and the bound on the chance of drawing a lost one."""

import random
import time

import pytest

from encoderguard.fingerprint.settings import MAX_SLOTS
from service.ledger import slots
from service.ledger.rows import ServedRegistration, SlotGrant
from service.ledger.slots import draw_slots, limits_for_new_account, reuse_chance


def drawn(slot, limit):
    return SlotGrant(slot, f"account {slot}", 0, limit)


def test_new_accounts_fill_a_small_registration_before_any_goes_beyond_it(empty_ledger):
    empty_ledger.record_registration(ServedRegistration("small", 40, time.time()))
    names = [f"account {number}" for number in range(42)]
    for name in names:
        empty_ledger.create(name)
    accounts = empty_ledger.accounts()
    given = [account.slot for account in accounts]
    assert [account.name for account in accounts] == names
    assert sorted(given[:40]) == list(range(40))
    assert given[:40] != list(range(40))
    assert all(40 <= slot < MAX_SLOTS for slot in given[40:])


@pytest.mark.parametrize(
    ("served", "limit"),
    [
        ([], MAX_SLOTS),
        ([("", 1000, 500)], 1000),
        ([("", 1000, 500), ("new", MAX_SLOTS, 501)], MAX_SLOTS),
        ([("old", 50, 100), ("new", 900, 500)], 900),
        ([("old", 50, 499), ("new", 900, 500)], 50),
    ],
)
def test_slots_are_drawn_within_the_registrations_that_were_served_last(served, limit):
    assert limits_for_new_account([ServedRegistration(*each) for each in served])[0] == limit


def test_the_chance_of_reuse_adds_up_over_the_draws_that_could_give_the_slot():
    grants = [SlotGrant(0, "old", None, None), drawn(3, 10), drawn(50, 100), drawn(4, 10)]
    assert reuse_chance(grants, grants[0]) == 1
    assert reuse_chance(grants, grants[1]) == pytest.approx(1 / 9)
    assert reuse_chance(grants, grants[2]) == pytest.approx(1 / 98)
    assert reuse_chance(grants, grants[3]) == pytest.approx(1 / 9 + 1 / 98 + 1 / 8)


def test_a_lost_slot_is_drawn_again_about_as_often_as_the_bound_says(monkeypatch):
    monkeypatch.setattr(slots.secrets, "randbelow", random.Random(0).randrange)
    trials, reused = 2000, 0
    for _ in range(trials):
        taken = {}
        while len(taken) < 10:
            slot = next(each for each in draw_slots(200, taken.keys) if each not in taken)
            taken[slot] = drawn(slot, 200)
        reused += 7 in taken
    grants = list(taken.values())
    bound = reuse_chance(grants, grants[-1])
    assert reused / trials == pytest.approx(bound, abs=3 * (bound / trials) ** 0.5)
