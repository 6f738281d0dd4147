"""The audit's entry points, which run it or estimate how long it would take."""

from collections.abc import Sequence
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path

from arbitrator.schemas import DEFAULT_LEVEL
from encoderguard.classifiers.head import find_head
from encoderguard.errors import EncoderGuardError
from encoderguard.run_options import RunOptions
from encoderguard.storage.files import check_output_file, exclusive_use, write_together
from workbench.audit.inputs import AuditInputs
from workbench.audit.plan import PlanOptions
from workbench.audit.planner import STEPS_FOLDER, Planner
from workbench.audit.recommendation import recommend, summarise
from workbench.audit.records import (
    Audit,
    ClassifierAudit,
    ClassifierTrial,
    EncoderAudit,
    EncoderTrial,
    Trial,
)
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


def load_inputs(
    model: str, data: Sequence[str], out: Path, options: PlanOptions, run: RunOptions
) -> AuditInputs:
    """Check an audit's options and its folder `out`, and load its encoder or classifier and images.

    `data` names the thieves' images, the training images and the test images.
    """
    is_classifier = find_head(model) is not None
    if options.drops is not None and not is_classifier:
        raise EncoderGuardError(f"--drops is for a classifier, and {model} is not one.")
    check_output_file(out / AUDIT_FILE, force=run.force)
    # A report that lies beside steps is an interrupted audit's own, and may be overwritten.
    check_output_file(out / REPORT_FILE, force=run.force or (out / STEPS_FOLDER).is_dir())
    return AuditInputs(model, data, options.plan(run.seed, is_classifier=is_classifier), out, run)


def run_audit(inputs: AuditInputs) -> Audit:
    """Run the steps that are not done yet, and write `audit.json` and `report.html`."""
    planner, out = Planner(inputs), inputs.out
    with exclusive_use(out, "audit"):
        try:
            run_with_estimates(planner.steps)
        finally:
            inputs.caching_encoder.save()
        audit = _make_record(inputs, planner)
        report = render_report(audit).encode()
        write_together({out / REPORT_FILE: report, out / AUDIT_FILE: audit.to_bytes()})
    return audit


def estimate_audit(inputs: AuditInputs) -> Estimate:
    """Estimate how long `run_audit` would take, and run no step."""
    steps = Planner(inputs).steps
    remaining = estimate_remaining(steps)
    return Estimate(len(steps), len(remaining), sum(remaining.values()))


def _make_record(inputs: AuditInputs, planner: Planner) -> Audit:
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
    return EncoderAudit(
        encoder=model,
        encoder_identity=identity,
        level=DEFAULT_LEVEL,
        floors=planner.floors(),
        **common,
    )
