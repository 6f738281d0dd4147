"""The stored format of a classifier's `audit.json`."""

from encoderguard.defences.classifier_cost import ClassifierCost
from encoderguard.storage.records import Frozen, Record
from workbench.audit.plan import Plan
from workbench.audit.records import (
    EncoderRow,
    EncoderTrial,
    Finding,
    Outcome,
    Recommendation,
    Setting,
    Source,
)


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


Trial = EncoderTrial | ClassifierTrial
Row = EncoderRow | ClassifierRow
