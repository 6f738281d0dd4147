"""Plots of our figures beside a paper's."""

import math
from collections.abc import Mapping, Sequence
from typing import Literal, TypeAlias

import numpy as np
from matplotlib.axes import Axes

from encoderguard.arrays import Floats
from encoderguard.reports.plots import COLOURS, GREY, render, styles

Pair: TypeAlias = tuple[float | None, float | None]
"""Ours, and the paper's."""

_LEVEL = 0.05
_LONGEST_LABEL = 24
_EXPONENTS = (0, 1, 2, 5, 10, 20, 50, 100, 200, 500)


def _columns(pairs: Sequence[Pair], is_p: bool) -> Floats:
    """With NaN for None. A log10 p is negated, so that more evidence is larger."""
    columns = np.array(pairs, dtype=float).T
    return -columns if is_p else columns


def _as_p_values(axes: Axes, name: Literal["x", "y"]) -> None:
    axis = axes.xaxis if name == "x" else axes.yaxis
    most = max(2, axis.get_data_interval()[1])
    getattr(axes, f"set_{name}scale")("symlog", linthresh=2)
    ticks = [each for each in _EXPONENTS if each <= 1.3 * most]
    axis.set_ticks(ticks, [f"1e-{each}" if each else "1" for each in ticks])
    axis.minorticks_off()
    getattr(axes, f"set_{name}lim")(-0.1 * (name == "y"), 1.4 * most)
    line = axes.axhline if name == "y" else axes.axvline
    line(-math.log10(_LEVEL), color=GREY, linestyle=":", linewidth=1, label=f"p = {_LEVEL}")


def lines_plot(
    places: Sequence[int],
    series: Mapping[str, Sequence[Pair]],
    axis_labels: tuple[str, str],
    note: str | None,
    is_p: bool,
) -> str:
    def draw(axes: Axes) -> None:
        axes.locator_params(axis="y", integer=False)
        for pairs, style in zip(series.values(), styles(series, _LONGEST_LABEL), strict=True):
            ours, papers = _columns(pairs, is_p)
            axes.plot(places, ours, linewidth=1.4, markersize=4, **style)
            axes.plot(places, papers, "--", color=style["color"], linewidth=1)
        if any(paper is not None for pairs in series.values() for _, paper in pairs):
            axes.plot([], [], "--", color=GREY, linewidth=1, label="The paper")
        axes.set_xscale("log")
        ticks = [places[0]]
        for place in places[1:]:
            if place / ticks[-1] > (places[-1] / places[0]) ** 0.14:  # Or their labels overlap.
                ticks.append(place)
        axes.set_xticks(ticks, [f"{tick:,}" for tick in ticks])
        axes.minorticks_off()
        if is_p:
            _as_p_values(axes, "y")

    return render(draw, *axis_labels, legend_rows=len(series) // 3 + 1, width=5.6, note=note)


def bars_plot(pairs: Mapping[str, Pair], axis_label: str, note: str | None, is_p: bool) -> str:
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
            _as_p_values(axes, "x")
            axes.tick_params(axis="x", labelrotation=60)

    height = 1.2 + len(pairs) * (0.32 if has_paper else 0.22)
    width = 4 + 0.075 * max(map(len, pairs))
    return render(draw, axis_label, "", width=width, height=height, note=note)
