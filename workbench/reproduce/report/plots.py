"""Draw an experiment's plots as SVG, with the paper's figures beside ours."""

from collections.abc import Sequence

from encoderguard.reports import paired_plots, plots
from workbench.reproduce.design import Bars, Cell, Curves, Plot
from workbench.reproduce.report.tables import fill_cell
from workbench.reproduce.steps.base import StepContext


def caption_of(plot: Plot) -> str:
    """Return a plot's caption: the labels of its axes, after its title if it has one."""
    if isinstance(plot, Bars):
        return plot.axis_label
    axes = " against ".join(reversed(plot.axis_labels))
    return axes if isinstance(plot, Curves) else f"{plot.title}: {axes}"


def draw_plot(plot: Plot, contexts: Sequence[StepContext]) -> tuple[str, bytes] | None:
    """Return a plot's caption and its SVG, or None if all of its cells were left out.

    Our figure stands for all seeds. A star marks a series that rests on a stand-in dataset.
    """

    def ours_and_paper(cell: Cell) -> paired_plots.Pair:
        return fill_cell(cell, contexts).overall, cell.paper

    def starred(label: str, cells: Sequence[Cell]) -> str:
        has_stand_in = any(cell.substitutions for cell in cells)
        return label.replace("`", "") + ("*" if has_stand_in else "")

    if isinstance(plot, Bars):
        series: dict[str, Sequence[Cell]] = {name: [cell] for name, cell in plot.cells.items()}
    elif isinstance(plot, Curves):
        series = dict(plot.series)
    else:
        series = {name: [y for _, y in points] for name, points in plot.series.items()}
    cells = [cell for each in series.values() for cell in each]
    if all(ours_and_paper(cell)[0] is None for cell in cells):
        return None
    pairs = {starred(name, each): [*map(ours_and_paper, each)] for name, each in series.items()}
    substituted = sorted({each for cell in cells for each in cell.substitutions})
    note = f"* With {', and '.join(substituted)}" if substituted else None
    is_p = cells[0].form == "p"
    if isinstance(plot, Bars):
        bars = {name: each[0] for name, each in pairs.items()}
        drawn = paired_plots.bars_plot(bars, plot.axis_label, note, is_p)
    elif isinstance(plot, Curves):
        drawn = paired_plots.lines_plot(plot.x_values, pairs, plot.axis_labels, note, is_p)
    else:
        curves = {
            name: [(ours_and_paper(x)[0] or 0.0, ours_and_paper(y)[0] or 0.0) for x, y in points]
            for name, points in plot.series.items()
        }
        drawn = plots.trade_off_plot(curves, plot.axis_labels, plot.title)
    return caption_of(plot), plots.svg_bytes(drawn)
