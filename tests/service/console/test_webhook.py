"""The delivery of alerts to a receiver on a loopback port."""

import json
import logging
import re
import threading

import httpx
import pytest
import standardwebhooks

from service.console.webhook import Webhook, WebhookTiming, derive_webhook_secret
from service.ledger import open_ledger
from service.ledger.interface import SQLITE_FILE
from tests.harness.processes import wait_until
from tests.harness.scripted_server import scripted_server
from tests.service.console.conftest import console_in_thread, raise_alert
from tests.test_manual import examples

SECRET = "whsec_" + "QUJD" * 8


@pytest.fixture
def ledger(tmp_path):
    return open_ledger(tmp_path)


def sending(ledger, url, timeout=600):
    timing = WebhookTiming(poll=0.01, timeout=timeout, first_wait=0.01, longest_wait=0.04)
    return console_in_thread(ledger, Webhook(httpx.URL(url), SECRET, ledger.alerts, timing))


def reply(status, **headers):
    return httpx.Response(status, headers=headers, text="reply")


def wait_for_delivery(ledger, alert):
    wait_until(lambda: ledger.alerts.find(alert.id).delivered_at)


def ids_sent_to(receiver):
    return [each.headers["webhook-id"] for each in receiver.received]


def test_an_alert_is_signed_and_sent_once(empty_ledger, monkeypatch):
    with scripted_server(lambda _: reply(200)) as receiver, sending(empty_ledger, receiver.url):
        alerts = []
        for account in ("Müller <b>", "other"):
            alerts.append(raise_alert(empty_ledger, account))
            wait_for_delivery(empty_ledger, alerts[-1])
    assert ids_sent_to(receiver) == [each.id for each in alerts]
    monkeypatch.setenv("WEBHOOK_SECRET", SECRET)
    (example,), names = examples("docs/console.md", "python"), {}
    exec(example, names)
    sent = receiver.received[0]
    alert = names["read_alert"](sent.body, sent.headers)
    assert (alert["account"], alert["evidence"]) == ("Müller <b>", alerts[0].evidence)
    with pytest.raises(standardwebhooks.WebhookVerificationError):
        names["read_alert"](sent.body.replace(b"foreign", b"another"), sent.headers)


def test_failures_are_retried_with_backoff_and_no_redirect_is_followed(ledger, caplog):
    caplog.set_level(logging.INFO, "service")
    replies = iter([reply(500), None, reply(307, location="/moved"), reply(404), reply(200)])
    with scripted_server(lambda _: next(replies)) as receiver:
        url = receiver.url.replace("//", "//user:password1@") + "/token2?key=token3"
        with sending(ledger, url):
            wait_for_delivery(ledger, alert := raise_alert(ledger, "acme"))
    assert ids_sent_to(receiver) == [alert.id] * 5
    assert {each.path for each in receiver.received} == {"/token2?key=token3"}
    assert re.findall(r"attempt is in (\S+) s", caplog.text) == ["0.01", "0.02", "0.04", "0.04"]
    assert not re.search(f"password1|token2|token3|{SECRET[6:]}", caplog.text)


def test_a_refused_or_unanswered_alert_holds_up_no_other(ledger):
    finished = threading.Event()

    def answer(received):
        account = json.loads(received.body)["data"]["account"]
        if account == "unanswered":
            finished.wait()
        return reply(200 if account == "accepted" else 500)

    with scripted_server(answer) as receiver, sending(ledger, receiver.url) as api:
        *_, last = (raise_alert(ledger, name) for name in ("unanswered", "refused", "accepted"))
        wait_for_delivery(ledger, last)
        assert api.get("/webhook").json()["waiting"] == 2
        finished.set()


def test_an_attempt_that_gets_no_answer_is_given_up_and_repeated(ledger):
    finished = threading.Event()
    with (
        scripted_server(lambda _: finished.wait() and None) as receiver,
        sending(ledger, receiver.url, timeout=0.1),
    ):
        raise_alert(ledger, "acme")
        wait_until(lambda: len(receiver.received) > 1)
        finished.set()


def test_an_alert_is_sent_after_a_restart(ledger):
    alert = raise_alert(ledger, "acme")
    with scripted_server(lambda _: reply(503)) as broken, sending(ledger, broken.url):
        wait_until(lambda: broken.received)
    with scripted_server(lambda _: reply(200)) as mended, sending(ledger, mended.url):
        wait_for_delivery(ledger, alert)
    assert ids_sent_to(mended) == [alert.id]


def test_sending_goes_on_after_the_ledger_was_unavailable(ledger, tmp_path, caplog):
    file, aside = tmp_path / SQLITE_FILE, tmp_path / "aside"
    with scripted_server(lambda _: reply(200)) as receiver, sending(ledger, receiver.url):
        file.rename(aside)
        wait_until(lambda: "deleted or replaced" in caplog.text)
        aside.rename(file)
        wait_for_delivery(ledger, raise_alert(ledger, "acme"))


def test_the_derived_secret_is_the_ledgers_own(ledger, tmp_path):
    assert derive_webhook_secret(ledger) == derive_webhook_secret(open_ledger(tmp_path))
    assert derive_webhook_secret(ledger) != derive_webhook_secret(open_ledger(tmp_path / "other"))
