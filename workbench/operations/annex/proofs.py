"""Checking an annex's proofs against a verdict, and saying what they show.

The report's annex and `verify` both use this, so they cannot differ.
"""

from dataclasses import dataclass
from datetime import datetime
from typing import Literal

from arbitrator.verdicts.verdict import Verdict
from encoderguard.errors import EncoderGuardError
from encoderguard.reports.wording import counted, exact_time
from workbench.operations.annex.record import Annex, AnnexedSlot

Status = Literal["confirmed", "incomplete", "contradicted", "unconfirmed"]


@dataclass(frozen=True)
class LodgedName:
    """What the lists that the owner lodged before a claim say of one slot's account."""

    slot: int
    account: str
    """The name that the annex gives."""
    lists: int
    """How many lists the verdict discloses."""
    missing: int
    """For how many of those the annex has no proof."""
    conflicting: int
    """How many give the slot another name, or show it as free after it had this one."""
    since: datetime | None
    """When the first list with this name was lodged, or None if no proof has the name."""

    @property
    def status(self) -> Status:
        """`confirmed` takes a proof for every list, of which one has the name and none another."""
        if self.conflicting:
            return "contradicted"
        if self.missing:
            return "incomplete"
        return "confirmed" if self.since else "unconfirmed"

    @property
    def sentence(self) -> str:
        """The status in ordinary words."""
        lists = f"{counted(self.lists, 'list')} before the claim"
        since = self.since and exact_time(self.since)
        if self.conflicting:
            return (
                f"The lodged lists contradict this name. The owner lodged {lists}, and the entry "
                f"for number {self.slot} disagrees with it in {self.conflicting:,}."
            )
        if self.missing:
            return (
                f"The name is not confirmed. The owner lodged {lists}, and gives no proof for "
                f"{self.missing:,}, in which number {self.slot} could be someone else's."
            )
        if since:
            return (
                f"The name is confirmed. The owner had given it to number {self.slot} by {since}. "
                f"It lodged {lists}, and no list gives that number another name."
            )
        reason = f"had no name in the owner's {lists}" if self.lists else "is in no lodged list"
        return f"The name rests on the owner's word alone: number {self.slot} {reason}."


def check_annex(annex: Annex, verdict: Verdict, name: str) -> list[LodgedName]:
    """Return what is proven of each named account, or refuse an annex that does not fit.

    `name` is what an error calls the annex's file.
    """
    if annex.claim != verdict.claim:
        raise EncoderGuardError(f"{name} is for {annex.claim}, and the verdict for another claim.")
    if [each.slot for each in annex.slots] != [each.slot for each in verdict.traced or ()]:
        raise EncoderGuardError(f"{name} was altered: its slots are not those of the verdict.")
    return [_check_slot(each, each.account, verdict, name) for each in annex.slots if each.account]


def _check_slot(stated: AnnexedSlot, account: str, verdict: Verdict, name: str) -> LodgedName:
    lodgings = verdict.lodgings or []
    if len(stated.proofs) != len(lodgings):
        raise EncoderGuardError(
            f"{name} was altered: it answers for {counted(len(stated.proofs), 'list')}, and the "
            f"verdict discloses {len(lodgings):,}."
        )
    since, conflicting = None, 0
    for lodging, proof in zip(lodgings, stated.proofs, strict=True):
        if proof is None:
            continue
        if proof.root(stated.slot) != lodging.root:
            raise EncoderGuardError(
                f"{name} was altered: its proof for slot {stated.slot} does not fit the list of "
                f"{exact_time(lodging.lodged_at)}."
            )
        if proof.account == account:
            since = since or lodging.lodged_at
        elif proof.account or since:
            conflicting += 1
    missing = stated.proofs.count(None)
    return LodgedName(stated.slot, account, len(lodgings), missing, conflicting, since)
