"""Deciding which account may be named for a traced slot, and with what warnings.

A verdict says only that a slot's mark was found. If the ledger was lost or restored, the account
that holds the slot now may not be the one that held it then.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any

from service.ledger.interface import Account, Ledger
from service.ledger.rows import UNKNOWN_REGISTRATION, Purchase, SlotGrant
from service.ledger.slots import reuse_chance

_FEW_IMAGES = 40  # A claim needs this many probes, so even a reseller of answers buys more.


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

    A ledger from before records were kept cannot show that it served the registration. It names
    accounts only if `is_chosen`, which means that the user gave it and it is not just the default.
    """
    served_at = {each.id: each.served_at for each in ledger.registrations()}
    predates_records = trace.registered_at.timestamp() < served_at.get(UNKNOWN_REGISTRATION, 0)
    has_served = trace.registration in served_at
    if not has_served and not (predates_records and is_chosen):
        warning = (
            "This ledger has no record of serving the registration, so it names nobody. "
            "Give the --state or --redis of the service that did."
        )
        return [Holder(slot, None, [warning]) for slot in trace.slots]
    lookup = _Lookup(ledger, trace, ledger.accounts(), ledger.slot_grants(), predates_records)
    return [lookup.holder(slot) for slot in trace.slots]


@dataclass(frozen=True)
class _Lookup:
    """One trace, held against a ledger that may have served its registration."""

    ledger: Ledger
    trace: Trace
    accounts: list[Account]
    grants: list[SlotGrant]
    predates_records: bool
    """Whether the registration is older than the ledger's records of purchases."""

    def holder(self, slot: int) -> Holder:
        grants = [each for each in self.grants if each.slot == slot]
        account = next((a for a in self.accounts if slot in (a.slot, *a.other_slots)), None)
        if account is None or len(grants) > 1:
            return Holder(slot, None, [_why_nobody_holds(slot, grants)])
        if (grants[0].given_at or 0) > self.trace.decided_at.timestamp():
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
        if chance > self.trace.level and not bought + unrecorded:
            reason = f"The account that holds slot {slot} bought nothing under this registration."
            return Holder(slot, None, [f"{reason} {_LOST}"])
        warnings = [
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
                f"{account.name} bought only {bought:,} image(s) under this registration, which "
                "is very few for a copy."
            )
        for backed_up_at, restored_at in self.ledger.restores():
            if restored_at > self.trace.registered_at.timestamp():
                yield (
                    f"The ledger was restored, and lacks the purchases from "
                    f"{format_time(backed_up_at)} to {format_time(restored_at)}."
                )


_LOST = "If the ledger was lost or restored, the account that took part may be missing from it."


def _why_nobody_holds(slot: int, grants: Sequence[SlotGrant]) -> str:
    match grants:
        case []:
            return f"This ledger has no slot {slot}. {_LOST}"
        case [grant]:
            return (
                f"Slot {slot} belonged to an account that `restore` removed, called "
                f"{grant.account}. An account that has that name now is another one."
            )
    return f"{len(grants)} accounts have held slot {slot}, in ledgers that `restore` joined."


def _unrecorded_images(account: Account, purchases: Sequence[Purchase]) -> int:
    """Return the account's usage that no purchase records. Purchases are read after the usage."""
    return max(0, account.used - sum(each.images for each in purchases))


def format_time(seconds: float) -> str:
    """Write a stored time to the second, in UTC."""
    return f"{datetime.fromtimestamp(seconds, UTC):%Y-%m-%d %H:%M:%S} UTC"
