"""An audit as a step."""

from dataclasses import dataclass
from pathlib import Path

from workbench.audit.classifier_records import ClassifierAudit
from workbench.audit.records import Audit
from workbench.reproduce.datasets import Images
from workbench.reproduce.lab import Lab
from workbench.reproduce.step import Figures, Step
from workbench.reproduce.steps.encoders import Made
from workbench.runtime.flags import Words, flags
from workbench.runtime.steps import settings_hash


@dataclass(frozen=True)
class Audited(Step):
    """A figure is `DEFENCE: WHAT`, and a classifier's is `DEFENCE at LOSS: WHAT`."""

    victim: Made
    queries: Images
    train: Images
    test: Images
    options: Words

    @property
    def title(self) -> str:
        return f"auditing on {self.train.title}, with {self.queries} as queries"

    @property
    def workplace(self) -> str:
        """An audit keeps steps of its own, which the others of its victim reuse."""
        return f"audit-{settings_hash(self.victim.name, repr(self.train), repr(self.test))}"

    def run(self, lab: Lab, folder: Path) -> Figures:
        images = flags(queries=self.queries.data, train=self.train.data, test=self.test.data)
        own = flags(out=lab.place(self.workplace), seed=lab.seed, seeds=1, force=True)
        report = lab.command("audit", self.victim.bundle(lab), *images, *own, *self.options)
        if "classifier" in report:
            return _of_classifier(ClassifierAudit.model_validate(report))
        return _of_encoder(Audit.model_validate(report))


def _of_encoder(audit: Audit) -> Figures:
    figures: dict[str, float | None] = {"floor": audit.floors[-1].probe}
    for trial, row in zip(audit.trials, audit.summary, strict=True):
        found = {
            **trial.customers[0].broad.model_dump(),
            "narrow probe": trial.customers[0].narrow_probe,
            "best thief": row.best_thief.value,
            **{theft.thief: theft.probe for theft in trial.thefts},
            **{f"{theft.thief}, p": theft.log10_p for theft in trial.thefts},
        }
        figures |= {f"{trial.defence}: {name}": value for name, value in found.items()}
    return figures


def _of_classifier(audit: ClassifierAudit) -> Figures:
    return {
        f"{trial.defence} at {trial.max_drop:g}: {name}": value
        for trial in audit.trials
        for name, value in [
            *trial.customers[0].model_dump().items(),
            *((theft.thief, theft.accuracy) for theft in trial.thefts),
        ]
    }
