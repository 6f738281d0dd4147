"""How a page shows an experiment's figures, and whether the manual's pages show their JSON's."""

import re

import pytest

from tests.harness.arbitration import FIXTURES
from tests.test_manual import ROOT
from workbench.reproduce.records import Reproduction
from workbench.reproduce.report.text import as_markdown


def test_a_summary_shows_the_worst_seed_and_counts_them_all():
    page = as_markdown(Reproduction.read(FIXTURES / "reproduce-results-2.json"), [])
    assert "| Named in every seed | 1.0e-7 | 4 of 4 | 1.0e-4 | 0.901 | 61.0 ± 1.0 |" in page
    assert "| Missed in one | 0.1 | 3 of 4 | n/a | 0.901 | 61.0 ± 1.0 |" in page
    assert "that of the worst seed" in page


@pytest.mark.parametrize(
    "results", sorted((ROOT / "docs/tables").glob("*.json")), ids=lambda path: path.stem
)
def test_a_page_of_the_manual_is_what_its_json_gives(results):
    page = results.with_suffix(".md").read_text()
    plots = re.findall(r"^!\[(.*)\]\((.*)\)$", page, re.MULTILINE)
    assert page == as_markdown(Reproduction.read(results), plots)
