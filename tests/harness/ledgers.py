"""Filling a ledger without a service, and checking whom it names."""

import time
from datetime import UTC, datetime, timedelta

from service.ledger.holders import Trace, find_holders
from service.ledger.leases import Lease, Receipt
from service.ledger.period import Period
from service.ledger.rows import ServedRegistration

RECEIPT = Receipt("k", "body")
REGISTRATION = "registration_1"
DAY = timedelta(days=1)


def serve(ledger, slots=100_000):
    ledger.record_registration(ServedRegistration(REGISTRATION, slots, time.time()))


def buy(ledger, name, images=500, registration=REGISTRATION, **day):
    ledger.commit(Lease(ledger.account(name).slot, images, 30, None, "m", registration, **day))


def holder_of(ledger, slot, *, registered=-DAY, decided=timedelta(0), is_chosen=True):
    now = datetime.now(UTC)
    trace = Trace([slot], REGISTRATION, 0.01, now + registered, now + decided)
    (holder,) = find_holders(ledger, trace, is_chosen=is_chosen)
    return holder


def assert_names(holder, name, *warnings):
    assert (holder.account and holder.account.name) == name
    assert len(holder.warnings) == len(warnings), holder.warnings
    for expected, found in zip(warnings, holder.warnings, strict=True):
        assert expected in found


def opened(ledger, name):
    return ledger.authenticate(ledger.create(name)).slot


def assert_is_the_frozen_ledger(ledger):
    """Check for the ledger in service-1.backup, ledger-0005.sql and redis-ledger-5.json."""
    acme, revoked = ledger.accounts()
    assert ledger.authenticate("eg_first") == acme
    assert (acme.slot, acme.other_slots) == (2000, (17,))
    assert (acme.budget, acme.used, acme.rate_limit) == (1000, 4, 600)
    assert (acme.route, acme.coverage) == ("embeddings", 0.25)
    assert acme.exempt is True
    assert revoked.revoked is True
    assert ledger.purchases(2000) == [(2000, "2026-01-02", "m", "registration_1", 4)]
    assert (acme.opened_at, revoked.opened_at) == (1767355200, 1767355201)
    assert ledger.daily_totals(Period()) == [("2026-01-02", "m", 4)]
    assert ledger.top_accounts("2026-01", 5) == [("acme", 4)]
    assert [each.drawn_below for each in ledger.slot_grants()] == [None, 100_000, 1000]
    assert [each[:2] for each in ledger.registrations()] == [("registration_1", 1000)]
    assert ledger.restores()[0] == (1.0, 2.0)
    assert ledger.secret() == "5a" * 32
    assert ledger.fill_buckets(2000, "grid", 12, [3, 4, 11]) == 4
    ledger.commit(Lease(2000, 4, 30, RECEIPT))
    assert ledger.account("acme").used == 4


def assert_is_the_frozen_ledger_with_alerts(ledger):
    """Check for the ledger in service-2.backup, ledger-0006.sql and redis-ledger-6.json."""
    assert_is_the_frozen_ledger(ledger)
    assert ledger.account("acme").monthly == 300
    newer, older = ledger.changes("acme", 0, 5).items
    assert (newer.action, older[1:]) == (
        "close_alert",
        ("admin", "acme", "update", '{"monthly": 300}'),
    )
    still_open, closed = ledger.alerts.page(only_open=False, offset=0, limit=5).items
    assert ledger.alerts.undelivered() == [still_open]
    assert closed[3:7] == ("foreign_images", "m", "The first evidence.", '{"queries": 64}')
    assert closed[7:] == (1767355208, "admin", 1767355207)
