"""Fill an experiment's tables with its steps' figures, and judge its trends."""

from collections.abc import Callable, Sequence
from functools import partial
from importlib.metadata import version

from workbench.reproduce.catalogue import EXPERIMENTS
from workbench.reproduce.design import Cell, Design, Trend, format_figure
from workbench.reproduce.presets import Preset
from workbench.reproduce.records import Entry, FilledTable, Finding, Judgement, Reproduction, Row
from workbench.reproduce.steps.base import StepContext, in_dependency_order
from workbench.runtime.steps import settings_hash


def fill_cell(cell: Cell, contexts: Sequence[StepContext]) -> Entry:
    """Read a cell's figure for each seed, from its finished step."""
    step = cell.step_to_run
    return Entry(
        values=[step.figure(cell.figure, each) for each in contexts] if step else [],
        paper=cell.paper,
        form=cell.form,
        substituted=cell.substitutions,
        left_out=cell.left_out,
        summary=cell.summary,
        out_of=cell.out_of,
    )


def _judge(trend: Trend, read: Callable[[Cell], float | None]) -> Judgement | None:
    """Apply a trend's rule to the values that `read` gives. Return None if there are too few."""
    groups = [[each for each in map(read, cells) if each is not None] for cells in trend.groups]
    show = partial(format_figure, form=trend.groups[0][0].form)
    outcome = all(groups) and trend.rule(groups, show)
    return Judgement(holds=outcome[0], evidence=outcome[1]) if outcome else None


def _finding(trend: Trend, contexts: Sequence[StepContext]) -> Finding:
    def our_value(context: StepContext, cell: Cell) -> float | None:
        return fill_cell(cell, [context]).mean

    here = [each for context in contexts if (each := _judge(trend, partial(our_value, context)))]
    used = [cell for cells in trend.groups for cell in cells] if here else []
    return Finding(
        statement=trend.statement,
        here=here,
        paper=_judge(trend, lambda cell: cell.paper),
        substituted=sorted({each for cell in used for each in cell.substitutions}),
    )


def run_hash(design: Design, contexts: Sequence[StepContext]) -> str:
    """Hash an experiment's seeds and steps. Two runs with one hash give the same tables."""
    return settings_hash([each.seed for each in contexts], [step.name for step in design.steps()])


def fill_tables(
    name: str, design: Design, preset: Preset, contexts: Sequence[StepContext]
) -> Reproduction:
    """Return the results of an experiment whose steps are all done."""
    done = [step.result(each) for each in contexts for step in in_dependency_order(design.steps())]
    tables = [
        FilledTable(
            title=table.title,
            header=list(table.header),
            rows=[
                Row(name=row, entries=[cell and fill_cell(cell, contexts) for cell in cells])
                for row, cells in table.rows.items()
            ],
        )
        for table in design.tables
    ]
    return Reproduction(
        format_version=2 if any(cell.summary for cell in design.cells()) else 1,
        name=name,
        title=EXPERIMENTS[name].title,
        source=EXPERIMENTS[name].source,
        encoderguard_version=version("encoderguard"),
        preset=preset.name,
        fraction=preset.fraction,
        seeds=[context.seed for context in contexts],
        basis=run_hash(design, contexts),
        machines=sorted({each.machine for each in done}),
        seconds=sum(each.seconds for each in done),
        scale=list(design.scale),
        tables=tables,
        trends=[_finding(trend, contexts) for trend in design.trends],
    )
