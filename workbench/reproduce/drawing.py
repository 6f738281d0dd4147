"""An experiment's plots, as SVG."""

from collections.abc import Sequence

from encoderguard.reports import paired_plots, plots
from workbench.reproduce.lab import Lab
from workbench.reproduce.records import entry_of
from workbench.reproduce.sheet import Bars, Cell, Curves, Plot


def draw(plot: Plot, labs: Sequence[Lab]) -> tuple[str, bytes] | None:
    """With a description. None if all of its cells were left out. Seeds are averaged."""

    def pair(cell: Cell) -> paired_plots.Pair:
        return entry_of(cell, labs).mean, cell.paper

    def marked(label: str, cells: Sequence[Cell]) -> str:
        return label.replace("`", "") + "*" * any(cell.substitutions for cell in cells)

    if isinstance(plot, Bars):
        series: dict[str, Sequence[Cell]] = {name: [cell] for name, cell in plot.cells.items()}
    elif isinstance(plot, Curves):
        series = dict(plot.series)
    else:
        series = {name: [y for _, y in points] for name, points in plot.series.items()}
    cells = [cell for each in series.values() for cell in each]
    if all(pair(cell)[0] is None for cell in cells):
        return None
    pairs = {marked(name, each): [*map(pair, each)] for name, each in series.items()}
    substituted = sorted({each for cell in cells for each in cell.substitutions})
    note = f"* With {', and '.join(substituted)}" if substituted else None
    is_p = cells[0].form == "p"
    if isinstance(plot, Bars):
        bars = {name: each[0] for name, each in pairs.items()}
        text, drawn = plot.axis_label, paired_plots.bars_plot(bars, plot.axis_label, note, is_p)
    elif isinstance(plot, Curves):
        text = " against ".join(reversed(plot.axis_labels))
        drawn = paired_plots.lines_plot(plot.places, pairs, plot.axis_labels, note, is_p)
    else:
        curves = {
            name: [(pair(x)[0] or 0.0, pair(y)[0] or 0.0) for x, y in points]
            for name, points in plot.series.items()
        }
        text = " against ".join(reversed(plot.axis_labels))
        drawn = plots.trade_off_plot(curves, plot.axis_labels)
    return text, plots.svg_in(drawn)
