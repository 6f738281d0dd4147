"""An experiment's JSON file, and how a sheet and the steps' figures make one."""

from collections.abc import Callable, Sequence
from functools import partial
from importlib.metadata import version

import numpy as np

from encoderguard.storage.records import Frozen, Record
from encoderguard.terminal.output import figure, p_value
from workbench.reproduce.catalogue import EXPERIMENTS
from workbench.reproduce.lab import Lab
from workbench.reproduce.presets import Preset
from workbench.reproduce.scheduling import in_order
from workbench.reproduce.sheet import Cell, Form, Sheet, Trend
from workbench.runtime.steps import settings_hash


class Entry(Frozen):
    values: list[float | None]
    """One for each seed. None where a score does not apply."""
    paper: float | None
    form: Form
    """A number of decimals. With `p`, all of these are log10 of a p-value."""
    substituted: list[str]
    left_out: str | None

    @property
    def known(self) -> list[float]:
        return [value for value in self.values if value is not None]

    @property
    def mean(self) -> float | None:
        return float(np.mean(self.known)) if self.known else None


class Row(Frozen):
    name: str
    entries: list[Entry | None]


class FilledTable(Frozen):
    title: str
    header: list[str]
    rows: list[Row]


class Judgement(Frozen):
    holds: bool
    evidence: str


class Finding(Frozen):
    statement: str
    here: list[Judgement]
    """One for each seed, or none if its cells were left out."""
    paper: Judgement | None
    substituted: list[str]


class Reproduction(Record):
    description = "an experiment's results"

    name: str
    title: str
    source: str | None
    encoderguard_version: str
    preset: str
    fraction: float
    seeds: list[int]
    basis: str
    """A hash of the seeds and steps, which tells whether another run would give the same."""
    machines: list[str]
    seconds: float
    """Of all its steps together, shared ones included."""
    scale: list[str]
    tables: list[FilledTable]
    trends: list[Finding]


def printed(value: float, form: Form) -> str:
    return p_value(value) if form == "p" else figure(value, form)


def entry_of(cell: Cell, labs: Sequence[Lab]) -> Entry:
    step = None if cell.lack or isinstance(cell.step, str) else cell.step
    return Entry(
        values=[lab.result(step).figures[cell.figure] for lab in labs] if step else [],
        paper=cell.paper,
        form=cell.form,
        substituted=cell.substitutions,
        left_out=cell.lack,
    )


def _judge(trend: Trend, read: Callable[[Cell], float | None]) -> Judgement | None:
    groups = [[each for each in map(read, cells) if each is not None] for cells in trend.groups]
    found = all(groups) and trend.rule(groups, partial(printed, form=trend.groups[0][0].form))
    return Judgement(holds=found[0], evidence=found[1]) if found else None


def _finding(trend: Trend, labs: Sequence[Lab]) -> Finding:
    def ours(lab: Lab, cell: Cell) -> float | None:
        return entry_of(cell, [lab]).mean

    here = [each for lab in labs if (each := _judge(trend, partial(ours, lab)))]
    used = [cell for cells in trend.groups for cell in cells] if here else []
    return Finding(
        statement=trend.statement,
        here=here,
        paper=_judge(trend, lambda cell: cell.paper),
        substituted=sorted({each for cell in used for each in cell.substitutions}),
    )


def basis_of(sheet: Sheet, labs: Sequence[Lab]) -> str:
    return settings_hash([lab.seed for lab in labs], [step.name for step in sheet.steps()])


def fill(name: str, sheet: Sheet, preset: Preset, labs: Sequence[Lab]) -> Reproduction:
    done = [lab.result(step) for lab in labs for step in in_order(sheet.steps())]
    tables = [
        FilledTable(
            title=table.title,
            header=list(table.header),
            rows=[
                Row(name=row, entries=[entry_of(cell, labs) if cell else None for cell in cells])
                for row, cells in table.rows.items()
            ],
        )
        for table in sheet.tables
    ]
    return Reproduction(
        name=name,
        title=EXPERIMENTS[name].title,
        source=EXPERIMENTS[name].source,
        encoderguard_version=version("encoderguard"),
        preset=preset.name,
        fraction=preset.fraction,
        seeds=[lab.seed for lab in labs],
        basis=basis_of(sheet, labs),
        machines=sorted({each.machine for each in done}),
        seconds=sum(each.seconds for each in done),
        scale=list(sheet.scale),
        tables=tables,
        trends=[_finding(trend, labs) for trend in sheet.trends],
    )
