"""The signed verdict, and its report in a real browser."""

import copy
import json
import shutil
from pathlib import Path

import httpx
import pytest
from cryptography.hazmat.primitives.serialization import load_pem_public_key
from playwright.sync_api import sync_playwright

from arbitrator.secret import Secret
from arbitrator.verdicts.report import render_report
from arbitrator.verdicts.signatures import Signer, read_public_key, verify
from arbitrator.verdicts.verdict import Counts, Verdict
from encoderguard.errors import EncoderGuardError
from tests.harness.arbitration import FIXTURES, QUICK, Party
from tests.harness.processes import unavailable

MARKUP = "<img src=x onerror=alert(1)>{{7*7}}</bdi>&amp;"
SIGNED = FIXTURES / "verdict-2"


def alterations(value):
    """Copies of it, each with one value changed, one removed or one added."""
    if not isinstance(value, dict | list):
        changed = {str: lambda: value[:-1] + "01"[value[-1] == "0"], bool: lambda: not value}
        yield changed.get(type(value), lambda: (value or 0) + 1)()
        return
    for key in value if isinstance(value, dict) else [0][: len(value)]:
        for other in alterations(value[key]):
            altered = copy.copy(value)
            altered[key] = other
            yield altered
        shorter = copy.copy(value)
        del shorter[key]
        yield shorter
    yield value | {"extra": 1} if isinstance(value, dict) else [*value, 1]


def test_a_stored_verdict_verifies_and_no_altered_field_does():
    content = (SIGNED / "verdict.json").read_bytes()
    key = read_public_key((SIGNED / "public-key.pem").read_bytes(), "The key")
    assert verify(content, key, "It").to_bytes() == content
    forgeries = [json.dumps(fields).encode() for fields in alterations(json.loads(content))]
    assert len(forgeries) > 250
    for forgery in [*forgeries, content.replace(b"{", b'{"verdict": "stolen",', 1)]:
        with pytest.raises(EncoderGuardError):
            verify(forgery, key, "It")


def test_the_signature_is_over_the_documented_bytes():
    def number(text):
        return int(float(text)) if float(text).is_integer() else float(text)

    fields = json.loads((SIGNED / "verdict.json").read_text(), parse_float=number)
    signature = bytes.fromhex(fields.pop("signature"))
    message = "EncoderGuard verdict\n" + json.dumps(fields, sort_keys=True, separators=(",", ":"))
    key = load_pem_public_key((SIGNED / "public-key.pem").read_bytes())
    assert key.verify(signature, message.encode()) is None


def test_verify_takes_the_verdict_however_it_was_saved(cli, party, registered, bundle, arbitrator):
    verdict = cli.json("claim", "registration.json", bundle, "--out", "out", *party.options)
    Path("key.pem").write_bytes(httpx.get(f"{arbitrator.url}/v1/public-key").content)
    assert cli.json("verify", "out/verdict.json", "--public-key", "key.pem")["valid"]
    text = json.dumps(dict(reversed(verdict.items())), indent=1).replace(": 1.0,", ": 1,")
    for encoding in ("utf-8-sig", "utf-16"):
        for name, content in (("saved.json", text), ("saved.pem", Path("key.pem").read_text())):
            Path(name).write_text(content, encoding, newline="\r\n")
        assert "signature is valid" in cli.text("verify", "saved.json", "--public-key", "saved.pem")

    Path("other.pem").write_bytes(Signer(Secret(key="33" * 32)).public_pem)
    Path("forged.json").write_text(json.dumps(verdict | {"level": 0.05}))
    for file, key, cause in [
        ("forged.json", "key.pem", "was altered"),
        ("out", "other.pem", "not signed with this public key"),
        ("out", "forged.json", "is not an arbitrator's public key"),
        (FIXTURES / "arbitrator-0001/verdict.json", "key.pem", "has no signature"),
    ]:
        assert cause in cli.refusal("verify", file, "--public-key", key)


def test_the_report_warns_of_a_conviction_that_so_many_tries_would_explain():
    stolen = Verdict.read(SIGNED / "verdict.json").model_copy(update={"verdict": "stolen"})
    for p, warns in ((0.5, True), (0.001, False)):
        tried = {"p_all_tries": p, "counts": Counts(enrolments=9, registrations=9, suspects=9)}
        assert ("could come by chance" in render_report(stolen.model_copy(update=tried))) == warns


def test_the_report_in_a_browser(cli, arbitrator, competitor, bundle):
    chromium = shutil.which("chromium") or unavailable("Chromium is not installed.")
    options = Party.new(arbitrator, MARKUP).options
    cli.json("enrol", "sample[:80]", "--out", "enrolment", *QUICK, *options)
    own = ["--members", "sample[100:140]", "--held-out", "sample[140:180]", *QUICK]
    cli.json("register", bundle, "--enrolment", "enrolment", *own, "--out", "r.json", *options)
    api = [competitor.url, "--suspect-format", "jina", "--suspect-model", MARKUP]
    verdict = cli.json("claim", "r.json", *api, "--out", "out", *options)
    address, events = Path("out/report.html").absolute().as_uri(), []
    with (
        sync_playwright() as playwright,
        playwright.chromium.launch(executable_path=chromium) as browser,
    ):
        page = browser.new_page(viewport={"width": 400, "height": 800})
        page.on("request", lambda request: events.append(request.url))
        for kind in ("dialog", "console"):
            page.on(kind, lambda event: events.append(event))
        page.goto(address)
        text = page.inner_text("body")
        assert page.inner_text("h1") == f"Verdict: {verdict['verdict']}"
        assert "matches the encoder registered on" in page.inner_text("#match")
        assert "could not be told apart" in page.inner_text("#blind-check")
        assert page.evaluate("[...document.images].map(i => i.naturalWidth > 0)") == [True] * 8
        assert page.evaluate("document.documentElement.scrollWidth") <= 400
    assert text.count(MARKUP) == 2
    assert "What it does not show" in text
    assert verdict["signature"] in text
    assert events == [address]
