"""The step that audits a victim, and the figures that it takes from the audit's report."""

from dataclasses import dataclass
from typing import TypedDict

from typing_extensions import override

from workbench.audit.plan import PlanOptions
from workbench.audit.records import ClassifierAudit, EncoderAudit
from workbench.audit.runner import load_inputs, run_audit
from workbench.reproduce.datasets import ImageSlice
from workbench.reproduce.steps.base import Figures, Step, StepContext
from workbench.reproduce.steps.models import ModelStep
from workbench.runtime.steps import settings_hash


class AuditOptions(TypedDict, total=False):
    """The fields of `PlanOptions` that experiments set."""

    attacks: list[str]
    defences: list[str]
    budgets: list[int]
    architecture: str
    effort: float
    thief_effort: float | None
    max_drop: float
    drops: list[float]


@dataclass(frozen=True)
class AuditStep(Step):
    """Audits a victim, with thieves who send `queries` and probes on `train` and `test`.

    An encoder's figures are named `DEFENCE: WHAT`, and a classifier's `DEFENCE at LOSS: WHAT`.
    WHAT is a thief, or a measure of what customers get.
    """

    title_format = "auditing on {train.title}, with {queries} as queries"
    description_format = (
        "Audited(victim={victim}, queries={queries}, train={train}, test={test}, options={options})"
    )

    victim: ModelStep
    queries: ImageSlice
    train: ImageSlice
    test: ImageSlice
    options: AuditOptions

    @property
    @override
    def locked_folder_name(self) -> str:
        """The audit's output folder, where other audits of the victim reuse its cached work."""
        images = self.train.description, self.test.description
        return f"audit-{settings_hash(self.victim.name, *images)}"

    @override
    def run(self, context: StepContext) -> Figures:
        model, options = str(self.victim.bundle(context)), PlanOptions(seeds=1, **self.options)
        data = self.queries.data, self.train.data, self.test.data
        out = context.steps_folder / self.locked_folder_name
        audit = run_audit(load_inputs(model, data, out, options, context.run_options()))
        if isinstance(audit, ClassifierAudit):
            return _classifier_figures(audit)
        return _encoder_figures(audit)


def _encoder_figures(audit: EncoderAudit) -> Figures:
    figures: dict[str, float | None] = {"floor": audit.floors[-1].probe}
    for trial, row in zip(audit.trials, audit.summary, strict=True):
        measured = {
            **trial.customers[0].broad.model_dump(),
            "narrow probe": trial.customers[0].narrow_probe,
            "best thief": row.best_thief.value,
            **{theft.thief: theft.probe for theft in trial.thefts},
            **{f"{theft.thief}, p": theft.log10_p for theft in trial.thefts},
        }
        figures |= {f"{trial.defence}: {name}": value for name, value in measured.items()}
    return figures


def _classifier_figures(audit: ClassifierAudit) -> Figures:
    return {
        f"{trial.defence} at {trial.max_drop:g}: {name}": value
        for trial in audit.trials
        for name, value in [
            *trial.customers[0].model_dump().items(),
            *((theft.thief, theft.accuracy) for theft in trial.thefts),
        ]
    }
