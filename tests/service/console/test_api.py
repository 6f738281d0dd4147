"""The admin API, over HTTP and on both ledgers."""

import csv
import io
from urllib.parse import quote

import pytest

from tests.harness.ledgers import buy
from tests.service.console.conftest import HARD_NAMES, KEYS, bearer, raise_alert

SETTINGS = {"budget": 900, "monthly": 300, "rate_limit": 60, "exempt": True, "route": "classify"}


def answer(response):
    assert response.status_code == 200, response.text
    return response.json()


def refusal(response):
    return response.status_code, response.json()["error"]["code"]


def test_a_new_account_has_its_settings_and_a_working_key(api, empty_ledger):
    created = answer(api.post("/accounts", json={"name": "acme", **SETTINGS}))
    assert SETTINGS.items() <= created.items()
    assert empty_ledger.authenticate(created.pop("key")).name == "acme"
    assert answer(api.get("/accounts/acme")) == created
    assert refusal(api.post("/accounts", json={"name": "acme"})) == (409, "account_exists")


def test_accounts_are_listed_as_the_command_lists_them(api, empty_ledger, store, cli):
    empty_ledger.create("acme", 10, monthly=5)
    buy(empty_ledger, "acme", 3)
    listed = cli.json("keys", "list", *store.options)["accounts"]
    assert answer(api.get("/accounts"))["accounts"] == listed


def test_accounts_are_searched_and_paged(api, empty_ledger):
    for name in ("Shop C", "other", "shop b", "SHOP A"):
        empty_ledger.create(name)
    page = answer(api.get("/accounts?search=shop&offset=1&limit=1"))
    assert [each["name"] for each in page["accounts"]] == ["shop b"]
    assert page["total"] == 3


def test_null_lifts_a_limit_and_an_absent_field_stays(api):
    api.post("/accounts", json={"name": "acme", **SETTINGS})
    change = {"budget": None, "monthly": 0}
    assert (SETTINGS | change).items() <= answer(api.patch("/accounts/acme", json=change)).items()


def test_top_up_rotate_revoke_and_reset_coverage(api, empty_ledger):
    first_key = empty_ledger.create("acme", 10)
    empty_ledger.fill_buckets(empty_ledger.account("acme").slot, "grid", 4, [0])
    assert answer(api.post("/accounts/acme/top-up", json={"images": 5}))["budget"] == 15
    assert answer(api.get("/accounts/acme"))["coverage"] == 0.25
    assert not answer(api.post("/accounts/acme/reset-coverage"))["coverage"]
    second_key = answer(api.post("/accounts/acme/rotate"))["key"]
    assert empty_ledger.authenticate(first_key) is None
    assert empty_ledger.authenticate(second_key).name == "acme"
    assert answer(api.post("/accounts/acme/revoke"))["revoked"] is True
    assert empty_ledger.authenticate(second_key) is None


def test_every_name_works_in_the_path_and_in_the_query(api, empty_ledger):
    bystander = empty_ledger.create("acme")
    for name in HARD_NAMES:
        assert answer(api.post("/accounts", json={"name": name}))["name"] == name
        path = f"/accounts/{quote(name, safe='').replace('.', '%2E')}"
        assert answer(api.get(path))["name"] == name
        assert answer(api.patch(path, json={"budget": 7}))["name"] == name
        assert empty_ledger.authenticate(answer(api.post(f"{path}/rotate"))["key"]).name == name
        assert answer(api.post("/accounts/-/revoke", params={"name": name}))["name"] == name
        assert answer(api.get("/changes", params={"account": name}))["total"] == 4
    assert refusal(api.post("/accounts/acme%2Frotate")) == (405, "method_not_allowed")
    assert empty_ledger.authenticate(bystander).name == "acme"


def test_mistakes_are_refused_by_name_and_change_nothing(api, empty_ledger):
    empty_ledger.create("acme")
    for method, path, body, named in [
        ("POST", "/accounts", {}, "name"),
        ("POST", "/accounts", {"name": ""}, "cannot be a name"),
        ("POST", "/accounts", {"name": "a\nb"}, "cannot be a name"),
        ("POST", "/accounts", {"name": "x" * 101}, "cannot be a name"),
        ("POST", "/accounts", {"name": "new", "quota": 5}, "quota"),
        ("PATCH", "/accounts/acme", {"name": "other"}, "name"),
        ("PATCH", "/accounts/acme", {"budget": -1}, "budget"),
        ("PATCH", "/accounts/acme", {"budget": True}, "budget"),
        ("PATCH", "/accounts/acme", {"budget": 5, "monthly": 10**30}, "monthly"),
        ("PATCH", "/accounts/acme", {"monthly": 1.5}, "monthly"),
        ("PATCH", "/accounts/acme", {"rate_limit": 0}, "rate_limit"),
        ("PATCH", "/accounts/acme", {"exempt": None}, "exempt"),
        ("PATCH", "/accounts/acme", {"route": "both"}, "route"),
        ("PATCH", "/accounts/acme", [], "JSON object"),
        ("POST", "/accounts/acme/top-up", {"images": 5}, "no limit"),
        ("POST", "/accounts/acme/revoke", {"reason": "late"}, "reason"),
        ("POST", "/accounts/acme/revoke?name=other", None, "?name="),
        ("POST", "/accounts/acme/revoke?dry_run=1", None, "dry_run"),
        ("POST", "/accounts?budget=5", {"name": "new"}, "budget"),
        ("GET", "/accounts?limit=0", None, "limit"),
        ("GET", f"/changes?offset={10**30}", None, "offset"),
        ("GET", "/usage?start=2026-02-30", None, "YYYY-MM-DD"),
        ("GET", "/usage?start=2026-02-02&end=2026-02-01", None, "after its end"),
        ("GET", "/usage?from=2026-02-01", None, "from"),
        ("GET", "/usage/top?month=2026-13", None, "month"),
    ]:
        response = api.request(method, path, json=body)
        assert refusal(response) == (400, "invalid_request"), (path, body)
        assert named in response.json()["error"]["message"]
    assert empty_ledger.changes(None, 0, 10).total == 1


@pytest.mark.parametrize("path", ["/accounts/", "/usage?account=", "/alerts?account="])
def test_an_unknown_account_is_not_found(api, path):
    assert refusal(api.get(f"{path}nobody")) == (404, "account_not_found")


def test_usage_by_account_in_total_and_as_csv(api, empty_ledger):
    for name in ("acme", "=1+1"):
        empty_ledger.create(name)
    for name, images, day in [("acme", 1, 9), ("acme", 2, 10), ("=1+1", 40, 10), ("acme", 8, 11)]:
        buy(empty_ledger, name, images, day=f"2026-01-{day:02}")
    one_day = {"start": "2026-01-10", "end": "2026-01-10"}
    common = {"date": "2026-01-10", "model": "m"}
    assert answer(api.get("/usage", params=one_day))["days"] == [
        common | {"account": "=1+1", "used": 40},
        common | {"account": "acme", "used": 2},
    ]
    assert answer(api.get("/usage/totals", params=one_day))["days"] == [common | {"used": 42}]
    for route in ("/usage", "/usage/totals"):
        days = answer(api.get(route, params={"account": "acme"}))["days"]
        assert [each["used"] for each in days] == [1, 2, 8]
    largest = answer(api.get("/usage/top?month=2026-01&limit=1"))["accounts"]
    assert largest == [{"name": "=1+1", "used": 40}]
    lines = csv.DictReader(io.StringIO(api.get("/usage", params=one_day | {"format": "csv"}).text))
    assert [(each["account"], each["used"]) for each in lines] == [("'=1+1", "40"), ("acme", "2")]


def test_the_log_names_the_admin_of_each_change_and_holds_no_key(api):
    key = answer(api.post("/accounts", json={"name": "acme"}))["key"]
    api.patch("/accounts/acme", json={"monthly": 5}, headers=bearer(KEYS[1].key))
    response = api.get("/changes")
    newer, older = answer(response)["changes"]
    assert (newer["actor"], newer["action"], newer["details"]) == ("bob", "update", {"monthly": 5})
    assert (older["actor"], older["action"], older["account"]) == ("alice", "create", "acme")
    assert key not in response.text


def test_alerts_are_listed_and_closed(api, empty_ledger):
    for name in ("acme", "other"):
        empty_ledger.create(name)
    first, second = raise_alert(empty_ledger, "acme"), raise_alert(empty_ledger, "other")

    def listed(query=""):
        return [each["id"] for each in answer(api.get(f"/alerts?{query}"))["alerts"]]

    closed = answer(api.post(f"/alerts/{first.id}/close"))
    assert (closed["account"], closed["kind"]) == ("acme", "foreign_images")
    assert (closed["evidence"], closed["figures"]) == (first.evidence, {"queries": 64})
    assert closed["closed_by"] == "alice"
    assert listed() == [second.id, first.id]
    assert listed("open=true") == [second.id]
    assert listed("account=acme") == [first.id]
    assert refusal(api.post("/alerts/nothing/close")) == (404, "alert_not_found")
