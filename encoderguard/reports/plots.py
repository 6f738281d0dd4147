"""Plots, as data URIs for a page's `<img>`."""

import base64
import io
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import cycle
from typing import Any

import numpy as np
from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure

# Okabe and Ito's, which colour-blind readers can tell apart.
COLOURS = ("#0072b2", "#e69f00", "#009e73", "#d55e00", "#cc79a7", "#56b4e9", "#000000")
_MARKERS = "os^Dv*PX"
GREY = "#556070"
_LONGEST_LABEL = 18
_LINEAR_UP_TO = 5
_drawing = threading.Lock()  # Matplotlib's fonts are shared between figures.


def render(
    draw: Callable[[Axes], None],
    axis_label: str,
    counted: str,
    legend_rows: int = 1,
    *,
    width: float = 4.6,
    height: float = 2.8,
    note: str | None = None,
) -> str:
    with _drawing, rc_context({"text.parse_math": False}):  # A label may be a user's text.
        figure = Figure(figsize=(width, height + 0.2 * legend_rows), layout="constrained")
        axes = figure.subplots()
        axes.locator_params(nbins=6)
        axes.locator_params(axis="y", integer=True)
        draw(axes)
        axes.set(xlabel=axis_label, ylabel=counted)
        axes.spines[["top", "right"]].set_visible(False)
        figure.legend(loc="outside upper center", ncols=3, frameon=False, columnspacing=1)
        if note:
            figure.supxlabel(note, fontsize="small", color=GREY)
        drawing = io.BytesIO()
        figure.savefig(drawing, format="svg", metadata={"Date": None, "Creator": None})
    return f"data:image/svg+xml;base64,{base64.b64encode(drawing.getvalue()).decode()}"


def svg_in(plot: str) -> bytes:
    return base64.b64decode(plot.partition(",")[2])


def _bars(
    axes: Axes, low: float, high: float, counts: Sequence[int], label: str, colour: str
) -> None:
    edges = np.linspace(low, high, len(counts) + 1)
    axes.stairs(counts, edges, fill=True, color=colour, alpha=0.3)
    axes.stairs(counts, edges, color=colour, linewidth=1.4, label=label)


def histogram_plot(
    low: float, high: float, series: Mapping[str, Sequence[int]], axis_label: str
) -> str:
    def draw(axes: Axes) -> None:
        for (label, counts), colour in zip(series.items(), COLOURS, strict=False):
            _bars(axes, low, high, counts, label, colour)

    return render(draw, axis_label, "Images")


def statistics_plot(
    low: float,
    high: float,
    counts: Sequence[int],
    *,
    counted: str,
    singled_out: Sequence[float],
    singled_label: str,
    threshold: float | None,
) -> str:
    """A few statistics, as pins, among a histogram of many."""

    def draw(axes: Axes) -> None:
        _bars(axes, low, high, counts, counted, COLOURS[0])
        if threshold is not None:
            axes.axvline(threshold, color=GREY, linestyle="--", linewidth=1, label="Threshold")
        if singled_out:
            tops = [0.6 * max(counts)] * len(singled_out)
            axes.vlines(singled_out, 0, tops, color=COLOURS[1])
            axes.plot(singled_out, tops, "o", color=COLOURS[1], label=singled_label)

    return render(draw, "Statistic", counted)


def styles(labels: Iterable[str], longest: int = _LONGEST_LABEL) -> Iterator[dict[str, Any]]:
    for label, colour, marker in zip(labels, cycle(COLOURS), cycle(_MARKERS)):
        shown = label if len(label) <= longest else f"{label[:8]}…{label[-9:]}"
        # Matplotlib leaves a label that starts with an underscore out of the legend.
        yield {"label": shown.lstrip("_"), "color": colour, "marker": marker}


def curves_plot(
    places: Sequence[int],
    curves: Mapping[str, Sequence[float]],
    baseline: tuple[str, Sequence[float]],
    axis_labels: tuple[str, str],
) -> str:
    """Over a logarithmic axis."""

    def draw(axes: Axes) -> None:
        for values, style in zip(curves.values(), styles(curves), strict=True):
            axes.plot(places, values, linewidth=1.4, markersize=5, **style)
        axes.plot(places, baseline[1], "x--", color=GREY, linewidth=1, label=baseline[0])
        axes.set_xscale("log")
        axes.set_xticks(places, [f"{place:,}" for place in places])
        axes.minorticks_off()

    return render(draw, *axis_labels, legend_rows=len(curves) // 3 + 1)


def trade_off_plot(
    curves: Mapping[str, Sequence[tuple[float, float]]], axis_labels: tuple[str, str]
) -> str:
    """Each curve has places of its own."""

    def draw(axes: Axes) -> None:
        for points, style in zip(curves.values(), styles(curves), strict=True):
            axes.plot(*zip(*sorted(points), strict=True), linewidth=1.4, markersize=5, **style)

    return render(draw, *axis_labels, legend_rows=(len(curves) + 2) // 3)


def ranges_plot(
    points: Mapping[str, tuple[float, float, float]], limit: float, axis_labels: tuple[str, str]
) -> str:
    """Each is a place and two heights: a filled mark, and a hollow one. `limit` is a place."""

    def draw(axes: Axes) -> None:
        axes.axhline(0, color=GREY, linewidth=0.6)
        axes.axvline(limit, color=GREY, linestyle="--", linewidth=1)
        for (place, filled, hollow), style in zip(points.values(), styles(points), strict=True):
            axes.vlines(place, filled, hollow, color=style["color"], linewidth=0.8)
            axes.plot(place, hollow, style["marker"], color=style["color"], markerfacecolor="white")
            axes.plot(place, filled, linestyle="none", **style)
        axes.set_xscale("symlog", linthresh=_LINEAR_UP_TO)
        low, high = axes.get_xlim()
        ticks = [tick for tick in (-10, -4, -2, 0, 2, 4, 10, 20, 50) if low <= tick <= high]
        axes.set_xticks(ticks, map(str, ticks))
        axes.minorticks_off()

    return render(draw, *axis_labels, legend_rows=(len(points) + 2) // 3)
