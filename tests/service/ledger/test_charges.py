"""Reserving, committing and releasing, in both ledgers."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace

import pytest
from redis import Redis

from service.ledger import open_ledger
from service.ledger.account import MAX_BUDGET
from service.ledger.errors import (
    BudgetReservedError,
    LedgerUnavailableError,
    OverBudgetError,
    RateLimitedError,
    ReusedKeyError,
)
from service.ledger.leases import FREE_REPEATS, Lease, Receipt
from tests.harness.processes import redis_server

RECEIPT = Receipt("k", "body")
FIRST, RETRY = (Receipt("request", "request", attempt) for attempt in ("first", "retry"))


class Customer:
    def __init__(self, ledger, name, *limits):
        self.ledger, self.name = ledger, name
        self.slot = ledger.authenticate(ledger.create(name, *limits)).slot

    def reserve(self, images, receipt=None, seconds=600):
        lease = Lease(self.slot, images, seconds, receipt)
        self.ledger.reserve(lease)
        return lease

    def charge(self, images, receipt=None):
        self.ledger.commit(self.reserve(images, receipt))

    @property
    def used(self):
        return self.ledger.account(self.name).used


@pytest.fixture
def ledger(store):
    return store.open()


@pytest.fixture
def customer(ledger, name):
    return Customer(ledger, name, 5)


def test_a_charge_fits_whole_or_is_refused_whole(customer):
    customer.charge(3)
    with pytest.raises(OverBudgetError, match="has 2 remaining"):
        customer.reserve(3)
    customer.charge(2)
    assert customer.used == 5


def test_zero_is_a_budget_and_none_is_no_limit(ledger, name):
    with pytest.raises(OverBudgetError):
        Customer(ledger, f"{name} 0", 0).reserve(1)
    for suffix, budget in (("none", None), ("most", MAX_BUDGET)):
        large = Customer(ledger, f"{name} {suffix}", budget)
        large.charge(MAX_BUDGET)
        assert large.used == MAX_BUDGET


def test_a_reservation_blocks_others_until_it_is_released(ledger, customer):
    lease = customer.reserve(4)
    with pytest.raises(BudgetReservedError, match=r"5 remaining.* reserved 4"):
        customer.reserve(2)
    with pytest.raises(OverBudgetError):
        customer.reserve(6)
    ledger.release(lease)
    assert customer.used == 0
    customer.charge(5)


def test_a_lapsed_lease_blocks_nobody_and_cannot_overspend(ledger, customer):
    first, second = (customer.reserve(3, seconds=-1) for _ in range(2))
    live = customer.reserve(3)
    with pytest.raises(BudgetReservedError):
        ledger.commit(first)
    ledger.release(live)
    ledger.commit(first)
    with pytest.raises(OverBudgetError):
        ledger.commit(second)
    assert customer.used == 3


def test_renewing_extends_a_lease_but_revives_none(store, ledger, customer):
    lapsed, brief = customer.reserve(1, seconds=-1), customer.reserve(3, seconds=600)
    ledger.renew([replace(lease, seconds=6000) for lease in (lapsed, brief)])
    store.age_reservations(customer.name, 601)
    with pytest.raises(BudgetReservedError, match="reserved 3"):
        customer.reserve(3)


def test_racing_charges_spend_exactly_the_budget(store, ledger, name):
    customer, ledgers = Customer(ledger, name, 50), [ledger, store.open()]

    def charge(number):
        lease = Lease(customer.slot, 1, 600)
        with suppress(OverBudgetError, BudgetReservedError):
            ledgers[number % 2].reserve(lease)
            ledgers[number % 2].commit(lease)
            return 1
        return 0

    with ThreadPoolExecutor(16) as pool:
        assert sum(pool.map(charge, range(200))) == customer.used == 50


def test_a_receipt_is_free_for_a_bounded_number_of_repeats(customer):
    for _ in range(1 + FREE_REPEATS):
        customer.charge(5, RECEIPT)
    assert customer.used == 5
    with pytest.raises(OverBudgetError):
        customer.reserve(5, RECEIPT)
    with pytest.raises(ReusedKeyError):
        customer.reserve(5, Receipt("k", "another body"))


def test_repeats_that_start_together_get_no_more_free_answers(ledger, customer):
    leases = [customer.reserve(5, RECEIPT) for _ in range(2 + FREE_REPEATS)]
    for lease in leases[:-1]:
        ledger.commit(lease)
    with pytest.raises(OverBudgetError):
        ledger.commit(leases[-1])
    assert customer.used == 5


def test_a_retry_takes_over_an_attempt_that_is_still_open(ledger, customer):
    abandoned, retry = customer.reserve(5, RECEIPT), customer.reserve(5, RECEIPT)
    with pytest.raises(ReusedKeyError):
        customer.reserve(1, Receipt("k", "another body"))
    ledger.release(abandoned)
    with pytest.raises(BudgetReservedError):
        customer.reserve(1)
    ledger.commit(retry)
    assert customer.used == 5


def test_a_refusal_a_release_or_another_account_leaves_no_receipt(ledger, customer, name):
    Customer(ledger, f"{name} 2").charge(2, RECEIPT)
    with pytest.raises(OverBudgetError):
        customer.reserve(6, RECEIPT)
    ledger.release(customer.reserve(2, RECEIPT))
    customer.charge(2, RECEIPT)
    assert customer.used == 2


@pytest.mark.parametrize(
    ("receipt", "lifetime"), [(RECEIPT, "RECEIPT_SECONDS"), (RETRY, "KEYLESS_RECEIPT_SECONDS")]
)
def test_a_receipt_expires(customer, monkeypatch, receipt, lifetime):
    monkeypatch.setattr(f"service.ledger.leases.{lifetime}", -1)
    for _ in range(2):
        customer.charge(1, receipt)
    assert customer.used == 2


def test_without_a_key_only_a_retry_of_a_charged_request_is_free(customer):
    customer.charge(1, RETRY)
    customer.charge(1, FIRST)
    assert customer.used == 2
    for _ in range(FREE_REPEATS):
        customer.charge(1, RETRY)
    assert customer.used == 2
    customer.charge(1, RETRY)
    assert customer.used == 3


@pytest.mark.parametrize("order", [1, -1], ids=["first ends first", "retry ends first"])
def test_a_retry_and_its_open_attempt_are_charged_once(ledger, customer, order):
    for lease in [customer.reserve(2, FIRST), customer.reserve(2, RETRY)][::order]:
        ledger.commit(lease)
    assert customer.used == 2
    customer.charge(3)  # Neither has left a reservation.


def test_a_dead_attempt_does_not_block_its_retry(ledger, customer):
    customer.reserve(5, FIRST)
    customer.charge(5, RETRY)
    assert customer.used == 5


def test_one_retry_does_not_pay_for_two_open_attempts(ledger, customer):
    first, second = customer.reserve(1, FIRST), customer.reserve(1, FIRST)
    customer.charge(1, RETRY)
    for lease in (first, second):
        ledger.commit(lease)
    assert customer.used == 2


def test_a_free_retry_counts_against_the_rate_limit(ledger, name):
    customer = Customer(ledger, name, None, 2)
    for receipt in (FIRST, RETRY):
        customer.charge(1, receipt)
    with pytest.raises(RateLimitedError):
        customer.reserve(1, RETRY)


def test_purchases_are_recorded_by_day_model_and_registration(ledger, name):
    slot = Customer(ledger, name).slot
    items = [("b", "r1", "2026-01-02"), ("a", "", "2026-01-02"), ('"b" é', "r2", "2026-01-01")]
    for item in (*items, items[0]):
        ledger.commit(Lease(slot, 3, 30, None, *item))
    for _ in range(2):
        ledger.commit(Lease(slot, 1, 30, RECEIPT, *items[1]))
    assert ledger.purchases(slot) == [
        (slot, "2026-01-01", '"b" é', "r2", 3),
        (slot, "2026-01-02", "a", "", 4),
        (slot, "2026-01-02", "b", "r1", 6),
    ]


def test_a_rate_limit_allows_a_minutes_images_at_once(ledger, name):
    customer = Customer(ledger, name, None, 3)
    for _ in range(3):
        customer.charge(1)
    with pytest.raises(RateLimitedError) as refused:
        customer.reserve(2)
    assert 20 < int(refused.value.headers["Retry-After"]) <= 40
    ledger.limit_rate(name, None)
    customer.charge(100)


def test_a_request_above_the_rate_limit_passes_and_leaves_a_debt(ledger, name):
    customer = Customer(ledger, name, None, 3)
    customer.charge(30)
    with pytest.raises(RateLimitedError) as refused:
        customer.reserve(3)
    assert 540 < int(refused.value.headers["Retry-After"]) <= 600


def test_redis_undoes_a_call_whose_reply_was_lost_or_that_comes_late(tmp_path):
    with redis_server(tmp_path) as redis:
        ledger = open_ledger(tmp_path, redis.url)
        customer = Customer(ledger, "acme", 5)
        for receipt in (None, RECEIPT, FIRST):
            unheard = customer.reserve(2, receipt)
            ledger.commit(unheard)
            for _ in range(2):
                ledger.release(unheard)
            with pytest.raises(LedgerUnavailableError):
                ledger.commit(unheard)
            assert customer.used == 0
            assert ledger.purchases(customer.slot) == []

        unheard = customer.reserve(2, RECEIPT)
        ledger.commit(unheard)
        customer.charge(2, RECEIPT)  # The retry is answered, so the charge must stand.
        ledger.release(unheard)
        assert customer.used == 2

        unheard = customer.reserve(1, FIRST)
        ledger.commit(unheard)
        customer.charge(1, RETRY)
        customer.charge(1, FIRST)  # This renews the receipt, which hides that it was used.
        ledger.release(unheard)
        assert customer.used == 4


@pytest.mark.parametrize(
    ("setting", "wrong", "right"),
    [
        ("appendonly", "no", "yes"),
        ("appendfsync", "everysec", "always"),
        ("no-appendfsync-on-rewrite", "yes", "no"),
        ("maxmemory-policy", "allkeys-lru", "noeviction"),
    ],
)
def test_a_redis_that_can_forget_is_warned_of(tmp_path, caplog, setting, wrong, right):
    with redis_server(tmp_path) as redis, Redis.from_url(redis.url) as client:
        open_ledger(tmp_path, redis.url)
        assert caplog.text == ""
        client.config_set(setting, wrong)
        open_ledger(tmp_path, redis.url)
    assert f"Run it with --{setting} {right}." in caplog.text
