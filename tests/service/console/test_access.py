"""Who the console lets in, and what it tells a browser to allow."""

import re

import httpx
import pytest

from service.ledger import open_ledger
from service.ledger.interface import SQLITE_FILE
from tests.service.console.conftest import KEYS, bearer, console_in_thread


@pytest.fixture(scope="module")
def ledger(tmp_path_factory):
    return open_ledger(tmp_path_factory.mktemp("ledger"))


@pytest.fixture(scope="module")
def admin(ledger):
    with console_in_thread(ledger) as client:
        yield client


@pytest.fixture(scope="module")
def stranger(admin):
    with httpx.Client(base_url=admin.page_url) as client:
        yield client


def test_every_route_of_the_api_needs_an_admin_key(stranger, ledger):
    customer = ledger.create("acme")
    paths = stranger.get("/openapi.json").json()["paths"]
    assert {path for path in paths if not path.startswith("/admin/")} == {"/healthz", "/readyz"}
    wrong = [{}, bearer(customer), bearer(KEYS[0].key[:-1]), {"Authorization": b"Bearer \xff"}]
    statuses = {
        stranger.request(method, re.sub("{.*}", "acme", path), headers=headers).status_code
        for path in paths.keys() - {"/healthz", "/readyz"}
        for method in paths[path]
        for headers in wrong
    }
    assert statuses == {401}


def test_a_session_acts_as_its_admin_until_it_is_closed(admin, ledger):
    opened = admin.post("/session", headers=bearer(KEYS[1].key))
    assert "set-cookie" not in opened.headers
    session = bearer(opened.json()["token"])
    admin.post("/accounts", json={"name": "by session"}, headers=session)
    assert ledger.changes("by session", 0, 1).items[0].actor == "bob"
    assert admin.post("/session", headers=session).status_code == 403
    assert admin.delete("/session", headers=session).status_code == 204
    assert admin.get("/accounts", headers=session).status_code == 401


def test_a_session_expires(ledger):
    with console_in_thread(ledger, session_seconds=0) as admin:
        session = bearer(admin.post("/session").json()["token"])
        assert admin.get("/accounts", headers=session).status_code == 401


def test_no_other_origin_may_send_a_key(stranger):
    asking = {"Origin": "http://127.0.0.1:1", "Access-Control-Request-Method": "POST"}
    response = stranger.options("/admin/v1/accounts", headers=asking)
    assert not [name for name in response.headers if name.startswith("access-control")]


def test_the_page_may_load_nothing_from_another_host(stranger):
    policy = stranger.get("/").headers["content-security-policy"]
    assert set(re.findall(r"-src ([^;]+)", policy)) == {"'none'", "'self'"}
    assert "frame-ancestors 'none'" in policy
    assert [stranger.get(path).status_code for path in ("/docs", "/redoc")] == [404, 404]


def test_an_answer_with_a_key_is_not_cached(admin):
    assert admin.post("/accounts", json={"name": "new"}).headers["cache-control"] == "no-store"


def test_a_large_body_is_refused(admin):
    assert admin.post("/accounts", json={"name": "x" * 100_000}).status_code == 413


def test_a_lost_ledger_is_reported(tmp_path):
    with console_in_thread(open_ledger(tmp_path)) as admin:
        assert httpx.get(f"{admin.page_url}/readyz").status_code == 200
        (tmp_path / SQLITE_FILE).unlink()
        assert httpx.get(f"{admin.page_url}/readyz").status_code == 503
        assert admin.get("/accounts").json()["error"]["code"] == "ledger_unavailable"
