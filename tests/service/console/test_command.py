"""The `console` command: what it refuses, and a run as a process of its own."""

import os

import httpx
import pytest
import standardwebhooks

from service.ledger import open_ledger
from tests.harness.processes import server, wait_until
from tests.harness.scripted_server import scripted_server
from tests.service.console.conftest import bearer, raise_alert

WITH_KEY = ["--admin-key", "hidden"]
WITH_WEBHOOK = [*WITH_KEY, "--webhook", "http://127.0.0.1:1/hidden"]


@pytest.mark.parametrize(
    ("options", "named"),
    [
        ([], "needs a key of its own"),
        (["--admin-key", " "], "is empty"),
        (["--admin-key", "hidden-é"], "not printable ASCII"),
        (["--admin", "hidden"], "NAME=KEY"),
        (["--admin", "hidden=="], "NAME=KEY"),
        ([*WITH_KEY, "--admin", "bob=hidden"], "same key"),
        ([*WITH_KEY, "--webhook", "ftp://127.0.0.1/hidden"], "http:// or https://"),
        ([*WITH_KEY, "--webhook-secret", "hidden"], "needs --webhook"),
        ([*WITH_WEBHOOK, "--webhook-secret", "hidden"], "whsec_"),
    ],
)
def test_a_wrong_option_is_refused_without_quoting_a_secret(cli, options, named):
    line = cli.refusal("console", "--port", 0, *options)
    assert named in line
    assert "hidden" not in line


@pytest.mark.parametrize(("option", "prefix"), [("--admin-key", ""), ("--admin", "bob=")])
def test_a_customers_key_cannot_be_an_admin_key(cli, option, prefix):
    key = cli.text("keys", "create", "acme").strip()
    assert "the account 'acme'" in cli.refusal("console", "--port", 0, option, prefix + key)


@pytest.mark.parametrize(
    "given_secret", ["", pytest.param("whsec_" + "QUJD" * 8, marks=pytest.mark.slow)]
)
def test_it_runs_from_variables_without_torch_and_stops_cleanly(tmp_path, given_secret):
    ledger, log = open_ledger(tmp_path), tmp_path / "log"
    with scripted_server(lambda _: httpx.Response(200, text="ok")) as receiver:
        variables = {
            "ENCODERGUARD_STATE": str(tmp_path),
            "ENCODERGUARD_ADMIN_KEY": "s3cret",
            "ENCODERGUARD_ADMIN": "ann=anns-key bob=bobs=key",
            "ENCODERGUARD_WEBHOOK": f"{receiver.url}/url-token",
            "ENCODERGUARD_WEBHOOK_SECRET": given_secret,
            "PYTHONPROFILEIMPORTTIME": "1",
        }
        with (
            log.open("w") as file,
            server("console", env=os.environ | variables, stderr=file) as run,
        ):
            assert run.url.startswith("http://127.0.0.1:")
            for name, key in [("first", "s3cret"), ("second", "bobs=key")]:
                httpx.post(f"{run.url}/admin/v1/accounts", json={"name": name}, headers=bearer(key))
            webhook = httpx.get(f"{run.url}/admin/v1/webhook", headers=bearer("s3cret")).json()
            raise_alert(ledger, "first")
            (sent,) = wait_until(lambda: receiver.received)
            run.terminate()
            assert run.wait(60) == 0
    assert [each.actor for each in ledger.changes(None, 0, 5).items] == ["bob", "admin"]
    event = standardwebhooks.Webhook(given_secret or webhook["secret"]).verify(
        sent.body, sent.headers
    )
    assert event["data"]["account"] == "first"
    text = log.read_text()
    imported = {line.rpartition("|")[2].strip() for line in text.splitlines()}
    assert imported & {"fastapi", "torch"} == {"fastapi"}
    assert "short enough to guess" in text
    assert [each for each in ("s3cret", "url-token", webhook["secret"]) if each in text] == []
