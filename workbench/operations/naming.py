"""Naming the accounts behind a verdict's slots, from the owner's ledger.

An arbitrator knows only slots, and never sees what is looked up here.
"""

import logging
import os
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from arbitrator.verdicts.verdict import Verdict
from encoderguard.errors import EncoderGuardError
from service.ledger import has_ledger, open_ledger
from service.ledger.holders import Holder, Trace, find_holders
from service.ledger.interface import Ledger
from service.ledger.rows import Purchase
from service.settings import DEFAULT_STATE

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Naming:
    """The holders of a verdict's traced slots, according to one ledger."""

    place: str
    """Where the ledger is, for messages: its state folder, or `Redis`."""
    registration: str
    by_slot: dict[int, Holder]

    def log_warnings(self) -> None:
        """Log each holder's warnings, once each."""
        warnings = (each for holder in self.by_slot.values() for each in holder.warnings)
        for warning in dict.fromkeys(warnings):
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
            yield f"{bought} {images:,} image(s) of the model {model} {under}, on {when}."
        if images := holder.unrecorded_images:
            yield f"{bought} {images:,} image(s) before the ledger kept records of purchases."


@dataclass(frozen=True)
class OwnersLedger:
    """A service's ledger that already exists, opened to name accounts."""

    place: str
    ledger: Ledger

    @classmethod
    def open(cls, state: Path | None, redis: str | None) -> Self:
        """Open the ledger in Redis, or else in the state folder, and refuse to create one."""
        folder = (state or DEFAULT_STATE).expanduser()
        if not redis and not has_ledger(folder):
            raise EncoderGuardError(f"There is no ledger in {folder}. Give the service's --state.")
        return cls("Redis" if redis else str(folder), open_ledger(folder, redis))

    def name_accounts(self, verdict: Verdict, *, is_chosen: bool = True) -> Naming:
        """Find the holder of each slot that the verdict traced."""
        slots = [each.slot for each in verdict.traced or ()]
        times = verdict.registered_at, verdict.decided_at
        trace = Trace(slots, verdict.registration, verdict.level, *times)
        holders = find_holders(self.ledger, trace, is_chosen=is_chosen)
        return Naming(self.place, verdict.registration, {each.slot: each for each in holders})


def name_after_claim(verdict: Verdict, given: OwnersLedger | None) -> Naming | None:
    """Name a new verdict's accounts from the given ledger, or the one that `keys` would open.

    Return None if no slot was traced or no ledger can be read, so that no claim fails for that.
    """
    if not verdict.traced:
        return None
    state, redis = map(os.environ.get, ("ENCODERGUARD_STATE", "ENCODERGUARD_REDIS"))
    try:
        ledger = given or OwnersLedger.open(Path(state) if state else None, redis)
        return ledger.name_accounts(verdict, is_chosen=given is not None)
    except EncoderGuardError as error:
        logger.info(f"The accounts cannot be named. {error}")
        return None
