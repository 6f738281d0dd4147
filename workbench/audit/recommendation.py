"""The summary of an audit's trials, with a finding on each defence and a recommendation."""

import shlex
from collections.abc import Sequence
from operator import attrgetter

import numpy as np

from workbench.audit.plan import NO_DEFENCE, Plan
from workbench.audit.records import (
    ClassifierRow,
    ClassifierTrial,
    EncoderRow,
    Finding,
    Outcome,
    Recommendation,
    Row,
    Setting,
    Trial,
)

MIN_PROTECTION = 3
"""The points that a defence must take from a thief. Two copies from one set of answers can
differ by one."""
MAX_NARROW_DROP = 1
"""The loss, in points, below which a defence counts as sparing the narrow customer."""
_NOTHING_HOLDS = (
    "No defence that was tried holds against the best thief at the cost that you allow. "
    "Leave the answers unperturbed, and keep each account's budget low."
)


def scores_by_thief(trial: Trial, budget: int) -> dict[str, list[float]]:
    """Return each thief's scores at a budget, one for each seed.

    A copy's score is its accuracy, which for an encoder is that of a linear probe.
    """
    score = attrgetter("accuracy" if isinstance(trial, ClassifierTrial) else "probe")
    scores: dict[str, list[float]] = {}
    for theft in trial.thefts:
        if theft.budget == budget:
            scores.setdefault(theft.thief, []).append(score(theft))
    return scores


def summarise(trial: Trial, baseline: Trial, plan: Plan) -> Row:
    """Compare a trial with `baseline`, the trial without a defence, and reach a finding on it."""

    def customers(field: str) -> Outcome:
        read = attrgetter(field)
        return _outcome([*map(read, trial.customers)], [*map(read, baseline.customers)])

    scores, undefended = (scores_by_thief(each, plan.budgets[-1]) for each in (trial, baseline))
    common = {
        "defence": trial.defence,
        "plain_thief": _outcome(scores[plan.attacks[0]], undefended[plan.attacks[0]]),
        "best_thief": _outcome(max(scores.values(), key=sum), max(undefended.values(), key=sum)),
        "best_thiefs_name": max(scores, key=lambda thief: sum(scores[thief])),
        "finding": "baseline",
    }
    row: Row
    if isinstance(trial, ClassifierTrial):
        row = ClassifierRow(accuracy=customers("accuracy"), l1=customers("l1").value, **common)
    else:
        verdicts = [theft.convicted for theft in trial.thefts if theft.convicted is not None]
        row = EncoderRow(
            probe=customers("broad.probe"),
            knn=customers("broad.knn"),
            recall=customers("broad.recall").value,
            narrow_probe=customers("narrow_probe"),
            convicted=sum(verdicts) if verdicts else None,
            copies=len(trial.thefts),
            **common,
        )
    return row.model_copy(update={"finding": _finding(row, plan.max_drop)})


def _outcome(values: Sequence[float], undefended: Sequence[float]) -> Outcome:
    drops = np.subtract(undefended, values)
    error = drops.std(ddof=1) / np.sqrt(len(drops)) if len(drops) > 1 else None
    return Outcome(value=np.mean(values), drop=drops.mean(), error=error)


def _finding(row: Row, max_drop: float) -> Finding:
    """Judge a defence. It is broken once a thief wins back half of what the plain thief lost."""
    if row.defence == NO_DEFENCE:
        return "baseline"
    best, plain = row.best_thief, row.plain_thief
    if best.drop < max(MIN_PROTECTION, 2 * (best.error or 0), plain.drop / 2):
        return "broken" if plain.drop >= max(MIN_PROTECTION, 2 * best.drop) else "no effect"
    if isinstance(row, ClassifierRow):
        return "holds" if row.accuracy.drop <= max_drop else "too costly"
    if max(row.probe.drop, row.knn.drop) <= max_drop:
        return "holds"
    spares_narrow = row.probe.drop > max_drop and row.narrow_probe.drop < MAX_NARROW_DROP
    return "narrow only" if spares_narrow else "too costly"


def _explain(row: Row) -> str:
    """Put the finding on a defence into one sentence."""
    best = f"the best thief ({row.best_thiefs_name})"
    if row.finding == "broken":
        lost = f"only {row.best_thief.drop:.1f}" if row.best_thief.drop >= 0.05 else "nothing"
        plain = f"the plain thief loses {row.plain_thief.drop:z.1f} points"
        return f"{row.defence} is broken: {plain}, but {best} {lost}."
    if row.finding == "no effect":
        reached = f"{row.best_thief.value:.1f}%"
        return f"{row.defence} has no effect to count on: {best} still reaches {reached}."
    protection = f"{row.defence} takes {row.best_thief.drop:z.1f} points from {best}"
    if isinstance(row, ClassifierRow):
        cost = f"{row.accuracy.drop:z.1f} points and an ℓ1 change of {row.l1:.2f}"
    else:
        cost = f"{row.probe.drop:z.1f} points of probe and {row.knn.drop:z.1f} of kNN"
        if row.finding == "narrow only":
            narrow = f"{row.narrow_probe.drop:z.1f} from a customer with two classes"
            return f"{protection} and {narrow}, but costs one with all of them {cost}."
    return f"{protection}, {'and' if row.finding == 'holds' else 'but'} costs customers {cost}."


def recommend(rows: Sequence[Row], trials: Sequence[Trial], model: str) -> Recommendation:
    """Recommend the defence that holds best, or no defence if none holds.

    Each row is the summary of the trial at its index, and the first is the one without a defence.
    """
    holding = [index for index, row in enumerate(rows) if row.finding == "holds"]
    chosen = max(holding, key=lambda index: rows[index].best_thief.drop, default=0)
    row, setting = rows[chosen], trials[chosen].settings[0]
    reasons = [_explain(row) if holding else _NOTHING_HOLDS]
    if isinstance(row, ClassifierRow):
        options = ["--classifier", model]
        reasons.append(
            "Embeddings give the classifier away. Open its accounts with --route classify."
        )
    else:
        options = ["--encoder", model]
        if row.convicted is not None:
            options += ["--registration", "registration.json"]
            register = shlex.join(["register", *Setting(emma=setting.emma).options])
            reasons.append(
                f"The fingerprint would convict {row.convicted} of the {row.copies} copies made "
                f"under this setting. To get registration.json, run encoderguard {register}."
            )
    options += setting.options
    if not holding and (grid := _coverage_file(rows, trials)):
        options += ["--defence", f"coverage-warning:{grid}"]
        reasons.append("Coverage as a warning changes no answer, and shows who ranges widely.")
    reasons += [_explain(other) for other in rows[1:] if other is not row]
    if any(other.finding == "narrow only" for other in rows):
        reasons.append("What spares only narrow customers suits you if you exempt the others.")
    command = shlex.join(["encoderguard", "serve", *options])
    return Recommendation(defence=row.defence, reasons=reasons, command=command)


def _coverage_file(rows: Sequence[Row], trials: Sequence[Trial]) -> str | None:
    """Return the file of a coverage defence that told every thief from the narrow customer."""
    for row, trial in zip(rows, trials, strict=True):
        if row.finding == "narrow only":
            for name, _, file in (each.partition(":") for each in trial.settings[0].defences):
                if name == "coverage":
                    return file
    return None
