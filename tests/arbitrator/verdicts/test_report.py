"""A verdict's HTML report, as text, on paper and in a real browser."""

import math
import re
import shutil
from datetime import UTC, datetime
from pathlib import Path

import pytest
from playwright.sync_api import sync_playwright

from arbitrator.verdicts import report
from arbitrator.verdicts.report import render_report
from arbitrator.verdicts.verdict import Counts, JudgedOutputs, Restore, Verdict
from encoderguard.reports.wording import one_in
from tests.harness.arbitration import FIXTURES, QUICK, Party
from tests.harness.processes import unavailable
from tests.harness.reports import headline_of, section_text

MARKUP = "<img src=x onerror=alert(1)>{{7*7}}</bdi>&amp;"
STORED = {path.parent.name: Verdict.read(path) for path in sorted(FIXTURES.glob("*/verdict.json"))}
JARGON = r"\de-\d|\bslots?\b|basis|enrol|p-value|\bp\b|\bprobes?\b|encoder\b|\(s\)|innocen"


def decided(stored, *, mark=None, images=None, tries=1, **fields):
    """Return a stored verdict as if its tests had these log10 p, before any correction."""
    tests = {}
    if mark is not None:
        tests["fingerprint"] = STORED["registration-3"].fingerprint.model_copy(
            update={"log10_p": mark}
        )
    if images is not None:
        density = STORED["verdict-2"].tests["density"]
        tests["density"] = density.model_copy(update={"log10_p": images})
    log10_p = min(0, math.log10(len(tests) or 1) + min([0, *(t.log10_p for t in tests.values())]))
    changes = {
        "verdict": "stolen" if log10_p <= -2 else "inconclusive",
        "tests": tests,
        "p": 10**log10_p,
        "log10_p": log10_p,
        "counts": Counts(enrolments=0, registrations=1, suspects=tries),
        "p_all_tries": min(1, 10**log10_p * tries),
        "enrolled_at": STORED["verdict-2"].enrolled_at,
    }
    return STORED[stored].model_copy(update=changes | fields)


def with_every_caveat():
    """Return a verdict with all that a first page can have to say, and the longest texts."""
    of_api, now = STORED["registration-6"], datetime.now(UTC)
    return decided(
        "registration-6",
        mark=-3,
        images=-3,
        tries=200,
        party="W" * 100,
        remote=of_api.remote.model_copy(update={"url": "https://" + "w" * 1900}),
        traced=[of_api.traced[0].model_copy(update={"slot": 99_000 + n}) for n in range(32)],
        restores=[Restore(backup_made_at=now, restored_at=now)] * 12,
        match=STORED["verdict-2"].match.model_copy(update={"by": "coordinates"}),
        own_split=STORED["verdict-2"].own_split,
    )


UNRELATED = JudgedOutputs(kind="bits", rows=20, seems_unrelated=True)
CASES = STORED | {
    "by images": decided("verdict-2", images=-40),
    "by images, without the mark": decided("registration-3", mark=-1, images=-4, traced=[]),
    "by both": decided("registration-3", mark=-50, images=-60, tries=3),
    "by neither": decided("registration-3", mark=-1, images=-1, traced=[], tries=3),
    "no test": decided("verdict-2"),
    "unrelated": decided("registration-7", mark=0, traced=[], outputs=UNRELATED),
    "every caveat": with_every_caveat(),
}


@pytest.fixture
def without_plots(monkeypatch):
    """Leave out the plots, which take nearly all of a report's time."""
    for name in ("_plot_scores", "_plot_statistics"):
        monkeypatch.setattr(report, name, lambda *_: "")


@pytest.fixture
def first_page(without_plots):
    return lambda verdict: section_text(render_report(verdict), "first-page")


@pytest.mark.parametrize("case", CASES)
def test_every_first_page_answers_a_lawyers_questions_without_jargon(first_page, case):
    text = first_page(CASES[case])
    assert re.findall(JARGON, text, re.IGNORECASE) == []
    assert "What was found" in text
    assert ("How likely this is by chance" in text) == bool(CASES[case].tests)
    assert "If the claimant does, the report is only the claimant's word" in text
    assert "Such tries are not counted" in text
    assert ("That anyone is cleared" in text) == (CASES[case].verdict == "inconclusive")


@pytest.mark.parametrize("case", CASES)
def test_every_appendix_defines_its_terms_and_has_real_plurals(without_plots, case):
    text = section_text(render_report(CASES[case]), "appendix")
    assert "(s)" not in text
    for term in ("Slot", "Probe", "Enrolment", "Level"):
        assert f" {term} " in text or f" {term.lower()}" not in text


@pytest.mark.parametrize(
    ("case", "start", "end"),
    [
        ("registration-3", "The claimant's hidden mark was found", "the claimant supplied"),
        ("registration-6", "The claimant's hidden mark was found", "the claimant named"),
        (
            "registration-7",
            "The claimant's hidden mark",
            "unverified file that the claimant supplied",
        ),
        ("by images", "Signs of the claimant's training images", "the claimant supplied"),
        ("by images, without the mark", "Signs of the claimant's training images", "supplied"),
        ("by both", "The claimant's hidden mark was found", "supplied"),
        ("by neither", "The test of a model", "was inconclusive"),
        ("verdict-2", "The test of a model", "was inconclusive"),
        ("no test", "Inconclusive", "could decide this claim"),
        ("every caveat", "The test of the answers", "so many tries could explain that"),
    ],
)
def test_the_headline_says_only_what_was_observed_and_in_what(without_plots, case, start, end):
    headline = headline_of(render_report(CASES[case]))
    assert headline.startswith(start)
    assert headline.endswith(end)


@pytest.mark.parametrize(
    ("case", "caveat"),
    [
        ("arbitrator-0001", "The result is not signed"),
        ("arbitrator-0001", "does not say how many tries"),
        ("verdict-5", "restored from a backup once"),
        ("verdict-2", "They are unverified, and played no part"),
        ("registration-3", "the claimant could have made it"),
        ("registration-3", "only the software's name for a positive result"),
        ("registration-6", "It deposited only a model's answers"),
        ("registration-7", "the claimant could have forged it"),
        ("unrelated", "this result shows nothing"),
        ("by images, without the mark", "could not be tied to any customer account"),
        ("every caveat", "one like it could come by chance"),
        ("every caveat", "99004 and 27 more"),
    ],
)
def test_a_caveat_that_changes_the_meaning_is_on_the_first_page(first_page, case, caveat):
    assert caveat in first_page(CASES[case])


@pytest.mark.parametrize(
    ("tests", "words"),
    [
        ({"mark": math.log10(1 / 3499)}, "would be at most 1 in 3,400."),
        ({"mark": -1}, "could be as high as 1 in 10."),
        ({"mark": -0.1}, "coincidence could easily give it."),
        ({"mark": -400}, "would be at most 1 in 1 billion."),
        ({"images": -400}, "would be an estimated 1 in 1 million or less."),
        ({"mark": -4, "images": 0}, "would be at most 1 in 5,000."),
        ({"mark": -4, "images": -400}, "would be an estimated 1 in 1 million or less."),
        ({"mark": -4, "tries": 20}, "Allowing for all of them, the chance is at most 1 in 500."),
    ],
)
def test_the_chance_is_corrected_and_never_understated(first_page, tests, words):
    assert words in first_page(decided("registration-3", **tests))


def test_beside_the_combined_test_no_other_test_of_images_counts(first_page):
    verdict = decided("registration-3", mark=-4, images=-40)
    combined = verdict.tests["density"].model_copy(
        update={"log10_p": -1, "method": "normal_scores"}
    )
    verdict = verdict.model_copy(update={"tests": verdict.tests | {"combined": combined}})
    assert "would be at most 1 in 5,000." in first_page(verdict)
    assert "also shows signs" not in first_page(verdict)
    appendix = section_text(render_report(verdict), "appendix")
    assert "corrected for 2 tests" in appendix
    assert "Only the combined test counts" in appendix


@pytest.mark.parametrize(
    ("chance", "words"),
    [(0.05, "20"), (0.03, "33"), (0.001, "1,000"), (1 / 999_999, "990,000"), (4e-7, "2.5 million")],
)
def test_a_chance_in_words(chance, words):
    assert one_in(math.log10(chance)) == f"1 in {words}"


@pytest.mark.slow
@pytest.mark.parametrize("paper", ["A4", "Letter"])
def test_the_first_page_fits_on_one_sheet(without_plots, paper):
    chromium = shutil.which("chromium") or unavailable("Chromium is not installed.")
    with (
        sync_playwright() as playwright,
        playwright.chromium.launch(executable_path=chromium) as browser,
    ):
        page, sheets = browser.new_page(), {}
        for name, verdict in CASES.items():
            page.set_content(render_report(verdict))
            page.evaluate("document.getElementById('appendix').remove()")
            sheets[name] = len(re.findall(rb"/Type /Page\b", page.pdf(format=paper)))
    assert sheets == dict.fromkeys(CASES, 1)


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
        assert "an online service that the claimant named" in page.inner_text("h1")
        assert "the model that the claimant deposited" in page.inner_text("#match")
        assert "could not be told apart" in page.inner_text("#blind-check")
        widths = page.evaluate("[...document.images].map(image => image.naturalWidth)")
        assert len(widths) == 12
        assert min(widths) > 0
        assert page.evaluate("document.documentElement.scrollWidth") <= 400
    assert text.count(MARKUP) == 2
    assert "What this does not show" in text
    assert verdict["signature"] in text
    assert events == [address]
