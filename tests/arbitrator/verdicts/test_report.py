"""A verdict's HTML report, as text and in a real browser."""

import shutil
from pathlib import Path

import pytest
from playwright.sync_api import sync_playwright

from arbitrator.verdicts.report import render_report
from arbitrator.verdicts.verdict import Counts, Verdict
from tests.harness.arbitration import FIXTURES, QUICK, Party
from tests.harness.processes import unavailable

MARKUP = "<img src=x onerror=alert(1)>{{7*7}}</bdi>&amp;"
SIGNED = FIXTURES / "verdict-2"


def test_the_report_warns_of_a_conviction_that_so_many_tries_would_explain():
    stolen = Verdict.read(SIGNED / "verdict.json").model_copy(update={"verdict": "stolen"})
    for p, warns in ((0.5, True), (0.001, False)):
        tried = {"p_all_tries": p, "counts": Counts(enrolments=9, registrations=9, suspects=9)}
        assert ("could come by chance" in render_report(stolen.model_copy(update=tried))) == warns


@pytest.mark.parametrize(
    "path", sorted(FIXTURES.glob("*/verdict.json")), ids=lambda p: p.parent.name
)
def test_every_report_says_that_private_checks_are_not_counted(path):
    assert "private checks are not counted" in render_report(Verdict.read(path))


@pytest.mark.parametrize(
    "path", sorted(FIXTURES.glob("*/verdict.json")), ids=lambda p: p.parent.name
)
def test_every_report_says_who_supplied_the_suspect_before_its_finding(path):
    verdict = Verdict.read(path)
    first_lines = render_report(verdict).partition('id="verdict"')[0]
    assert ("the claimant named" if verdict.remote else "the claimant supplied") in first_lines


@pytest.mark.slow
def test_the_report_renders_in_a_browser_offline_and_escapes_markup(
    cli, arbitrator, competitor, bundle
):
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
        widths = page.evaluate("[...document.images].map(image => image.naturalWidth)")
        assert len(widths) == 8
        assert min(widths) > 0
        assert page.evaluate("document.documentElement.scrollWidth") <= 400
    assert text.count(MARKUP) == 2
    assert "What it does not show" in text
    assert verdict["signature"] in text
    assert events == [address]
