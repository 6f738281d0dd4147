"""The console's main jobs, in Chromium."""

import re
import shutil
import time
from urllib.parse import quote

import httpx
import pytest
from playwright.sync_api import expect, sync_playwright

from service.ledger import open_ledger
from service.ledger.interface import SQLITE_FILE
from service.ledger.period import today
from service.ledger.rows import Restore
from tests.harness.ledgers import buy
from tests.harness.processes import unavailable
from tests.harness.scripted_server import scripted_server
from tests.service.console.conftest import HARD_NAMES, KEYS, bearer, console_in_thread, raise_alert

pytestmark = pytest.mark.slow
expect.set_options(timeout=60_000)

STORED_TOKEN = "JSON.parse(localStorage['encoderguard-session']).token"


@pytest.fixture(scope="module")
def browser():
    chromium = shutil.which("chromium") or unavailable("Chromium is not installed.")
    with (
        sync_playwright() as playwright,
        playwright.chromium.launch(executable_path=chromium) as it,
    ):
        yield it


@pytest.fixture
def ledger(tmp_path):
    return open_ledger(tmp_path)


@pytest.fixture
def admin(ledger):
    with console_in_thread(ledger) as client:
        yield client


@pytest.fixture
def page(browser, admin):
    """The login page. A script error, a pop-up or a request to another host fails the test."""
    with browser.new_context(base_url=admin.page_url) as context:
        page, faults, urls = context.new_page(), [], []
        page.on("pageerror", lambda error: faults.append(error))
        page.on("dialog", lambda dialog: faults.append(dialog.message) or dialog.dismiss())
        page.on("console", lambda line: "Policy" in line.text and faults.append(line.text))
        page.on("request", lambda request: urls.append(request.url))
        page.goto("/")
        yield page
    assert faults == []
    assert [url for url in urls if not url.startswith(admin.page_url)] == []


def submit(page, *texts):
    """Type in the focused field and those after it, and press Enter."""
    for number, text in enumerate(texts, 1):
        page.keyboard.type(text)
        page.keyboard.press("Enter" if number == len(texts) else "Tab")


def log_in(page, key=KEYS[0].key):
    expect(page.get_by_label("Admin key")).to_be_focused()
    submit(page, key)


def visit(page, address, heading):
    page.goto(f"/#/{address}")
    expect(page.locator("h1")).to_contain_text(heading)


def enter(page):
    log_in(page)
    expect(page.locator("h1")).to_have_text("Usage")


def press(page, label):
    """Reach a button or a link with the Tab key, and press Enter on it."""
    expect(page.locator("main")).not_to_have_attribute("aria-busy", "true")
    for _ in range(80):
        if page.evaluate("document.activeElement.textContent") == label:
            return page.keyboard.press("Enter")
        page.keyboard.press("Tab")
    return pytest.fail(f"The Tab key does not reach {label!r}.")


def take_key(page):
    key = page.get_by_label("API key").input_value()
    press(page, "Done")
    expect(page.locator("dialog")).to_have_count(0)
    assert key not in page.content()
    return key


def test_only_an_admin_logs_in_and_logging_out_ends_the_session(page, admin, ledger):
    log_in(page, ledger.create("acme"))
    expect(page.get_by_role("alert")).to_contain_text("not an admin key")
    enter(page)
    assert KEYS[0].key not in page.evaluate("JSON.stringify([localStorage, sessionStorage])")
    token = page.evaluate(STORED_TOKEN)
    page.reload()
    expect(page.locator("#admin")).to_have_text("alice")
    page.get_by_role("button", name="Log out").click()
    expect(page.get_by_label("Admin key")).to_be_visible()
    assert admin.get("/accounts", headers=bearer(token)).status_code == 401


def test_an_accounts_whole_life_by_keyboard(page, ledger):
    enter(page)
    press(page, "Create the first account")
    submit(page, "acme", "900", "300")
    first_key = take_key(page)
    created = ledger.authenticate(first_key)
    assert (created.name, created.budget, created.monthly) == ("acme", 900, 300)
    expect(page.locator("h1")).to_have_text("acme Active")

    press(page, "Top up")
    submit(page, "50")
    expect(page.locator(".figures")).to_contain_text("total budget of 950")

    press(page, "Change limits")
    ledger.update("acme", rate_limit=60)  # Another admin's change, which the dialog must keep.
    page.keyboard.press("Control+A")
    page.keyboard.press("Delete")
    submit(page, "", "20")
    expect(page.locator(".figures")).to_contain_text("no total budget")
    changed = ledger.account("acme")
    assert (changed.budget, changed.monthly, changed.rate_limit) == (None, 20, 60)
    expect(page.get_by_role("button", name="Change limits")).to_be_focused()

    press(page, "Rotate key")
    press(page, "Rotate key")
    second_key = take_key(page)
    assert ledger.authenticate(first_key) is None
    expect(page.get_by_role("region", name="Changes")).to_contain_text("Rotate")

    press(page, "Revoke key")
    page.keyboard.press("Enter")  # The focus starts on Cancel.
    expect(page.locator("dialog")).to_have_count(0)
    assert ledger.authenticate(second_key)
    press(page, "Revoke key")
    press(page, "Revoke key")
    expect(page.locator("h1")).to_have_text("acme Revoked")
    assert ledger.authenticate(second_key) is None


def test_a_refused_form_says_why_and_keeps_what_was_typed(page, ledger):
    ledger.create("acme")
    enter(page)
    visit(page, "accounts", "Accounts")
    press(page, "New account")
    submit(page, "acme", "900")
    expect(page.get_by_role("dialog")).to_contain_text("exists")
    expect(page.get_by_label("Total budget")).to_have_value("900")


def test_accounts_are_paged_and_searched(page, ledger):
    for number in range(30):
        ledger.create(f"shop {number:02}")
    enter(page)
    visit(page, "accounts", "Accounts")
    names = page.locator("tbody a")
    expect(names).to_have_count(25)
    press(page, "Next")
    expect(names).to_have_text([f"shop {number}" for number in range(25, 30)])
    page.get_by_role("searchbox").fill("P 07")
    page.keyboard.press("Enter")
    expect(names).to_have_text(["shop 07"])
    submit(page, "x")
    expect(page.locator("main")).to_contain_text("No account matches “P 07x”")


def test_usage_is_drawn_listed_and_exported(page, ledger):
    for name, images in [("acme", 1500), ("other", 300)]:
        ledger.create(name)
        buy(ledger, name, images)
    enter(page)
    expect(page.get_by_role("img", name="1,800 images in 30 days")).to_be_visible()
    bar = page.get_by_title(f"{today()}: 1,800 images").locator("div")
    expect(bar).to_have_attribute("style", "height: 90%;")
    press(page, "12 months")
    expect(page.locator(".bar")).to_have_count(12)
    press(page, "acme")
    expect(page.get_by_role("img", name="1,500 images")).to_be_visible()
    press(page, "Export CSV")
    with page.expect_download() as download:
        press(page, "Download")
    assert download.value.path().read_text().splitlines() == [
        "\ufeffaccount,date,model,used",
        f'"acme","{today()}","m",1500',
    ]


def test_an_export_warns_of_purchases_that_a_restore_lost(page, ledger):
    ledger.create("acme")
    lost = [Restore(time.time() - 60, time.time())]
    ledger.replace(lambda snapshot: snapshot.model_copy(update={"restores": lost}))
    enter(page)
    press(page, "Export CSV")
    with page.expect_download():
        press(page, "Download")
    expect(page.get_by_role("dialog")).to_contain_text("A restore lost any purchases")


def test_an_alert_is_shown_and_closed(page, ledger):
    ledger.create("acme")
    alert = raise_alert(ledger, "acme")
    enter(page)
    page.get_by_role("link", name="Alerts 1").click()
    expect(page.locator("h1")).to_have_text("Alerts")
    expect(page.locator(".alerts")).to_contain_text(alert.evidence)
    press(page, "Close alert")
    expect(page.locator("main")).to_contain_text("No open alerts")
    visit(page, "account?name=acme", "acme")
    expect(page.locator(".alerts")).to_contain_text("closed by alice")


def test_every_name_stays_text_and_every_page_fits_a_phone(page, ledger):
    for name in HARD_NAMES:
        ledger.create(name, 10**15, 10**15, monthly=10**15)
        buy(ledger, name)
        raise_alert(ledger, name)
    page.set_viewport_size({"width": 320, "height": 640})
    enter(page)

    def assert_fits():
        assert page.evaluate("document.documentElement.scrollWidth") <= 320, page.url
        assert page.locator("main :is(script, img)").count() == 0

    assert_fits()
    for address in ("changes", "alerts", "accounts"):
        visit(page, address, address.title())
        assert set(page.locator("main a bdi").all_text_contents()) == set(HARD_NAMES)
        assert_fits()
    for name in HARD_NAMES:
        page.get_by_role("link", name=name, exact=True).click()
        expect(page.locator("h1 bdi")).to_have_text(name)
        assert_fits()
        visit(page, "accounts", "Accounts")


def test_an_ended_session_leads_to_the_login_and_back(page, admin):
    enter(page)
    admin.delete("/session", headers=bearer(page.evaluate(STORED_TOKEN)))
    visit(page, "changes", "Log in")
    expect(page.locator("main")).to_contain_text("Your session has ended")
    log_in(page)
    expect(page.locator("main")).to_contain_text("No changes recorded")


def test_each_failure_is_explained(page, tmp_path):
    enter(page)
    visit(page, f"account?name={quote('<b>')}", "There is no such account")
    visit(page, "nowhere", "There is no such page")
    (tmp_path / SQLITE_FILE).rename(tmp_path / "aside")
    visit(page, "accounts", "The accounts cannot be read")
    (tmp_path / "aside").rename(tmp_path / SQLITE_FILE)
    press(page, "Try again")
    expect(page.locator("main")).to_contain_text("no accounts yet")
    page.context.set_offline(True)
    visit(page, "alerts", "The console cannot be reached")


def test_another_sites_form_cannot_use_the_session(page, admin, ledger):
    key = ledger.create("acme")
    enter(page)
    form = f'<form method=post action="{admin.base_url}accounts/acme/revoke"><button>Go</button>'
    with scripted_server(lambda _: httpx.Response(200, html=form)) as other_site:
        tab = page.context.new_page()
        tab.goto(other_site.url)
        with tab.expect_response(re.compile("revoke")) as forged:
            tab.get_by_role("button").click()
    assert forged.value.status == 401
    assert ledger.authenticate(key)
