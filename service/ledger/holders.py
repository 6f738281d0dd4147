"""Deciding which account may be named for a traced slot, and with what warnings.

A verdict says only that a slot's mark was found. If the ledger was lost or restored, the account
that holds the slot now may not be the one that held it then.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any

from encoderguard.reports.wording import counted, exact_time
from service.ledger.account import Account
from service.ledger.interface import Ledger
from service.ledger.rows import UNKNOWN_REGISTRATION, Purchase, Restore, SlotGrant
from service.ledger.slots import reuse_chance

_FEW_IMAGES = 40  # A claim needs this many probes, so even a reseller of answers buys more.
_LOST = "If the ledger was lost or restored, the account that took part may be missing from it."
_NOT_SERVED = "This ledger has no record of serving the registration."


@dataclass(frozen=True)
class Trace:
    """What a verdict found: slots under a registration, at a level."""

    slots: Sequence[int]
    registration: str
    level: float
    registered_at: datetime
    decided_at: datetime


@dataclass(frozen=True)
class Holder:
    """The account that is named for a traced slot, or None with the reason among the warnings."""

    slot: int
    account: Account | None
    warnings: list[str]
    purchases: list[Purchase] = field(default_factory=list)
    """All of the account's recorded purchases, under any registration."""

    @property
    def unrecorded_images(self) -> int:
        """How many images the account bought before the ledger kept records."""
        return _unrecorded_images(self.account, self.purchases) if self.account else 0

    def public_fields(self) -> dict[str, Any]:
        """Return the fields that a command prints with `--json`."""
        days = [
            {"date": day, "model": model, "registration": registration or None, "used": images}
            for _, day, model, registration, images in self.purchases
        ]
        return {
            "slot": self.slot,
            "account": self.account and self.account.name,
            "purchases": days,
            "unrecorded_images": self.unrecorded_images,
            "warnings": self.warnings,
        }


def find_holders(ledger: Ledger, trace: Trace, *, is_chosen: bool) -> list[Holder]:
    """Return the holder of each traced slot.

    A ledger that was restored, or that kept no records then, may have served the registration and
    not know it. It names accounts only if `is_chosen`: the user gave it, and it is no mere default.
    """
    served_at = {each.id: each.served_at for each in ledger.registrations()}
    registered_at = trace.registered_at.timestamp()
    predates_records = registered_at < served_at.get(UNKNOWN_REGISTRATION, 0)
    restores = [each for each in ledger.restores() if each.restored_at > registered_at]
    has_served = trace.registration in served_at
    if not has_served and not (is_chosen and (predates_records or restores)):
        warning = (
            f"{_NOT_SERVED} So it names nobody. Give the --state or --redis of the service that "
            "did. If this is a copy of that ledger, serve the registration on it once."
        )
        return [Holder(slot, None, [warning]) for slot in trace.slots]
    accounts, grants = ledger.accounts(), ledger.slot_grants()
    lookup = _Lookup(ledger, trace, accounts, grants, restores, predates_records, has_served)
    return [lookup.holder(slot) for slot in trace.slots]


@dataclass(frozen=True)
class _Lookup:
    """One trace, held against a ledger that may have served its registration."""

    ledger: Ledger
    trace: Trace
    accounts: list[Account]
    grants: list[SlotGrant]
    restores: list[Restore]
    """The restores since the registration, each of which may have lost purchases under it."""
    predates_records: bool
    """Whether the registration is older than the ledger's records of purchases."""
    has_served: bool

    def holder(self, slot: int) -> Holder:
        grants = [each for each in self.grants if each.slot == slot]
        account = next((a for a in self.accounts if slot in (a.slot, *a.other_slots)), None)
        if account is None or len(grants) > 1:
            return Holder(slot, None, [_why_nobody_holds(slot, grants)])
        given_at = grants[0].given_at or 0
        if given_at > self.trace.decided_at.timestamp():
            return Holder(slot, None, [f"Slot {slot} got its account after the verdict. {_LOST}"])
        purchases = self.ledger.purchases(account.slot)
        last_day = self.trace.decided_at.astimezone(UTC).date().isoformat()
        bought = sum(
            each.images
            for each in purchases
            if each.registration == self.trace.registration and each.day <= last_day
        )
        unrecorded = _unrecorded_images(account, purchases) if self.predates_records else 0
        # Each traced slot is one more that could have been lost and given again.
        chance = min(1, reuse_chance(self.grants, grants[0]) * len(self.trace.slots))
        may_have_lost_purchases = any(given_at < each.restored_at for each in self.restores)
        if chance > self.trace.level and not (bought or unrecorded or may_have_lost_purchases):
            reason = f"The holder of slot {slot} has no recorded purchase under this registration."
            return Holder(slot, None, [f"{reason} {_LOST}"])
        warnings = [
            *([] if self.has_served else [_NOT_SERVED]),
            *self._warn_of_reuse(grants[0], chance),
            *self._warn_of_purchases(account, bought, unrecorded),
        ]
        return Holder(slot, account, warnings, purchases)

    def _warn_of_reuse(self, grant: SlotGrant, chance: float) -> Iterator[str]:
        if chance <= self.trace.level:
            return
        if grant.drawn_below is None:
            yield (
                f"Slot {grant.slot} was given in order, and not drawn at random. If the ledger was "
                "ever lost or restored, another account may have held it. Rule that out first."
            )
        else:
            yield (
                f"If the ledger was ever lost or restored, another account may have held slot "
                f"{grant.slot}. So many slots are taken that the chance is up to {chance:.1%}, "
                f"above the level of {self.trace.level:g}. Rule that out first."
            )

    def _warn_of_purchases(self, account: Account, bought: int, unrecorded: int) -> Iterator[str]:
        if not bought:
            yield f"No purchase by {account.name} is recorded under this registration."
        elif bought + unrecorded < _FEW_IMAGES:
            yield (
                f"{account.name} bought only {counted(bought, 'image')} under this registration, "
                "which is very few for a copy."
            )
        for backed_up_at, restored_at in self.restores:
            yield (
                f"The ledger was restored, and lacks the purchases from "
                f"{_format_time(backed_up_at)} to {_format_time(restored_at)}."
            )


def _why_nobody_holds(slot: int, grants: Sequence[SlotGrant]) -> str:
    match grants:
        case []:
            return f"This ledger has no slot {slot}. {_LOST}"
        case [grant]:
            return (
                f"Before a restore, slot {slot} belonged to an account called {grant.account}. "
                "An account that has that name now may be another one."
            )
    return f"{len(grants)} accounts have held slot {slot}, in ledgers that `restore` joined."


def _unrecorded_images(account: Account, purchases: Sequence[Purchase]) -> int:
    """Return the account's usage that no purchase records. Purchases are read after the usage."""
    return max(0, account.used - sum(each.images for each in purchases))


def _format_time(seconds: float) -> str:
    """Write a stored time to the second, in UTC."""
    return exact_time(datetime.fromtimestamp(seconds, UTC))
