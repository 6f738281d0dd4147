"""Plots, as data URIs for a page's `<img>`."""

import base64
import io
import threading
from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.figure import Figure

# Okabe and Ito's blue and orange, which colour-blind readers can tell apart.
_COLOURS = ("#0072b2", "#e69f00")
_drawing = threading.Lock()  # Matplotlib's fonts are shared between figures.


def histogram_plot(
    low: float, high: float, series: Mapping[str, Sequence[int]], axis_label: str
) -> str:
    with _drawing:
        figure = Figure(figsize=(4.6, 3), layout="constrained")
        axes = figure.subplots()
        for (label, counts), colour in zip(series.items(), _COLOURS, strict=True):
            edges = np.linspace(low, high, len(counts) + 1)
            axes.stairs(counts, edges, fill=True, color=colour, alpha=0.3)
            axes.stairs(counts, edges, color=colour, linewidth=1.4, label=label)
        axes.set(xlabel=axis_label, ylabel="Images")
        axes.locator_params(nbins=6)
        axes.locator_params(axis="y", integer=True)
        axes.spines[["top", "right"]].set_visible(False)
        figure.legend(loc="outside upper center", ncols=len(series), frameon=False)
        drawing = io.BytesIO()
        figure.savefig(drawing, format="svg", metadata={"Date": None, "Creator": None})
    return f"data:image/svg+xml;base64,{base64.b64encode(drawing.getvalue()).decode()}"
