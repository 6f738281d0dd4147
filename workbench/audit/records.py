"""The stored format of `audit.json`. Accuracies are in percent, and drops in points."""

from pathlib import Path
from typing import Literal, Self

from encoderguard.defences.classifier_cost import ClassifierCost
from encoderguard.defences.utility import Utility
from encoderguard.storage.records import Frozen, Record
from workbench.audit.plan import Plan

Finding = Literal["baseline", "holds", "narrow only", "too costly", "broken", "no effect"]

PARTS_WITH_FILES = ("emma", "coverage", "coverage-warning")
"""The parts of a defence whose value is a path."""


class Setting(Frozen):
    """A fitted defence, or a stack of them, in the form that `serve` takes."""

    emma: str | None = None
    """The value of `--emma`."""
    defences: tuple[str, ...] = ()
    """The values of `--defence`, in order."""

    @classmethod
    def from_part(cls, part: str) -> Self:
        """Return the setting for a part of a defence that needs no fitting, such as `emma:DIR`."""
        name, _, value = part.partition(":")
        return cls(emma=value) if name == "emma" else cls(defences=(part,))

    def with_files_in(self, folder: Path) -> Self:
        """Return a fitted part's setting, with its EMMA folder or coverage file in `folder`."""

        def moved(defence: str) -> str:
            name, _, file = defence.partition(":")
            return f"{name}:{folder / Path(file).name}" if name in PARTS_WITH_FILES else defence

        emma = self.emma and str(folder / Path(self.emma).name)
        return type(self)(emma=emma, defences=tuple(map(moved, self.defences)))

    @property
    def options(self) -> list[str]:
        """The words that select this setting on `serve`'s command line."""
        words = ["--emma", self.emma] if self.emma else []
        return words + [word for each in self.defences for word in ("--defence", each)]


class Source(Frozen):
    """A set of images that an audit used."""

    name: str
    images: int
    sha256: str
    """The hash of the images' pixels and labels, in order."""


class Outcome(Frozen):
    """An accuracy under a defence, compared with the same accuracy without a defence."""

    value: float
    """The mean over the seeds."""
    drop: float
    """The points by which the mean is lower than without a defence."""
    error: float | None
    """The standard error of the drop, or None if there is only one seed."""


class Recommendation(Frozen):
    """The defence that an audit recommends, its reasons, and the command that serves it."""

    defence: str
    reasons: list[str]
    command: str


class EncoderCustomers(Frozen):
    """How useful a defended encoder's answers are to two customers."""

    broad: Utility
    """The scores of the broad customer, who has images of every class."""
    narrow_probe: float
    """The linear probe of the narrow customer, who has images of two classes."""
    narrow_classes: list[str]
    narrow_queries: int


class EncoderCopy(Frozen):
    """The scores of a stolen copy of an encoder."""

    probe: float
    """The accuracy of a linear probe on the copy's embeddings."""
    queries: int
    distinct_images: int
    log10_p: float | None
    """The log₁₀ p of the fingerprint's test, or None if the encoder cannot be marked."""
    convicted: bool | None
    """Whether that p is within the audit's level, or None if the encoder cannot be marked."""


class EncoderTheft(EncoderCopy):
    """A copy of an encoder, with the thief, budget and seed that made it."""

    thief: str
    budget: int
    seed: int


class Floor(Frozen):
    """The linear probe that a thief reaches from `budget` of its own images and no queries."""

    budget: int
    seed: int
    probe: float


class EncoderTrial(Frozen):
    """All that was measured of an encoder under one defence."""

    defence: str
    settings: list[Setting]
    """The defence as it was fitted with each seed."""
    customers: list[EncoderCustomers]
    """The customers' scores with each seed."""
    thefts: list[EncoderTheft]


class EncoderRow(Frozen):
    """The summary of one defence of an encoder, with the thieves at the largest budget."""

    defence: str
    probe: Outcome
    knn: Outcome
    recall: float
    narrow_probe: Outcome
    plain_thief: Outcome
    best_thief: Outcome
    best_thiefs_name: str
    convicted: int | None
    """The number of copies that the fingerprint convicts, or None if there is no mark."""
    copies: int
    """The number of copies that were made, over all thieves, budgets and seeds."""
    finding: Finding


class EncoderAudit(Record):
    """The `audit.json` of an encoder."""

    description = "an audit"

    encoderguard_version: str
    encoder: str
    encoder_identity: str
    queries: Source
    train: Source
    test: Source
    plan: Plan
    level: float
    """The p at or below which the fingerprint convicts a copy."""
    recommendation: Recommendation
    summary: list[EncoderRow]
    floors: list[Floor]
    trials: list[EncoderTrial]


class ClassifierCopy(Frozen):
    """The scores of a stolen copy of a classifier."""

    accuracy: float
    agreement: float
    """The percentage of the test images on which the copy has the classifier's own top label."""
    queries: int


class ClassifierTheft(ClassifierCopy):
    """A copy of a classifier, with the thief, budget and seed that made it."""

    thief: str
    budget: int
    seed: int


class ClassifierTrial(Frozen):
    """All that was measured of a classifier under one defence at one strength."""

    defence: str
    max_drop: float
    """The customer's loss, in points, that the defence was fitted to."""
    settings: list[Setting]
    """The defence as it was fitted with each seed."""
    customers: list[ClassifierCost]
    """The cost to a customer with each seed."""
    thefts: list[ClassifierTheft]


class ClassifierRow(Frozen):
    """The summary of one defence of a classifier, at the plan's `max_drop` and largest budget."""

    defence: str
    accuracy: Outcome
    l1: float
    """The mean ℓ1 change of a customer's answers, from 0 to 2."""
    plain_thief: Outcome
    best_thief: Outcome
    best_thiefs_name: str
    finding: Finding


class ClassifierAudit(Record):
    """The `audit.json` of a classifier."""

    description = "a classifier's audit"

    encoderguard_version: str
    classifier: str
    classifier_identity: str
    classes: int
    queries: Source
    train: Source
    test: Source
    plan: Plan
    recommendation: Recommendation
    summary: list[ClassifierRow]
    trials: list[ClassifierTrial]


Audit = EncoderAudit | ClassifierAudit
Trial = EncoderTrial | ClassifierTrial
Row = EncoderRow | ClassifierRow
