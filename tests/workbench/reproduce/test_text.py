"""How a page shows the figures of several seeds."""

from tests.harness.arbitration import FIXTURES
from workbench.reproduce.records import Reproduction
from workbench.reproduce.report.text import as_markdown


def test_a_summary_shows_the_worst_seed_and_counts_them_all():
    page = as_markdown(Reproduction.read(FIXTURES / "reproduce-results-2.json"), [])
    assert "| Named in every seed | 1.0e-7 | 4 of 4 | 1.0e-4 | 0.901 | 61.0 ± 1.0 |" in page
    assert "| Missed in one | 0.1 | 3 of 4 | n/a | 0.901 | 61.0 ± 1.0 |" in page
    assert "that of the worst seed" in page
