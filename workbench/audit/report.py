"""An audit for a person: the page, and the table for a terminal."""

from pathlib import Path
from typing import TypeVar

import numpy as np
from rich.table import Table

from encoderguard.reports.pages import render_page
from encoderguard.reports.plots import curves_plot, ranges_plot
from encoderguard.terminal.output import figure, table
from workbench.audit import advice, classifier_records
from workbench.audit.records import Audit, Finding, Outcome, Row, Theft

AnyTheft = TypeVar("AnyTheft", Theft, classifier_records.Theft)


def floor_at(audit: Audit, budget: int) -> float:
    return float(np.mean([each.probe for each in audit.floors if each.budget == budget]))


def with_drop(outcome: Outcome, finding: Finding) -> str:
    change = "" if finding == "baseline" else f" ({-outcome.drop:+z.1f})"
    return f"{outcome.value:.1f}{change}"


def _convictions(row: Row) -> str:
    return "n/a" if row.convicted is None else f"{row.convicted} of {row.copies}"


def by_thief(thefts: list[AnyTheft]) -> list[list[AnyTheft]]:
    """Each thief and budget, with a copy for each seed."""
    groups: dict[tuple[str, int], list[AnyTheft]] = {}
    for theft in thefts:
        groups.setdefault((theft.thief, theft.budget), []).append(theft)
    return list(groups.values())


def _theft_plot(audit: Audit, attack: str) -> str:
    budgets = audit.plan.budgets
    curves = {
        trial.defence: [float(np.mean(advice.probes_by_thief(trial, n)[attack])) for n in budgets]
        for trial in audit.trials
    }
    floor = "floor", [floor_at(audit, budget) for budget in budgets]
    return curves_plot(budgets, curves, floor, ("Queries", "The copy's probe, %"))


def _protection_plot(audit: Audit, cost: str, axis_label: str) -> str:
    points = {
        row.defence: (getattr(row, cost).drop, row.best_thief.drop, row.plain_thief.drop)
        for row in audit.summary
    }
    return ranges_plot(points, audit.plan.max_drop, (axis_label, "Points that the thief loses"))


def render_report(audit: Audit) -> str:
    return render_page(
        Path(__file__).parent / "encoder.html",
        a=audit,
        subject=("Encoder", audit.encoder, audit.encoder_identity),
        floor=floor_at(audit, audit.plan.budgets[-1]),
        theft_plots={attack: _theft_plot(audit, attack) for attack in audit.plan.attacks},
        protection_plots={
            name: _protection_plot(audit, cost, f"Points of {name} that a customer loses")
            for cost, name in (("probe", "probe"), ("knn", "kNN"))
        },
        convictions=_convictions,
        copies=by_thief,
        least_protection=advice.LEAST_PROTECTION,
        narrow_drop=advice.NARROW_DROP,
    )


def describe(audit: Audit) -> list[str | Table]:
    header = ["Defence", "Probe", "kNN", "Recall", "Plain thief", "Best thief"]
    header += ["Convicted", "Finding"]
    rows = [
        [
            row.defence,
            with_drop(row.probe, row.finding),
            with_drop(row.knn, row.finding),
            figure(row.recall, 2),
            with_drop(row.plain_thief, row.finding),
            with_drop(row.best_thief, row.finding),
            _convictions(row),
            row.finding,
        ]
        for row in audit.summary
    ]
    budget = audit.plan.budgets[-1]
    return [
        f"Customers and thieves, in percent, at {budget:,} queries. From the same images and no "
        f"queries a thief gets {floor_at(audit, budget):.1f}.",
        "",
        table(header, rows),
        "",
        *audit.recommendation.reasons,
    ]
