"""Monthly quotas, changing limits, and usage reports, in both ledgers."""

import csv
import io
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from pathlib import Path

import pytest

from service.ledger.errors import BudgetReservedError, OverBudgetError
from service.ledger.leases import Lease, Receipt
from service.ledger.period import Period, today
from service.ledger.usage import UsageRow, usage_by_account, usage_csv
from tests.harness.arbitration import FIXTURES
from tests.harness.samples import random_images
from tests.harness.service import as_base64, error_of


def reserve(ledger, name, images, day=None, model="m", registration="", receipt=None):
    slot = ledger.account(name).slot
    lease = Lease(slot, images, 600, receipt, model, registration, day or today())
    ledger.reserve(lease)
    return lease


def charge(ledger, *arguments, **options):
    ledger.commit(reserve(ledger, *arguments, **options))


@pytest.fixture
def ledger(empty_ledger):
    return empty_ledger


@pytest.fixture
def history(ledger):
    """A ledger in which two of three accounts bought around the end of January."""
    for name in ("acme", "Bolt", "idle"):
        ledger.create(name)
    charge(ledger, "acme", 1, "2025-01-30")
    charge(ledger, "acme", 2, "2025-01-31", registration="old")
    charge(ledger, "acme", 4, "2025-01-31", registration="new")
    charge(ledger, "acme", 8, "2025-01-31", model="other model")
    charge(ledger, "Bolt", 16, "2025-01-31")
    charge(ledger, "acme", 32, "2025-02-01")
    return ledger


def test_a_quota_counts_one_calendar_month(ledger):
    ledger.create("acme", monthly=5)
    charge(ledger, "acme", 2, "2024-12-01")
    charge(ledger, "acme", 2, "2024-12-31", model="other")
    with pytest.raises(OverBudgetError, match=r"quota for 2024-12 \(UTC\) has 1 remaining"):
        reserve(ledger, "acme", 2, "2024-12-31")
    for day in ("2025-01-01", "2023-12-31"):
        charge(ledger, "acme", 5, day)
    charge(ledger, "acme", 3)
    account = ledger.account("acme")
    assert (account.used, account.used_this_month, account.remaining) == (17, 3, 2)
    assert ledger.accounts() == [account]


def test_the_tighter_of_budget_and_quota_refuses(ledger):
    ledger.create("acme", 7, monthly=5)
    lease = reserve(ledger, "acme", 4, "2025-01-31")
    with pytest.raises(BudgetReservedError, match="quota for 2025-01"):
        reserve(ledger, "acme", 2, "2025-01-31")
    ledger.commit(lease)
    with pytest.raises(OverBudgetError, match="budget has 3 remaining"):
        reserve(ledger, "acme", 4, "2025-02-01")
    assert ledger.account("acme").remaining == 3


def test_a_request_that_spans_midnight_neither_blocks_the_new_month_nor_is_blocked(ledger):
    ledger.create("acme", monthly=5)
    leases = [reserve(ledger, "acme", 5, day) for day in ("2025-01-31", "2025-02-01")]
    for lease in leases:
        ledger.commit(lease)
    assert ledger.account("acme").used == 10


def test_a_retry_is_free_after_the_quota_is_spent(ledger):
    ledger.create("acme", monthly=3)
    for _ in range(2):
        charge(ledger, "acme", 3, receipt=Receipt("key", "body"))
    assert usage_by_account(ledger, Period()) == [(today(), "acme", "m", 3)]


def test_racing_replicas_fill_each_months_quota_exactly(store, ledger):
    ledger.create("acme", monthly=20)
    replicas, days = [store.open() for _ in range(4)], ["2025-01-31", "2025-02-01"]

    def buy(turn):
        while True:
            with suppress(BudgetReservedError):
                with suppress(OverBudgetError):
                    charge(replicas[turn % 4], "acme", 1, days[turn // 4 % 2])
                return

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(buy, range(64)))
    assert ledger.daily_totals(Period()) == [(day, "m", 20) for day in days]
    assert ledger.account("acme").used == 40


@pytest.mark.parametrize("limit", ["budget", "monthly"])
def test_a_limit_can_be_set_lowered_below_the_usage_and_lifted(cli, store, ledger, limit):
    def set_to(value):
        return cli.json("keys", "set", "acme", f"--{limit}", value, *store.options)

    ledger.create("acme", rate_limit=10**6)
    charge(ledger, "acme", 6)
    assert set_to(10)["remaining"] == 4
    open_request = reserve(ledger, "acme", 2)
    assert set_to(3)["remaining"] == 0
    with pytest.raises(OverBudgetError, match="has 0 remaining"):
        ledger.commit(open_request)
    lifted = set_to("none")
    assert (lifted[limit], lifted["remaining"], lifted["rate_limit"]) == (None, None, 10**6)
    charge(ledger, "acme", 100)


def test_a_refused_change_sets_none_of_its_limits(cli):
    cli.json("keys", "create", "acme", "--budget", 5, "--monthly", 4)
    for options, cause in (
        ([], "Give the limit"),
        (["--budget", 9, "--monthly", -1], "monthly quota is from 0"),
        (["--budget", 9, "--monthly", "1.5"], "--monthly takes a whole number"),
        (["--budget", 10**16], "budget is from 0"),
        (["--rate-limit", 0], "rate limit is from 1"),
    ):
        assert cause in cli.refusal("keys", "set", "acme", *options)
    assert "no account" in cli.refusal("keys", "set", "nobody", "--budget", 1)
    (account,) = cli.json("keys", "list")["accounts"]
    assert (account["budget"], account["monthly"]) == (5, 4)


def test_a_report_includes_both_of_its_ends_and_adds_up_registrations(history):
    last_day = Period.parse("2025-01-31", "2025-01-31")
    assert usage_by_account(history, last_day) == [
        ("2025-01-31", "Bolt", "m", 16),
        ("2025-01-31", "acme", "m", 6),
        ("2025-01-31", "acme", "other model", 8),
    ]
    assert history.daily_totals(last_day) == [
        ("2025-01-31", "m", 22),
        ("2025-01-31", "other model", 8),
    ]
    assert usage_by_account(history, Period(), history.account("idle")) == []
    assert history.top_accounts("2025-01", 5) == [("Bolt", 16), ("acme", 15)]
    assert history.top_accounts("2025-01", 1) == [("Bolt", 16)]


def test_the_totals_survive_a_restore(history):
    def totals():
        return history.daily_totals(Period()), history.top_accounts("2025-01", 5)

    before = totals()
    history.replace(lambda snapshot: snapshot)
    assert totals() == before


def test_a_charge_whose_reply_was_lost_is_in_every_total_or_in_none(ledger):
    ledger.create("acme", monthly=5)
    lease = reserve(ledger, "acme", 5)
    ledger.commit(lease)
    ledger.release(lease)  # Redis takes the charge back. SQLite loses no reply, and keeps it.
    account = ledger.account("acme")
    assert account.used_this_month == account.used
    assert sum(each.used for each in ledger.daily_totals(Period())) == account.used
    assert len(ledger.top_accounts(lease.month, 5)) == bool(account.used)


def test_the_usage_command(cli, store, history):
    def used(*options):
        return cli.json("keys", "usage", *options, *store.options)["used"]

    assert used() == 63
    assert used("--from", "2025-01-31") == 62
    assert used("--to", "2025-01-31") == 31
    assert used("Bolt") == 16
    assert "No usage" in cli.text("keys", "usage", "--from", "2025-02-02", *store.options)
    assert cli.text("keys", "usage", *store.options).split()[-2:] == ["Total", "63"]
    text = cli.text("keys", "usage", "--from", "2025-02-01", "--csv", *store.options)
    assert text == 'account,date,model,used\n"acme","2025-02-01","m",32\n'


def test_the_usage_command_refuses_mistakes(cli):
    assert "no ledger" in cli.refusal("keys", "set", "acme", "--budget", 1)
    assert "no ledger" in cli.refusal("keys", "usage")
    cli.json("keys", "list")
    assert "no accounts" in cli.refusal("keys", "usage")
    assert "no account 'acme'" in cli.refusal("keys", "log", "acme")
    cli.json("keys", "create", "acme")
    for options, cause in (
        (["--from", "01/02/2025"], "not a date"),
        (["--to", "2025-02-30"], "not a date"),
        (["--from", ""], "not a date"),
        (["--from", "2025-02-02", "--to", "2025-02-01"], "after its end"),
        (["--csv", "--json"], "not both"),
        (["nobody"], "no account"),
    ):
        assert cause in cli.refusal("keys", "usage", *options)


@pytest.mark.parametrize(
    ("names", "prefix"),
    [
        (["=1+1", "+1", "-1", "@SUM(A1)", "\uff1d1", "'quoted", '"=1'], "'"),
        (["007", "1e5", "2025-01-02", "(5)", "$5", "TRUE", "May 5", "MARCH1"], "'"),
        (["acme", "Søn, 'x'", 'a"b', "a;=1+1", "Mayfair 5 Ltd", "True North", "株式会社"], ""),
    ],
)
def test_names_stay_text_in_a_spreadsheet(names, prefix):
    text = usage_csv(UsageRow("2025-01-02", name, name, 1) for name in names)
    rows = list(csv.DictReader(io.StringIO(text)))
    assert [row["account"] for row in rows] == [prefix + name for name in names]
    assert [row["model"] for row in rows] == [prefix + name for name in names]
    for name, line in zip(names, text.splitlines()[1:], strict=True):
        assert next(csv.reader([line], delimiter=";"))[0].startswith(prefix + name)


def test_a_released_ledgers_totals_are_reported_without_a_day(cli):
    Path("state").mkdir()
    with closing(sqlite3.connect("state/ledger.sqlite")) as database:
        database.executescript((FIXTURES / "ledger-0003.sql").read_text())
    assert cli.json("keys", "set", "acme", "--monthly", 5)["remaining"] == 5
    assert cli.json("keys", "usage")["undated"] == [{"account": "acme", "used": 4}]
    assert "4 more images" in cli.run("keys", "usage", "--csv").err
    assert cli.json("keys", "usage", "--from", "2999-01-01")["undated"] == []


def test_a_report_warns_of_a_restore_within_its_period(cli, store, history):
    cli.json("backup", *store.options, "--out", "a.backup")
    cli.json("restore", "a.backup", "--force", *store.options)
    assert "A restore lost" in cli.run("keys", "usage", "--csv", *store.options).err
    assert cli.json("keys", "usage", "--to", "2025-02-01", *store.options)["warnings"] == []


def test_a_customer_meets_its_quota_and_reads_its_own_days(serving, history):
    running = serving(history)
    history.update("acme", monthly=4)
    http = running.customer("newcomer")
    http.headers["Authorization"] = f"Bearer {history.rotate('acme')}"
    three = {"input": [as_base64(image) for image in random_images(3)]}
    assert http.post("/v1/embeddings", json=three).status_code == 200
    refusal = error_of(http.post("/v1/embeddings", json=three), 429)
    assert refusal["code"] == "insufficient_quota"
    assert http.get("/v1/usage", params={"start": "2025-02-01"}).json() == {
        "budget": None,
        "used": 50,
        "remaining": 1,
        "monthly": 4,
        "used_this_month": 3,
        "days": [
            {"date": "2025-02-01", "model": "m", "used": 32},
            {"date": today(), "model": "default", "used": 3},
        ],
    }
    days = http.get("/v1/usage", params={"end": "2025-01-31"}).json()["days"]
    assert [day["used"] for day in days] == [1, 6, 8]
    for dates in ({"start": "yesterday"}, {"start": "2025-02-02", "end": "2025-02-01"}):
        assert error_of(http.get("/v1/usage", params=dates), 400)["code"] == "invalid_request"
