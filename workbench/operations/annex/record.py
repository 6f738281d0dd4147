"""The annex as it is stored beside a verdict. It is the owner's statement, and is not signed."""

from datetime import date
from typing import Literal

from pydantic import AwareDatetime, field_validator

from arbitrator.lodgings.slot_tree import SlotProof
from arbitrator.verdicts.verdict import Id
from encoderguard.api.keys import check_name
from encoderguard.errors import reported_as
from encoderguard.storage.records import Frozen, Record

ANNEX_FILE = "annex.json"

MarkOfPurchase = Literal["tested", "other", "none"]


class AnnexedPurchase(Frozen):
    """The number of images that an account paid for on one day in UTC, of one model."""

    day: date
    model: str
    mark: MarkOfPurchase
    """Whether the answers carried the mark that the claim tested, another one, or none."""
    images: int


class AnnexedSlot(Frozen):
    """What the owner's ledger says of one traced slot."""

    slot: int
    account: str | None
    """The account's name, or None with the reason among the warnings."""
    opened_at: AwareDatetime | None
    """When the account was opened, or None if the ledger did not record that."""
    purchases: list[AnnexedPurchase]
    unrecorded_images: int
    """How many images the account bought before the ledger kept records of purchases."""
    warnings: list[str]
    proofs: list[SlotProof | None]
    """A proof for each of the verdict's `lodgings`, or None for a list that the owner cannot show.

    It is empty if no account is named.
    """

    @field_validator("account")
    @classmethod
    def _is_a_name(cls, account: str | None) -> str | None:
        """Refuse what no ledger takes for a name, such as lines that imitate `verify`'s own."""
        if account is not None:
            with reported_as(ValueError, "as an account"):
                check_name(account)
        return account


class Annex(Record):
    """The owner's statement on every slot that one verdict traced."""

    description = "an annex"

    claim: Id
    made_at: AwareDatetime
    slots: list[AnnexedSlot]
