"""An audit's results for a person to read: the HTML report, and the table for a terminal."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from rich.table import Table

from encoderguard.reports.pages import render_page
from encoderguard.reports.plots import curves_plot, ranges_plot, trade_off_plot
from encoderguard.terminal.output import format_number, table
from workbench.audit.recommendation import MAX_NARROW_DROP, MIN_PROTECTION, scores_by_thief
from workbench.audit.records import (
    Audit,
    ClassifierAudit,
    ClassifierRow,
    EncoderAudit,
    EncoderRow,
    Outcome,
    Row,
    Trial,
)

COST_LABELS = {"drop": "Points of accuracy that a customer loses", "l1": "ℓ1 change of the answers"}
"""The axis label for each field of `ClassifierCost` that is plotted."""
COPY_ACCURACY_LABEL = "The copy's accuracy, %"

_TEMPLATES = Path(__file__).parent / "templates"


def render_report(audit: Audit) -> str:
    """Return the audit's report, as one HTML page that needs no network."""
    common = {
        "audit": audit,
        "theft_plots": {attack: _theft_plot(audit, attack) for attack in audit.plan.attacks},
        "group_by_thief": _group_by_thief,
        "min_protection": MIN_PROTECTION,
    }
    if isinstance(audit, ClassifierAudit):
        plots = {cost: _trade_off_plot(audit, cost) for cost in COST_LABELS}
        return render_page(_TEMPLATES / "classifier.html", trade_off_plots=plots, **common)
    return render_page(
        _TEMPLATES / "encoder.html",
        protection_plots={cost: _protection_plot(audit, cost) for cost in ("probe", "kNN")},
        floor=_mean_floor(audit, audit.plan.budgets[-1]),
        convictions=_convictions,
        max_narrow_drop=MAX_NARROW_DROP,
        **common,
    )


def describe(audit: Audit) -> list[str | Table]:
    """Return the lines and the table that sum the audit up in a terminal."""
    budget = audit.plan.budgets[-1]
    opening = f"Customers and thieves, in percent, at {budget:,} queries."
    if isinstance(audit, EncoderAudit):
        floor = _mean_floor(audit, budget)
        opening += f" From the same images and no queries a thief gets {floor:.1f}."
    rows = [_cells(row) for row in audit.summary]
    summary = table(list(rows[0]), [list(row.values()) for row in rows])
    return [opening, "", summary, "", *audit.recommendation.reasons]


def _cells(row: Row) -> dict[str, str]:
    """Return one row of the terminal's table, by the columns' headings."""

    def cell(outcome: Outcome) -> str:
        change = "" if row.finding == "baseline" else f" ({-outcome.drop:+z.1f})"
        return f"{outcome.value:.1f}{change}"

    thieves = {"Plain thief": cell(row.plain_thief), "Best thief": cell(row.best_thief)}
    if isinstance(row, ClassifierRow):
        figures = {"Accuracy": cell(row.accuracy), "ℓ1 change": format_number(row.l1, 2), **thieves}
    else:
        probe, knn, recall = cell(row.probe), cell(row.knn), format_number(row.recall, 2)
        figures = {"Probe": probe, "kNN": knn, "Recall": recall, **thieves}
        figures["Convicted"] = _convictions(row)
    return {"Defence": row.defence, **figures, "Finding": row.finding}


def _convictions(row: EncoderRow) -> str:
    return "n/a" if row.convicted is None else f"{row.convicted} of {row.copies}"


def _group_by_thief(trial: Trial) -> list[list[object]]:
    """Return a list of thefts for each thief and budget, with one theft for each seed."""
    groups: dict[tuple[str, int], list[object]] = {}
    for theft in trial.thefts:
        groups.setdefault((theft.thief, theft.budget), []).append(theft)
    return list(groups.values())


def _mean_floor(audit: EncoderAudit, budget: int) -> float:
    return float(np.mean([each.probe for each in audit.floors if each.budget == budget]))


def _mean_score(trial: Trial, thief: str, budget: int) -> float:
    return float(np.mean(scores_by_thief(trial, budget)[thief]))


def _theft_plot(audit: Audit, attack: str) -> str:
    """Plot the score of one attack's copies against the budget, with a curve for each defence."""
    budgets = audit.plan.budgets
    trials: Sequence[Trial]
    if isinstance(audit, ClassifierAudit):
        trials = [trial for trial in audit.trials if trial.max_drop == audit.plan.max_drop]
        baseline, label = ("chance", [100 / audit.classes] * len(budgets)), COPY_ACCURACY_LABEL
    else:
        trials, label = audit.trials, "The copy's probe, %"
        baseline = "floor", [_mean_floor(audit, budget) for budget in budgets]
    curves = {trial.defence: [_mean_score(trial, attack, n) for n in budgets] for trial in trials}
    return curves_plot(budgets, curves, baseline, ("Queries", label))


def _protection_plot(audit: EncoderAudit, cost: str) -> str:
    """Plot what each defence takes from the thieves against a customer's loss of probe or kNN."""
    points = {
        row.defence: (getattr(row, cost.lower()).drop, row.best_thief.drop, row.plain_thief.drop)
        for row in audit.summary
    }
    labels = f"Points of {cost} that a customer loses", "Points that the thief loses"
    return ranges_plot(points, audit.plan.max_drop, labels)


def _trade_off_plot(audit: ClassifierAudit, cost: str) -> str:
    """Plot the plain thief's accuracy against a customer's cost, over each defence's strengths."""
    curves: dict[str, list[tuple[float, float]]] = {}
    for trial in audit.trials:
        paid = float(np.mean([getattr(each, cost) for each in trial.customers]))
        stolen = _mean_score(trial, audit.plan.attacks[0], audit.plan.budgets[-1])
        curves.setdefault(trial.defence, []).append((paid, stolen))
    return trade_off_plot(curves, (COST_LABELS[cost], COPY_ACCURACY_LABEL))
