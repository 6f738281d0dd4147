"""What an experiment declares before anything runs: tables of cells, trends to judge, and plots."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, TypeAlias

from encoderguard.terminal.output import format_number, format_p_value
from workbench.reproduce.steps.base import Step

NumberFormat: TypeAlias = int | Literal["p"]
"""How a figure is printed: with so many decimals, or as a p-value that is kept as its log10."""
Summary: TypeAlias = Literal["largest", "smallest", "total"]
"""How the figures of several seeds become one, where their mean would hide a failure."""


def format_figure(value: float, form: NumberFormat) -> str:
    """Return a figure as a table prints it."""
    return format_p_value(value) if form == "p" else format_number(value, form)


@dataclass(frozen=True)
class Cell:
    """A place in a table, which one figure of one step will fill."""

    step: Step | str
    """The step that measures the figure, or the reason why no step can."""
    figure: str = ""
    """The figure's name among those that the step returns."""
    paper: float | None = None
    """The paper's value for the figure."""
    form: NumberFormat = 1
    summary: Summary | None = None
    """None shows the seeds' mean with its standard error, or each seed's p."""
    out_of: int | None = None
    """The most that one seed can count, for a total that is shown as "2 of 3"."""

    @property
    def left_out(self) -> str | None:
        """The reason why the cell cannot be measured, or None if it can."""
        if isinstance(self.step, str):
            return self.step
        return next(filter(None, (each.missing_reason for each in self.step.all_images)), None)

    @property
    def step_to_run(self) -> Step | None:
        """The cell's step, or None if the cell is left out."""
        return None if isinstance(self.step, str) or self.left_out else self.step

    @property
    def substitutions(self) -> list[str]:
        """The stand-in datasets that the figure depends on, such as "CIFAR-100 for STL-10"."""
        images = step.all_images if (step := self.step_to_run) else []
        return sorted({each.substitution for each in images if each.substitution})


def p_cell(step: Step | str, test: str, paper: float | None = None) -> Cell:
    """Return a cell for a test's p-value. `paper` is the paper's p itself, not its logarithm."""
    return Cell(step, test, None if paper is None else math.log10(paper), "p")


Cells: TypeAlias = Sequence[Cell]


@dataclass(frozen=True)
class Table:
    """A table of cells, in named rows."""

    title: str
    header: Sequence[str]
    """The columns' names, of which the first stands above the rows' names."""
    rows: Mapping[str, Sequence[Cell | None]]

    def column(self, name: str, rows: Sequence[str] | None = None) -> dict[str, Cell]:
        """Return a column's cells by their rows' names, for `rows` or else for every row."""
        index = self.header.index(name) - 1
        return {row: cell for row in rows or self.rows if (cell := self.rows[row][index])}

    def cells(self, name: str, rows: Sequence[str] | None = None) -> list[Cell]:
        """Return a column's cells as a list, for `rows` or else for every row."""
        return list(self.column(name, rows).values())


Rule: TypeAlias = Callable[[list[list[float]], Callable[[float], str]], tuple[bool, str] | None]
"""A trend's rule, which takes each group's values and a function that prints one value.

It returns whether the trend holds, with the evidence, or None if the values are too few to tell.
"""


@dataclass(frozen=True)
class Trend:
    """A statement about groups of cells. One rule judges it on our figures and on the paper's."""

    statement: str
    groups: Sequence[Cells]
    rule: Rule


@dataclass(frozen=True)
class Curves:
    """A line plot, in which each series has one cell for each x value."""

    name: str
    x_values: Sequence[int]
    series: Mapping[str, Cells]
    axis_labels: tuple[str, str]


@dataclass(frozen=True)
class Bars:
    """A bar plot, with one labelled bar for each cell."""

    name: str
    cells: Mapping[str, Cell]
    axis_label: str


@dataclass(frozen=True)
class TradeOff:
    """A plot of one figure against another, in which each point is a pair of cells (x, y)."""

    name: str
    series: Mapping[str, Sequence[tuple[Cell, Cell]]]
    axis_labels: tuple[str, str]
    title: str


Plot: TypeAlias = Curves | Bars | TradeOff


@dataclass(frozen=True)
class Design:
    """Everything that an experiment will report. Its trends and plots use its tables' cells."""

    scale: Sequence[str]
    """Notes on what is run, and on how that differs from the paper."""
    tables: Sequence[Table]
    trends: Sequence[Trend]
    plots: Sequence[Plot]

    def cells(self) -> Iterator[Cell]:
        """Yield every cell of every table."""
        rows = (row for table in self.tables for row in table.rows.values())
        return (cell for row in rows for cell in row if cell)

    def steps(self) -> list[Step]:
        """Return the step of each cell that can be measured, with repeats."""
        return [step for cell in self.cells() if (step := cell.step_to_run)]
