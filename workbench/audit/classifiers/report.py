"""A classifier's audit for a person: the page, and the table for a terminal."""

from pathlib import Path

import numpy as np
from rich.table import Table

from encoderguard.reports.pages import render_page
from encoderguard.reports.plots import curves_plot, trade_off_plot
from encoderguard.terminal.output import figure, table
from workbench.audit.advice import LEAST_PROTECTION
from workbench.audit.classifier_records import ClassifierAudit
from workbench.audit.classifiers.advice import accuracies
from workbench.audit.report import by_thief, with_drop

COSTS = {"drop": "Points of accuracy that a customer loses", "l1": "ℓ1 change of the answers"}
COPYS_ACCURACY = "The copy's accuracy, %"


def _theft_plot(audit: ClassifierAudit, attack: str) -> str:
    budgets = audit.plan.budgets
    curves = {
        trial.defence: [float(np.mean(accuracies(trial, n)[attack])) for n in budgets]
        for trial in audit.trials
        if trial.max_drop == audit.plan.max_drop
    }
    chance = "chance", [100 / audit.classes] * len(budgets)
    return curves_plot(budgets, curves, chance, ("Queries", COPYS_ACCURACY))


def _trade_off_plot(audit: ClassifierAudit, cost: str) -> str:
    curves: dict[str, list[tuple[float, float]]] = {}
    for trial in audit.trials:
        paid = np.mean([getattr(each, cost) for each in trial.customers])
        stolen = np.mean(accuracies(trial, audit.plan.budgets[-1])[audit.plan.attacks[0]])
        curves.setdefault(trial.defence, []).append((float(paid), float(stolen)))
    return trade_off_plot(curves, (COSTS[cost], COPYS_ACCURACY))


def render_report(audit: ClassifierAudit) -> str:
    return render_page(
        Path(__file__).parents[1] / "classifier.html",
        a=audit,
        subject=("Classifier", audit.classifier, audit.classifier_identity),
        theft_plots={attack: _theft_plot(audit, attack) for attack in audit.plan.attacks},
        trade_off_plots={cost: _trade_off_plot(audit, cost) for cost in COSTS},
        copies=by_thief,
        least_protection=LEAST_PROTECTION,
    )


def describe(audit: ClassifierAudit) -> list[str | Table]:
    header = ["Defence", "Accuracy", "ℓ1 change", "Plain thief", "Best thief", "Finding"]
    rows = [
        [
            row.defence,
            with_drop(row.accuracy, row.finding),
            figure(row.l1, 2),
            with_drop(row.plain_thief, row.finding),
            with_drop(row.best_thief, row.finding),
            row.finding,
        ]
        for row in audit.summary
    ]
    opening = f"Customers and thieves, in percent, at {audit.plan.budgets[-1]:,} queries."
    return [opening, "", table(header, rows), "", *audit.recommendation.reasons]
