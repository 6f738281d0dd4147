"""What an experiment declares: tables of cells, the trends to judge, and plots."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal, TypeAlias

from workbench.reproduce.step import Step

Form: TypeAlias = int | Literal["p"]
"""A number of decimals, or a p-value that is kept as its log10."""


@dataclass(frozen=True)
class Cell:
    """One of a step's figures. In place of a step, text says why the cell is left out."""

    step: Step | str
    figure: str = ""
    paper: float | None = None
    form: Form = 1

    @property
    def lack(self) -> str | None:
        if isinstance(self.step, str):
            return self.step
        return next((each.lack for each in self.step.all_images() if each.lack), None)

    @property
    def substitutions(self) -> list[str]:
        if isinstance(self.step, str) or self.lack:
            return []
        return sorted({each.substitution for each in self.step.all_images() if each.substitution})


def p_cell(step: Step | str, test: str, paper: float | None = None) -> Cell:
    return Cell(step, test, None if paper is None else math.log10(paper), "p")


Cells: TypeAlias = Sequence[Cell]


@dataclass(frozen=True)
class Table:
    title: str
    header: Sequence[str]
    """The first is above the rows' names."""
    rows: Mapping[str, Sequence[Cell | None]]

    def column(self, name: str, rows: Sequence[str] | None = None) -> dict[str, Cell]:
        place = self.header.index(name) - 1
        return {row: cell for row in rows or self.rows if (cell := self.rows[row][place])}

    def cells(self, name: str, rows: Sequence[str] | None = None) -> list[Cell]:
        return list(self.column(name, rows).values())


Rule: TypeAlias = Callable[[list[list[float]], Callable[[float], str]], tuple[bool, str] | None]
"""From each group's values and a way to print one, whether it holds and why. None: too few."""


@dataclass(frozen=True)
class Trend:
    """The same rule judges our figures and the paper's."""

    statement: str
    groups: Sequence[Cells]
    rule: Rule


@dataclass(frozen=True)
class Curves:
    name: str
    places: Sequence[int]
    series: Mapping[str, Cells]
    axis_labels: tuple[str, str]


@dataclass(frozen=True)
class Bars:
    name: str
    cells: Mapping[str, Cell]
    axis_label: str


@dataclass(frozen=True)
class TradeOff:
    name: str
    series: Mapping[str, Sequence[tuple[Cell, Cell]]]
    axis_labels: tuple[str, str]


Plot: TypeAlias = Curves | Bars | TradeOff


@dataclass(frozen=True)
class Sheet:
    """Trends and plots draw on the tables' cells."""

    scale: Sequence[str]
    """What was run, and how that differs from the paper."""
    tables: Sequence[Table]
    trends: Sequence[Trend]
    plots: Sequence[Plot] = field(default_factory=list)

    def cells(self) -> Iterator[Cell]:
        rows = (row for table in self.tables for row in table.rows.values())
        return (cell for row in rows for cell in row if cell)

    def steps(self) -> list[Step]:
        return [cell.step for cell in self.cells() if isinstance(cell.step, Step) and not cell.lack]
