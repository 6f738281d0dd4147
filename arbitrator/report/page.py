"""The report of a verdict. It shows nothing that the signed verdict does not hold."""

from pathlib import Path

from arbitrator.ownership.results import Histogram
from arbitrator.verdict import Verdict
from encoderguard.reports.pages import render_page


def _plot(histogram: Histogram, first: str, second: str, axis_label: str) -> str:
    from encoderguard.reports.plots import histogram_plot

    series = {first: histogram.first, second: histogram.second}
    return histogram_plot(histogram.low, histogram.high, series, axis_label)


def render_report(verdict: Verdict) -> str:
    return render_page(Path(__file__).with_name("verdict.html"), v=verdict, plot=_plot)
