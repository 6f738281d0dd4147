"""A classifier's `audit.json`."""

from encoderguard.defences.classifier_cost import ClassifierCost
from encoderguard.storage.records import Frozen, Record
from workbench.audit.plan import Plan
from workbench.audit.records import Finding, Outcome, Recommendation, Setting, Source


class Copy(Frozen):
    accuracy: float
    agreement: float
    """With the classifier's own top label. These two are in percent."""
    queries: int


class Theft(Copy):
    thief: str
    budget: int
    seed: int


class Trial(Frozen):
    """One defence at one strength. The first two lists have an entry for each seed."""

    defence: str
    max_drop: float
    settings: list[Setting]
    customers: list[ClassifierCost]
    thefts: list[Theft]


class Row(Frozen):
    """At the plan's loss and the largest budget."""

    defence: str
    accuracy: Outcome
    l1: float
    plain_thief: Outcome
    best_thief: Outcome
    best_thiefs_name: str
    finding: Finding


class ClassifierAudit(Record):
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
    summary: list[Row]
    trials: list[Trial]
