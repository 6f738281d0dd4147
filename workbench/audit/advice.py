"""From an audit's figures to its findings and its recommendation."""

import shlex
from collections.abc import Callable, Sequence

import numpy as np

from workbench.audit import classifier_records
from workbench.audit.plan import NO_DEFENCE, Plan
from workbench.audit.records import Customers, Finding, Outcome, Recommendation, Row, Trial

LEAST_PROTECTION = 3  # Points. Two copies from the same answers can differ by one.
NARROW_DROP = 1
NOTHING_HOLDS = (
    "No defence that was tried holds against the best thief at the cost that you allow. "
    "Leave the answers unperturbed, and keep each account's budget low."
)


def probes_by_thief(trial: Trial, budget: int) -> dict[str, list[float]]:
    """With an entry for each seed."""
    probes: dict[str, list[float]] = {}
    for theft in trial.thefts:
        if theft.budget == budget:
            probes.setdefault(theft.thief, []).append(theft.probe)
    return probes


def strongest(thieves: dict[str, list[float]]) -> str:
    return max(thieves, key=lambda name: sum(thieves[name]))


def outcome(values: Sequence[float], undefended: Sequence[float]) -> Outcome:
    drops = np.subtract(undefended, values)
    error = drops.std(ddof=1) / np.sqrt(len(drops)) if len(drops) > 1 else None
    return Outcome(value=np.mean(values), drop=drops.mean(), error=error)


def summarise(trial: Trial, baseline: Trial, plan: Plan) -> Row:
    def customers(read: Callable[[Customers], float]) -> Outcome:
        return outcome(*([*map(read, each.customers)] for each in (trial, baseline)))

    thieves, undefended = (probes_by_thief(each, plan.budgets[-1]) for each in (trial, baseline))
    best, best_before = strongest(thieves), strongest(undefended)
    verdicts = [theft.convicted for theft in trial.thefts if theft.convicted is not None]
    row = Row(
        defence=trial.defence,
        probe=customers(lambda each: each.broad.probe),
        knn=customers(lambda each: each.broad.knn),
        recall=np.mean([each.broad.recall for each in trial.customers]),
        narrow_probe=customers(lambda each: each.narrow_probe),
        plain_thief=outcome(thieves[plan.attacks[0]], undefended[plan.attacks[0]]),
        best_thief=outcome(thieves[best], undefended[best_before]),
        best_thiefs_name=best,
        convicted=sum(verdicts) if verdicts else None,
        copies=len(trial.thefts),
        finding="baseline",
    )
    if trial.defence == NO_DEFENCE:
        return row
    return row.model_copy(update={"finding": finding_on(row, plan.max_drop)})


def failure_of(best: Outcome, plain: Outcome) -> Finding | None:
    """A defence is broken once a thief wins back half of what the plain one lost."""
    if best.drop >= max(LEAST_PROTECTION, 2 * (best.error or 0), plain.drop / 2):
        return None
    return "broken" if plain.drop >= max(LEAST_PROTECTION, 2 * best.drop) else "no effect"


def finding_on(row: Row, max_drop: float) -> Finding:
    if failure := failure_of(row.best_thief, row.plain_thief):
        return failure
    if max(row.probe.drop, row.knn.drop) <= max_drop:
        return "holds"
    spares_narrow = row.probe.drop > max_drop and row.narrow_probe.drop < NARROW_DROP
    return "narrow only" if spares_narrow else "too costly"


def explain_failure(row: Row | classifier_records.Row) -> str | None:
    best = f"the best thief ({row.best_thiefs_name})"
    lost = f"only {row.best_thief.drop:.1f}" if row.best_thief.drop >= 0.05 else "nothing"
    return {
        "broken": f"{row.defence} is broken: the plain thief loses {row.plain_thief.drop:z.1f} "
        f"points, but {best} {lost}.",
        "no effect": f"{row.defence} has no effect to count on: {best} still reaches "
        f"{row.best_thief.value:.1f}%.",
    }.get(row.finding)


def explain(row: Row) -> str:
    best = f"the best thief ({row.best_thiefs_name})"
    cost = f"{row.probe.drop:z.1f} points of probe and {row.knn.drop:z.1f} of kNN"
    protection = f"takes {row.best_thief.drop:z.1f} points from {best}"
    return (
        explain_failure(row)
        or {
            "holds": f"{row.defence} {protection}, and costs customers {cost}.",
            "narrow only": f"{row.defence} {protection} and {row.narrow_probe.drop:z.1f} from a "
            f"customer with two classes, but costs one with all of them {cost}.",
            "too costly": f"{row.defence} {protection}, but costs customers {cost}.",
        }[row.finding]
    )


def recommend(rows: list[Row], trials: list[Trial], encoder: str) -> Recommendation:
    """The rows are the trials', and the first has no defence."""
    holding = [n for n, row in enumerate(rows) if row.finding == "holds"]
    chosen = max(holding, key=lambda n: rows[n].best_thief.drop, default=0)
    row, setting = rows[chosen], trials[chosen].settings[0]
    reasons = [explain(row) if chosen else NOTHING_HOLDS]
    words = ["encoderguard", "serve", "--encoder", encoder]
    if row.convicted is not None:
        words += ["--registration", "registration.json"]
        how = shlex.join(["register", *setting.options[:2]]) if setting.emma else "register"
        reasons.append(
            f"The fingerprint would convict {row.convicted} of the {row.copies} copies made "
            f"under this setting. To get registration.json, run encoderguard {how}."
        )
    words += setting.options
    if not chosen and (grid := _coverage_file(rows, trials)):
        words += ["--defence", f"coverage-warning:{grid}"]
        reasons.append("Coverage as a warning changes no answer, and shows who ranges widely.")
    reasons += [explain(other) for other in rows[1:] if other is not row]
    if any(other.finding == "narrow only" for other in rows):
        reasons.append("What spares only narrow customers suits you if you exempt the others.")
    return Recommendation(defence=row.defence, reasons=reasons, command=shlex.join(words))


def _coverage_file(rows: list[Row], trials: list[Trial]) -> str | None:
    """Of a coverage defence that told every thief from the narrow customer."""
    for row, trial in zip(rows, trials, strict=True):
        if row.finding == "narrow only":
            for name, _, file in (each.partition(":") for each in trial.settings[0].defences):
                if name == "coverage":
                    return file
    return None
