"""The HTML report of a verdict. It shows nothing that the signed verdict does not hold."""

from pathlib import Path

from arbitrator.dataset_inference.outcomes import Histogram
from arbitrator.verdicts.summary import Summary
from arbitrator.verdicts.verdict import Verdict
from encoderguard.fingerprint.detection.outcomes import StatisticHistogram
from encoderguard.reports.pages import render_page

REPORT_FILE = "report.html"
ANNEX_PLACE = "<!-- The owner's annex goes here. -->"
"""What a report has where its annex belongs. A user's text is escaped, so cannot imitate it."""


def _plot_scores(histogram: Histogram, first: str, second: str, axis_label: str) -> str:
    from encoderguard.reports.plots import histogram_plot

    series = {first: histogram.first, second: histogram.second}
    return histogram_plot(histogram.low, histogram.high, series, axis_label)


def _plot_statistics(
    histogram: StatisticHistogram, counted: str, singled_out: list[float], label: str
) -> str:
    from encoderguard.reports.plots import statistics_plot

    return statistics_plot(
        histogram.low,
        histogram.high,
        histogram.counts,
        counted=counted,
        singled_out=singled_out,
        singled_label=label,
        threshold=histogram.threshold,
    )


def render_report(verdict: Verdict) -> str:
    """Return the verdict's report, as one HTML page that needs no network."""
    return render_page(
        Path(__file__).with_name("verdict.html"),
        v=verdict,
        summary=Summary.of(verdict),
        annex_place=ANNEX_PLACE,
        plot_scores=_plot_scores,
        plot_statistics=_plot_statistics,
    )
