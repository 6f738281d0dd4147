"""From a classifier's figures to findings and a recommendation."""

import shlex

import numpy as np

from workbench.audit.advice import NOTHING_HOLDS, explain_failure, failure_of, outcome, strongest
from workbench.audit.classifier_records import Row, Trial
from workbench.audit.plan import NO_DEFENCE, Plan
from workbench.audit.records import Finding, Recommendation


def accuracies(trial: Trial, budget: int) -> dict[str, list[float]]:
    """Each thief's, with an entry for each seed."""
    found: dict[str, list[float]] = {}
    for theft in trial.thefts:
        if theft.budget == budget:
            found.setdefault(theft.thief, []).append(theft.accuracy)
    return found


def summarise(trial: Trial, baseline: Trial, plan: Plan) -> Row:
    thieves, undefended = (accuracies(each, plan.budgets[-1]) for each in (trial, baseline))
    plain = outcome(thieves[plan.attacks[0]], undefended[plan.attacks[0]])
    best = outcome(thieves[strongest(thieves)], undefended[strongest(undefended)])
    kept = outcome(*([cost.accuracy for cost in each.customers] for each in (trial, baseline)))
    finding: Finding = "holds" if kept.drop <= plan.max_drop else "too costly"
    return Row(
        defence=trial.defence,
        accuracy=kept,
        l1=np.mean([cost.l1 for cost in trial.customers]),
        plain_thief=plain,
        best_thief=best,
        best_thiefs_name=strongest(thieves),
        finding="baseline" if trial.defence == NO_DEFENCE else failure_of(best, plain) or finding,
    )


def _explain(row: Row) -> str:
    return explain_failure(row) or (
        f"{row.defence} takes {row.best_thief.drop:z.1f} points from the best thief "
        f"({row.best_thiefs_name}), {'and' if row.finding == 'holds' else 'but'} costs customers "
        f"{row.accuracy.drop:z.1f} points and an ℓ1 change of {row.l1:.2f}."
    )


def recommend(rows: list[Row], trials: list[Trial], classifier: str) -> Recommendation:
    """The rows are the trials', and the first has no defence."""
    holding = [n for n, row in enumerate(rows) if row.finding == "holds"]
    chosen = max(holding, key=lambda n: rows[n].best_thief.drop, default=0)
    reasons = [
        _explain(rows[chosen]) if chosen else NOTHING_HOLDS,
        "Embeddings give the classifier away. Open its accounts with --route classify.",
        *(_explain(row) for row in rows[1:] if row is not rows[chosen]),
    ]
    words = [
        "encoderguard",
        "serve",
        "--classifier",
        classifier,
        *trials[chosen].settings[0].options,
    ]
    return Recommendation(defence=rows[chosen].defence, reasons=reasons, command=shlex.join(words))
