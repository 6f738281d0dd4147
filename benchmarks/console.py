"""How long the console's pages take in a browser, on a large ledger in SQLite and in Redis.

python -m benchmarks.console [--accounts 100000] [--buyers 1000] [--store sqlite] [--store redis]
"""

import argparse
import random
import shutil
import statistics
import tempfile
from collections import Counter
from contextlib import ExitStack, suppress
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import NamedTuple

import httpx
import psutil
from playwright.sync_api import Page, sync_playwright

from benchmarks import servers
from encoderguard.api.keys import hash_key, new_key
from encoderguard.terminal.output import show, show_notice, table
from service.ledger import open_ledger
from service.ledger.interface import Ledger
from service.ledger.rows import AccountRow, Alert, Change, Purchase, SlotGrant

_DAYS = 365
_MODELS = ("search", "products")
_ALERTS = 1000


def account_name(slot: int) -> str:
    """Return the name that `fill_ledger` gives the account with this slot."""
    return f"customer {slot:06}"


def fill_ledger(ledger: Ledger, accounts: int, buyers: int) -> None:
    """Write accounts, each with a logged change, and alerts. `buyers` buy two models every day."""
    draw, now = random.Random(0), datetime.now(UTC)
    opened = (now - timedelta(days=_DAYS)).timestamp()
    days = [(now - timedelta(days=back)).date().isoformat() for back in range(_DAYS)]
    purchases = [
        Purchase(slot, day, model, "", draw.randint(1, 500))
        for slot in range(buyers)
        for day in days
        for model in _MODELS
    ]
    used: Counter[int] = Counter()
    for purchase in purchases:
        used[purchase.slot] += purchase.images
    names = list(enumerate(map(account_name, range(accounts))))
    evidence = "An alert that the benchmark wrote."
    rows = {
        "accounts": [
            AccountRow(slot, name, hash_key(new_key()), 10**7, used[slot], opened_at=opened)
            for slot, name in names
        ],
        "slot_grants": [SlotGrant(slot, name, opened, None) for slot, name in names],
        "purchases": purchases,
        "changes": [Change(opened, "admin", name, "create", "{}") for _, name in names],
        "alerts": [
            Alert(f"alert_{slot}", now.timestamp(), name, "sudden_sweep", _MODELS[0], evidence)
            for slot, name in names[:_ALERTS]
        ],
    }
    ledger.replace(lambda snapshot: snapshot.model_copy(update=rows))


def _pages(accounts: int) -> dict[str, tuple[str, str]]:
    """Return, by its name, each page's address and an element that only its content has."""
    buyer, last_page = account_name(0), (accounts + 24) // 25
    return {
        "Usage, 30 days": ("", ".chart"),
        "Usage, 12 months": ("?range=12m", ".chart"),
        "Accounts": ("accounts", "tbody tr"),
        "Accounts, last page": (f"accounts?page={last_page}", "tbody tr"),
        "Accounts, a search": ("accounts?search=99", "tbody tr"),
        "One account, 12 months": (f"account?name={buyer}&range=12m", ".chart"),
        "Alerts": ("alerts", ".alerts li"),
        "Changes": ("changes", "tbody tr"),
        "Changes, last page": (f"changes?page={last_page}", "tbody tr"),
    }


# Resolves to the milliseconds from the start of the navigation until the element has been painted.
_WHEN_PAINTED = """selector => new Promise((resolve, reject) => {
  const look = () => {
    const failure = document.querySelector("main [role=alert]");
    if (failure) reject(new Error(failure.textContent));
    else if (!document.querySelector(selector)) requestAnimationFrame(look);
    else requestAnimationFrame(() => resolve(performance.now()));
  };
  look();
})"""


class Load(NamedTuple):
    """The cost of one load of a page."""

    seconds: float
    cpu_seconds: float
    """Of the browser, the console and any Redis together. A busy machine hardly changes it."""


def _cpu_seconds() -> float:
    """Return the CPU time of all processes that this one has started, and of those they have."""
    total = 0.0
    for process in psutil.Process().children(recursive=True):
        with suppress(psutil.NoSuchProcess):
            total += sum(process.cpu_times()[:4])
    return total


def _load(page: Page, url: str, selector: str) -> Load:
    """Time a whole load of a page, with its scripts, its requests and its drawing."""
    page.goto("about:blank")
    before = _cpu_seconds()
    page.goto(url, wait_until="commit")
    return Load(page.evaluate(_WHEN_PAINTED, selector) / 1000, _cpu_seconds() - before)


def _export(server: servers.Server) -> Load:
    """Time the download of all accounts' usage in the last 31 days, as CSV."""
    start, before = datetime.now(UTC).date() - timedelta(days=30), _cpu_seconds()
    url = f"{server.url}/admin/v1/usage?format=csv&start={start}"
    response = httpx.get(url, headers=server.headers, trust_env=False, timeout=120)
    return Load(response.raise_for_status().elapsed.total_seconds(), _cpu_seconds() - before)


def _time_console(server: servers.Server, accounts: int, loads: int) -> dict[str, list[Load]]:
    """Return the cost of each load of each page, and of each export of a month's CSV."""
    with (
        sync_playwright() as playwright,
        playwright.chromium.launch(executable_path=shutil.which("chromium")) as browser,
    ):
        page = browser.new_page()
        page.goto(f"{server.url}/#/alerts")
        page.get_by_label("Admin key").fill(server.key or "")
        page.keyboard.press("Enter")
        page.wait_for_selector(".alerts")
        costs = {
            name: [_load(page, f"{server.url}/#/{where}", shown) for _ in range(loads)]
            for name, (where, shown) in _pages(accounts).items()
        }
    return costs | {"CSV of 31 days": [_export(server) for _ in range(loads)]}


def measure(store: str, accounts: int, buyers: int, loads: int) -> dict[str, list[Load]]:
    """Fill a new ledger in a store, and return the cost of each load of each page."""
    with tempfile.TemporaryDirectory() as folder, ExitStack() as stack:
        url = stack.enter_context(servers.redis_server(folder)) if store == "redis" else None
        show_notice(f"Filling the ledger in {store}.")
        fill_ledger(open_ledger(Path(folder), url), accounts, buyers)
        options = ["--redis", url] if url else ["--state", folder]
        return _time_console(stack.enter_context(servers.console(*options)), accounts, loads)


def main() -> None:
    """Print the median and the slowest load of each page, in each store."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--accounts", type=int, default=100_000)
    parser.add_argument("--buyers", type=int, default=1000, help="Accounts with a year of usage.")
    parser.add_argument("--loads", type=int, default=5, help="How often to load each page.")
    parser.add_argument("--store", action="append", choices=["sqlite", "redis"])
    given = parser.parse_args()
    if not 1 <= given.buyers <= given.accounts or given.accounts < 100 or given.loads < 1:
        parser.error("Give at least 100 accounts and 1 load, and from 1 buyer to all of them.")
    for store in given.store or ["sqlite", "redis"]:
        rows = []
        for name, loads in measure(store, given.accounts, given.buyers, given.loads).items():
            seconds, cpu_seconds = zip(*loads, strict=True)
            figures = statistics.median(seconds), max(seconds), statistics.median(cpu_seconds)
            rows.append([name, *(f"{each:.2f}" for each in figures)])
        header = [store, "Median, s", "Slowest, s", "Median CPU time, s"]
        show({}, [table(header, rows)], as_json=False)


if __name__ == "__main__":
    main()
