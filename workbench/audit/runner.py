"""The audit's entry points, which run it or estimate how long it would take."""

from collections.abc import Sequence
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any

from arbitrator.schemas import DEFAULT_LEVEL
from encoderguard.classifiers.head import find_head
from encoderguard.defences.emma.settings import DEFAULT_MAX_DROP
from encoderguard.errors import EncoderGuardError
from encoderguard.progress import Progress, silent
from encoderguard.storage.files import check_output_file, exclusive_use, write_atomically
from workbench.audit.classifier_records import ClassifierAudit, ClassifierTrial, Trial
from workbench.audit.inputs import AuditInputs
from workbench.audit.plan import CLASSIFIER_PRESETS, ENCODER_PRESETS, NO_DEFENCE, Plan, Preset
from workbench.audit.planner import STEPS_FOLDER, Planner
from workbench.audit.recommendation import recommend, summarise
from workbench.audit.records import Audit, EncoderTrial
from workbench.audit.report import render_report
from workbench.audit.steps import estimate_remaining, format_duration, run_with_estimates

AUDIT_FILE, REPORT_FILE = "audit.json", "report.html"


@dataclass(frozen=True)
class Estimate:
    """The number of an audit's steps, how many remain, and the seconds that those would take."""

    steps: int
    remaining: int
    seconds: float

    def __str__(self) -> str:
        duration = format_duration(self.seconds)
        return f"{self.remaining} of {self.steps} steps remain, and would take about {duration}."


def run_audit(
    model: str,
    *,
    queries: str,
    train: str,
    test: str,
    out: Path,
    preset: Preset = "quick",
    attacks: Sequence[str] = (),
    defences: Sequence[str] = (),
    budgets: Sequence[int] | None = None,
    seeds: int | None = None,
    effort: float | None = None,
    thief_effort: float | None = None,
    architecture: str = "tiny",
    max_drop: float = DEFAULT_MAX_DROP,
    drops: Sequence[float] | None = None,
    seed: int = 0,
    device: str = "auto",
    force: bool = False,
    progress: Progress = silent,
) -> Audit | ClassifierAudit:
    """Audit an encoder or a classifier, and write `audit.json` and `report.html` to `out`.

    The arguments are the `audit` command's options, and the preset fills those that are left out.
    Steps that `out` already holds are not repeated.
    """
    plan = _make_plan(
        model,
        preset=preset,
        attacks=attacks,
        defences=defences,
        budgets=budgets,
        seeds=seeds,
        effort=effort,
        thief_effort=thief_effort,
        architecture=architecture,
        max_drop=max_drop,
        drops=drops,
        seed=seed,
    )
    _check_outputs(out, force=force)
    inputs = AuditInputs(model, (queries, train, test), plan, out, device, progress)
    planner = Planner(inputs)
    with exclusive_use(out, "audit"):
        try:
            run_with_estimates(planner.steps)
        finally:
            inputs.caching_encoder.save()
        audit = _make_record(inputs, planner)
        write_atomically(out / REPORT_FILE, render_report(audit).encode())
        audit.write(out / AUDIT_FILE)
    return audit


def estimate_audit(
    model: str,
    *,
    queries: str,
    train: str,
    test: str,
    out: Path,
    device: str = "auto",
    **plan_options: Any,
) -> Estimate:
    """Estimate how long `run_audit` would take with the same arguments, and run no step.

    `plan_options` are any of `run_audit`'s arguments from `preset` to `seed`.
    """
    plan = _make_plan(model, **plan_options)
    _check_outputs(out, force=True)
    steps = Planner(AuditInputs(model, (queries, train, test), plan, out, device, silent)).steps
    remaining = estimate_remaining(steps)
    return Estimate(len(steps), len(remaining), sum(remaining.values()))


def _make_plan(
    model: str,
    *,
    preset: Preset = "quick",
    attacks: Sequence[str] = (),
    defences: Sequence[str] = (),
    budgets: Sequence[int] | None = None,
    seeds: int | None = None,
    effort: float | None = None,
    thief_effort: float | None = None,
    architecture: str = "tiny",
    max_drop: float = DEFAULT_MAX_DROP,
    drops: Sequence[float] | None = None,
    seed: int = 0,
) -> Plan:
    is_classifier = find_head(model) is not None
    if drops is not None and not is_classifier:
        raise EncoderGuardError(f"--drops is for a classifier, and {model} is not one.")
    defaults = (CLASSIFIER_PRESETS if is_classifier else ENCODER_PRESETS)[preset]
    return Plan(
        attacks=list(dict.fromkeys(attacks or defaults.attacks)),
        defences=list(dict.fromkeys([NO_DEFENCE, *(defences or defaults.defences)])),
        budgets=sorted(set(budgets or defaults.budgets)),
        seeds=list(range(seed, seed + (seeds or defaults.seeds))),
        architecture=architecture,
        effort=effort or defaults.effort,
        max_drop=max_drop,
        drops=sorted(set(defaults.drops if drops is None else drops)) or None,
        thief_effort=thief_effort,
    )


def _check_outputs(out: Path, *, force: bool) -> None:
    """Refuse to overwrite a finished audit. A report beside steps is an interrupted audit's own."""
    check_output_file(out / AUDIT_FILE, force=force)
    check_output_file(out / REPORT_FILE, force=force or (out / STEPS_FOLDER).is_dir())


def _make_record(inputs: AuditInputs, planner: Planner) -> Audit | ClassifierAudit:
    """Gather the results of the finished steps, with their summary and the recommendation."""
    plan, head = inputs.plan, inputs.head
    trials: dict[tuple[str, float], Trial] = {
        (defence, max_drop): ClassifierTrial(defence=defence, max_drop=max_drop, **results)
        if head
        else EncoderTrial(defence=defence, **results)
        for (defence, max_drop), results in planner.trials().items()
    }
    judged = [trials[defence, plan.max_drop] for defence in plan.defences]
    summary = [summarise(trial, judged[0], plan) for trial in judged]
    common = {
        "encoderguard_version": version("encoderguard"),
        **inputs.sources,
        "plan": plan,
        "recommendation": recommend(summary, judged, inputs.model),
        "summary": summary,
        "trials": list(trials.values()),
    }
    model, identity = inputs.model, inputs.identity
    if head:
        return ClassifierAudit(
            classifier=model, classifier_identity=identity, classes=len(head.classes), **common
        )
    return Audit(
        encoder=model,
        encoder_identity=identity,
        level=DEFAULT_LEVEL,
        floors=planner.floors(),
        **common,
    )
