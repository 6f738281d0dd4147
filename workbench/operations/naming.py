"""Naming the accounts behind the slots of a verdict or a check, from the owner's ledger.

An arbitrator knows only slots, and never sees what is looked up here.
"""

import logging
import os
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from arbitrator.verdicts.verdict import Verdict
from encoderguard.errors import EncoderGuardError
from encoderguard.fingerprint.detection.outcomes import TracedSlot
from encoderguard.reports.wording import counted
from encoderguard.terminal.output import format_p_value
from service.ledger import open_existing_ledger
from service.ledger.holders import Holder, Trace, find_holders
from service.ledger.interface import Ledger
from service.ledger.rows import Purchase
from service.settings import DEFAULT_STATE

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Naming:
    """The holders of traced slots, according to one ledger."""

    place: str
    """Where the ledger is, for messages: its state folder, or `Redis`."""
    ledger: Ledger
    registration: str
    by_slot: dict[int, Holder]

    @property
    def names_anyone(self) -> bool:
        """Whether any traced slot has an account that may be named."""
        return any(holder.account for holder in self.by_slot.values())

    @property
    def warnings(self) -> list[str]:
        """All the holders' warnings, once each."""
        every = (each for holder in self.by_slot.values() for each in holder.warnings)
        return list(dict.fromkeys(every))

    def log_warnings(self) -> None:
        """Log the holders' warnings."""
        for warning in self.warnings:
            logger.warning(warning)

    def describe_purchases(self, holder: Holder) -> Iterator[str]:
        """Yield a sentence for each model and registration that the named account bought."""
        if holder.account is None:
            return
        groups: dict[tuple[str, str], list[Purchase]] = defaultdict(list)
        for purchase in holder.purchases:
            groups[purchase.model, purchase.registration].append(purchase)
        bought = f"{holder.account.name} bought"
        for (model, registration), days in groups.items():
            marks = {self.registration: "under this registration", "": "without a mark"}
            under = marks.get(registration, f"under {registration}")
            when = days[0].day
            if len(days) > 1:
                when = f"{len(days):,} days from {when} to {days[-1].day}"
            images = sum(each.images for each in days)
            yield f"{bought} {counted(images, 'image')} of the model {model} {under}, on {when}."
        if images := holder.unrecorded_images:
            yield f"{bought} {counted(images, 'image')} before the ledger recorded purchases."


@dataclass(frozen=True)
class OwnersLedger:
    """A service's ledger that already exists, opened to name accounts or to lodge their list."""

    place: str
    ledger: Ledger

    @classmethod
    def open(cls, state: Path | None, redis: str | None) -> Self:
        """Open the ledger in Redis, or else in the state folder, and refuse to create one."""
        folder = (state or DEFAULT_STATE).expanduser()
        return cls("Redis" if redis else str(folder), open_existing_ledger(folder, redis))

    def name_accounts(self, verdict: Verdict, *, is_chosen: bool = True) -> Naming:
        """Find the holder of each slot that the verdict traced."""
        return self.name_slots(_trace_of(verdict), is_chosen=is_chosen)

    def name_slots(self, trace: Trace, *, is_chosen: bool = True) -> Naming:
        """Find the holder of each traced slot."""
        holders = find_holders(self.ledger, trace, is_chosen=is_chosen)
        by_slot = {each.slot: each for each in holders}
        return Naming(self.place, self.ledger, trace.registration, by_slot)


def _trace_of(verdict: Verdict) -> Trace:
    slots = [each.slot for each in verdict.traced or ()]
    times = verdict.registered_at, verdict.decided_at
    return Trace(slots, verdict.registration, verdict.level, *times)


def name_after_claim(verdict: Verdict, given: OwnersLedger | None) -> Naming | None:
    """Name a new verdict's accounts, as `name_if_possible` does."""
    return name_if_possible(_trace_of(verdict), given)


def name_if_possible(trace: Trace, given: OwnersLedger | None) -> Naming | None:
    """Name the traced accounts from the given ledger, or the one that `keys` would open.

    Return None if no slot was traced or no ledger can be read, so that no claim fails for that.
    """
    if not trace.slots:
        return None
    state, redis = map(os.environ.get, ("ENCODERGUARD_STATE", "ENCODERGUARD_REDIS"))
    try:
        ledger = given or OwnersLedger.open(Path(state) if state else None, redis)
        return ledger.name_slots(trace, is_chosen=given is not None)
    except EncoderGuardError as error:
        logger.info(f"The accounts cannot be named. {error}")
        return None


def describe_traced(slots: Sequence[TracedSlot], naming: Naming | None) -> list[str]:
    """Return a sentence for each traced slot, with its account's purchases and any warnings."""
    lines = []
    for traced in slots:
        line = f"Traced to slot {traced.slot} (corrected p = {format_p_value(traced.log10_p)})"
        if not naming:
            lines.append(f"{line}.")
            continue
        holder = naming.by_slot[traced.slot]
        named = f"the account {holder.account.name}" if holder.account else "no account"
        lines.append(f"{line}: {named} in {naming.place}.")
        lines += [f"  {sentence}" for sentence in naming.describe_purchases(holder)]
        lines += [f"  Warning: {warning}" for warning in holder.warnings]
    return lines or ["No account could be traced."]
