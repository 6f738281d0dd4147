"""The plots of the reports. Each is returned as the data URI of an SVG, for a page's `<img>`."""

import base64
import io
import math
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import cycle
from typing import Any

import numpy as np
from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure

# Okabe and Ito's palette, whose colours colour-blind readers can tell apart.
COLOURS = ("#0072b2", "#e69f00", "#009e73", "#d55e00", "#cc79a7", "#56b4e9", "#000000")
_MARKERS = "os^Dv*PX"
GREY = "#556070"
_MAX_LABEL_LENGTH = 18
_LEGEND_COLUMNS = 3
_LINEAR_UP_TO = 5
_drawing_lock = threading.Lock()  # Matplotlib's fonts are shared between figures.


def render(
    draw: Callable[[Axes], None],
    x_label: str,
    y_label: str,
    *,
    legend_entries: int = 1,
    width: float = 4.6,
    height: float = 2.8,
    note: str | None = None,
) -> str:
    """Make a figure, let `draw` fill its axes, and return it as a data URI.

    `width` and `height` are in inches, and the height grows with the legend. `note` is printed
    under the plot.
    """
    legend_rows = math.ceil(legend_entries / _LEGEND_COLUMNS)
    with _drawing_lock, rc_context({"text.parse_math": False}):  # A label may be a user's text.
        figure = Figure(figsize=(width, height + 0.2 * legend_rows), layout="constrained")
        axes = figure.subplots()
        axes.locator_params(nbins=6)
        axes.locator_params(axis="y", integer=True)
        draw(axes)
        axes.set(xlabel=x_label, ylabel=y_label)
        axes.spines[["top", "right"]].set_visible(False)
        figure.legend(
            loc="outside upper center", ncols=_LEGEND_COLUMNS, frameon=False, columnspacing=1
        )
        if note:
            figure.supxlabel(note, fontsize="small", color=GREY)
        svg = io.BytesIO()
        figure.savefig(svg, format="svg", metadata={"Date": None, "Creator": None})
    return f"data:image/svg+xml;base64,{base64.b64encode(svg.getvalue()).decode()}"


def svg_bytes(plot: str) -> bytes:
    """Return the SVG file that a plot's data URI holds."""
    return base64.b64decode(plot.partition(",")[2])


def styles(labels: Iterable[str], max_length: int = _MAX_LABEL_LENGTH) -> Iterator[dict[str, Any]]:
    """Yield Matplotlib's `label`, `color` and `marker` for each series. Long labels are cut."""
    for label, colour, marker in zip(labels, cycle(COLOURS), cycle(_MARKERS)):
        shown = label if len(label) <= max_length else f"{label[:8]}…{label[-9:]}"
        # Matplotlib leaves a label that starts with an underscore out of the legend.
        yield {"label": shown.lstrip("_"), "color": colour, "marker": marker}


def use_log_x_axis(axes: Axes, ticks: Sequence[int]) -> None:
    """Make the x axis logarithmic, with only these ticks."""
    axes.set_xscale("log")
    axes.set_xticks(ticks, [f"{tick:,}" for tick in ticks])
    axes.minorticks_off()


def _draw_histogram(
    axes: Axes, low: float, high: float, counts: Sequence[int], label: str, colour: str
) -> None:
    edges = np.linspace(low, high, len(counts) + 1)
    axes.stairs(counts, edges, fill=True, color=colour, alpha=0.3)
    axes.stairs(counts, edges, color=colour, linewidth=1.4, label=label)


def histogram_plot(
    low: float, high: float, series: Mapping[str, Sequence[int]], axis_label: str
) -> str:
    """Plot overlapping histograms of images. Each series counts equal bins from low to high."""

    def draw(axes: Axes) -> None:
        for (label, counts), colour in zip(series.items(), COLOURS, strict=False):
            _draw_histogram(axes, low, high, counts, label, colour)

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
    """Plot a histogram of many statistics, with the few that are `singled_out` as pins.

    `counts` are of equal bins from `low` to `high`, and `counted` names what they count.
    """

    def draw(axes: Axes) -> None:
        _draw_histogram(axes, low, high, counts, counted, COLOURS[0])
        if threshold is not None:
            axes.axvline(threshold, color=GREY, linestyle="--", linewidth=1, label="Threshold")
        if singled_out:
            tops = [0.6 * max(counts)] * len(singled_out)
            axes.vlines(singled_out, 0, tops, color=COLOURS[1])
            axes.plot(singled_out, tops, "o", color=COLOURS[1], label=singled_label)

    return render(draw, "Statistic", counted)


def curves_plot(
    x_values: Sequence[int],
    curves: Mapping[str, Sequence[float]],
    baseline: tuple[str, Sequence[float]],
    axis_labels: tuple[str, str],
) -> str:
    """Plot named curves and a dashed, named baseline over one logarithmic x axis."""

    def draw(axes: Axes) -> None:
        for values, style in zip(curves.values(), styles(curves), strict=True):
            axes.plot(x_values, values, linewidth=1.4, markersize=5, **style)
        axes.plot(x_values, baseline[1], "x--", color=GREY, linewidth=1, label=baseline[0])
        use_log_x_axis(axes, x_values)

    return render(draw, *axis_labels, legend_entries=len(curves) + 1)


def trade_off_plot(
    curves: Mapping[str, Sequence[tuple[float, float]]],
    axis_labels: tuple[str, str],
    title: str = "",
) -> str:
    """Plot named curves, each through (x, y) points of its own."""

    def draw(axes: Axes) -> None:
        axes.set_title(title, fontsize="medium")
        for points, style in zip(curves.values(), styles(curves), strict=True):
            axes.plot(*zip(*sorted(points), strict=True), linewidth=1.4, markersize=5, **style)

    return render(draw, *axis_labels, legend_entries=len(curves))


def ranges_plot(
    points: Mapping[str, tuple[float, float, float]], limit: float, axis_labels: tuple[str, str]
) -> str:
    """Plot each named (x, y1, y2) as a filled marker at y1, joined to a hollow one at y2.

    A dashed vertical line is drawn at x = `limit`.
    """

    def draw(axes: Axes) -> None:
        axes.axhline(0, color=GREY, linewidth=0.6)
        axes.axvline(limit, color=GREY, linestyle="--", linewidth=1)
        for (x, filled, hollow), style in zip(points.values(), styles(points), strict=True):
            axes.vlines(x, filled, hollow, color=style["color"], linewidth=0.8)
            axes.plot(x, hollow, style["marker"], color=style["color"], markerfacecolor="white")
            axes.plot(x, filled, linestyle="none", **style)
        axes.set_xscale("symlog", linthresh=_LINEAR_UP_TO)
        low, high = axes.get_xlim()
        ticks = [tick for tick in (-10, -4, -2, 0, 2, 4, 10, 20, 50) if low <= tick <= high]
        axes.set_xticks(ticks, map(str, ticks))
        axes.minorticks_off()

    return render(draw, *axis_labels, legend_entries=len(points))
