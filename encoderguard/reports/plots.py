"""Plots, as data URIs for a page's `<img>`."""

import base64
import io
import threading
from collections.abc import Callable, Mapping, Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

# Okabe and Ito's blue and orange, which colour-blind readers can tell apart.
_COLOURS = ("#0072b2", "#e69f00")
_drawing = threading.Lock()  # Matplotlib's fonts are shared between figures.


def _plot(draw: Callable[[Axes], None], axis_label: str, counted: str) -> str:
    with _drawing:
        figure = Figure(figsize=(4.6, 3), layout="constrained")
        axes = figure.subplots()
        draw(axes)
        axes.set(xlabel=axis_label, ylabel=counted)
        axes.locator_params(nbins=6)
        axes.locator_params(axis="y", integer=True)
        axes.spines[["top", "right"]].set_visible(False)
        figure.legend(loc="outside upper center", ncols=3, frameon=False, columnspacing=1)
        drawing = io.BytesIO()
        figure.savefig(drawing, format="svg", metadata={"Date": None, "Creator": None})
    return f"data:image/svg+xml;base64,{base64.b64encode(drawing.getvalue()).decode()}"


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
        for (label, counts), colour in zip(series.items(), _COLOURS, strict=True):
            _bars(axes, low, high, counts, label, colour)

    return _plot(draw, axis_label, "Images")


def crowd_plot(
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
        _bars(axes, low, high, counts, counted, _COLOURS[0])
        if threshold is not None:
            axes.axvline(threshold, color="#556070", linestyle="--", linewidth=1, label="Threshold")
        if singled_out:
            tops = [0.6 * max(counts)] * len(singled_out)
            axes.vlines(singled_out, 0, tops, color=_COLOURS[1])
            axes.plot(singled_out, tops, "o", color=_COLOURS[1], label=singled_label)

    return _plot(draw, "Statistic", counted)
