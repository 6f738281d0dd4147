"""Plots of our figures beside a paper's, as data URIs."""

import math
from collections.abc import Mapping, Sequence
from typing import Literal, TypeAlias

import numpy as np
from matplotlib.axes import Axes

from encoderguard.arrays import Floats
from encoderguard.reports.plots import COLOURS, GREY, render, styles, use_log_x_axis

Pair: TypeAlias = tuple[float | None, float | None]
"""Our figure and the paper's. Either is None where it is missing."""

_SIGNIFICANCE_LEVEL = 0.05
_MAX_LABEL_LENGTH = 24
_EXPONENTS = (0, 1, 2, 5, 10, 20, 50, 100, 200, 500)


def _columns(pairs: Sequence[Pair], is_p: bool) -> Floats:
    """Return our figures and the paper's as 2×N, with NaN for None.

    A log10 p-value is negated, so that more evidence is larger.
    """
    columns = np.array(pairs, dtype=float).T
    return -columns if is_p else columns


def _use_p_value_axis(axes: Axes, name: Literal["x", "y"]) -> None:
    """Label an axis of −log10 p with p-values, and draw a line at the significance level."""
    axis = axes.xaxis if name == "x" else axes.yaxis
    largest = max(2, axis.get_data_interval()[1])
    getattr(axes, f"set_{name}scale")("symlog", linthresh=2)
    ticks = [each for each in _EXPONENTS if each <= 1.3 * largest]
    axis.set_ticks(ticks, [f"1e-{each}" if each else "1" for each in ticks])
    axis.minorticks_off()
    getattr(axes, f"set_{name}lim")(-0.1 if name == "y" else 0, 1.4 * largest)
    line = axes.axhline if name == "y" else axes.axvline
    label = f"p = {_SIGNIFICANCE_LEVEL}"
    line(-math.log10(_SIGNIFICANCE_LEVEL), color=GREY, linestyle=":", linewidth=1, label=label)


def lines_plot(
    x_values: Sequence[int],
    series: Mapping[str, Sequence[Pair]],
    axis_labels: tuple[str, str],
    note: str | None,
    is_p: bool,
) -> str:
    """Plot each series over a logarithmic x axis: ours as a solid line, and the paper's dashed.

    With `is_p`, the figures are log10 p-values. `note` is printed under the plot.
    """

    def draw(axes: Axes) -> None:
        axes.locator_params(axis="y", integer=False)
        for pairs, style in zip(series.values(), styles(series, _MAX_LABEL_LENGTH), strict=True):
            ours, papers = _columns(pairs, is_p)
            axes.plot(x_values, ours, linewidth=1.4, markersize=4, **style)
            axes.plot(x_values, papers, "--", color=style["color"], linewidth=1)
        if any(paper is not None for pairs in series.values() for _, paper in pairs):
            axes.plot([], [], "--", color=GREY, linewidth=1, label="The paper")
        ticks = [x_values[0]]
        for x in x_values[1:]:
            # A tick too near the previous one is left out, since their labels would overlap.
            if x / ticks[-1] > (x_values[-1] / x_values[0]) ** 0.14:
                ticks.append(x)
        use_log_x_axis(axes, ticks)
        if is_p:
            _use_p_value_axis(axes, "y")

    return render(draw, *axis_labels, legend_entries=len(series) + 1, width=5.6, note=note)


def bars_plot(pairs: Mapping[str, Pair], axis_label: str, note: str | None, is_p: bool) -> str:
    """Plot a horizontal bar for each of our figures, beside one for the paper's.

    With `is_p`, the figures are log10 p-values. `note` is printed under the plot.
    """
    ours, papers = _columns(list(pairs.values()), is_p)
    has_paper, rows = not np.isnan(papers).all(), np.arange(len(pairs))

    def draw(axes: Axes) -> None:
        if has_paper:
            axes.barh(rows - 0.2, ours, 0.4, color=COLOURS[0], label="Here")
            axes.barh(rows + 0.2, papers, 0.4, color=COLOURS[1], label="The paper")
        else:
            axes.barh(rows, ours, 0.7, color=COLOURS[0], label="Here")
        axes.set_yticks(rows, list(pairs))
        axes.set_ylim(len(pairs) - 0.4, -0.6)
        if is_p:
            _use_p_value_axis(axes, "x")
            axes.tick_params(axis="x", labelrotation=60)

    height = 1.2 + len(pairs) * (0.32 if has_paper else 0.22)
    width = 4 + 0.075 * max(map(len, pairs))
    return render(draw, axis_label, "", width=width, height=height, note=note)
