"""`audit.json`."""

from pathlib import Path
from typing import Literal

from encoderguard.defences.emma.adapter import Adapter
from encoderguard.defences.utility import Utility
from encoderguard.storage.records import Frozen, Record
from workbench.audit.plan import Plan

Finding = Literal["baseline", "holds", "narrow only", "too costly", "broken", "no effect"]


class Setting(Frozen):
    """A defence as `serve` takes it."""

    emma: str | None = None
    defences: tuple[str, ...] = ()

    @property
    def options(self) -> list[str]:
        words = ["--emma", self.emma] if self.emma else []
        return words + [word for each in self.defences for word in ("--defence", each)]

    def adapter(self) -> Adapter | None:
        return Adapter.load(Path(self.emma)) if self.emma else None


class Customers(Frozen):
    broad: Utility
    """With every class."""
    narrow_probe: float
    narrow_classes: list[str]
    narrow_queries: int


class Copy(Frozen):
    probe: float
    queries: int
    distinct_images: int
    log10_p: float | None
    """Of the fingerprint. None for an encoder that cannot be marked."""
    convicted: bool | None


class Theft(Copy):
    thief: str
    budget: int
    seed: int


class Floor(Frozen):
    budget: int
    seed: int
    probe: float


class Trial(Frozen):
    """One defence. The first two lists have an entry for each seed."""

    defence: str
    settings: list[Setting]
    customers: list[Customers]
    thefts: list[Theft]


class Outcome(Frozen):
    """A mean over the seeds, and how far it is below the same without a defence."""

    value: float
    drop: float
    error: float | None
    """The drop's standard error, given several seeds."""


class Row(Frozen):
    """At the largest budget."""

    defence: str
    probe: Outcome
    knn: Outcome
    recall: float
    narrow_probe: Outcome
    plain_thief: Outcome
    best_thief: Outcome
    best_thiefs_name: str
    convicted: int | None
    copies: int
    finding: Finding


class Recommendation(Frozen):
    defence: str
    reasons: list[str]
    command: str


class Source(Frozen):
    name: str
    images: int
    sha256: str


class Audit(Record):
    description = "an audit"

    encoderguard_version: str
    encoder: str
    encoder_identity: str
    queries: Source
    train: Source
    test: Source
    plan: Plan
    level: float
    recommendation: Recommendation
    summary: list[Row]
    floors: list[Floor]
    trials: list[Trial]
