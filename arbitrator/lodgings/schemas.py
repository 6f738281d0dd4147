"""The request and the answers of the arbitrator's routes for lodgings."""

from arbitrator.schemas import Entry
from arbitrator.verdicts.verdict import Sha256
from encoderguard.storage.records import Frozen


class LodgingRequest(Frozen):
    """A request to record the hash of a list of slots and accounts, with the time."""

    root: Sha256
    """The root of the list's `SlotTree`."""


class Lodging(Entry, LodgingRequest):
    """A lodged hash as the registry stores it. Being signed, it is also the owner's receipt."""

    kind = "lodging"
    description = "a lodging's receipt"

    party: str
    number: int
    """The party's count of lodgings, this one included."""
    public_key_sha256: str | None = None
    signature: str | None = None


class LodgingList(Frozen):
    """All of a party's lodgings, oldest first."""

    data: list[Lodging]
