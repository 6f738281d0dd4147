"""Lodging the hash of a ledger's list of slots and accounts, and proving an entry of it later.

The owner stores no list. A ledger keeps every slot that it ever gave out, in order, so each list
that was lodged from it can be built again from its first grants and its secret.
"""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from arbitrator.client import ArbitratorClient
from arbitrator.lodgings.schemas import Lodging
from arbitrator.lodgings.slot_tree import SLOTS, SlotProof, SlotTree
from encoderguard.errors import EncoderGuardError
from encoderguard.reports.wording import exact_time
from encoderguard.storage.files import check_output_file
from service.ledger.interface import Ledger
from service.ledger.rows import SlotGrant


@dataclass(frozen=True)
class Lodged:
    """The outcome of lodging a ledger's list."""

    receipt: Lodging
    path: Path
    """Where the receipt is saved."""
    slots: int
    """How many slots the list gives to an account."""
    is_new: bool
    """False if the list had not changed since the party's last lodging, which then stands."""


def _listed_grants(ledger: Ledger) -> list[SlotGrant]:
    """Return the ledger's grants, oldest first, without slots that no registration can trace."""
    return [each for each in ledger.slot_grants() if each.slot < SLOTS]


def _each_list(tree: SlotTree, grants: Sequence[SlotGrant]) -> Iterator[str]:
    """Add the grants to an empty tree in turn, and yield its root at first and after each."""
    yield tree.root
    for grant in grants:
        tree.assign(grant.slot, grant.account)
        yield tree.root


def lodge_list(client: ArbitratorClient, ledger: Ledger, out: Path, *, force: bool) -> Lodged:
    """Lodge the hash of the ledger's present list, and save the receipt in the folder `out`.

    A lodging cannot be withdrawn, and one that the ledger cannot prove weakens every later annex.
    So a ledger without accounts is refused. Without `force`, so is one that has served no
    registration, or did not make the party's last lodging.
    """
    check_output_file(out / "receipt.json", force=True)
    if not (grants := _listed_grants(ledger)):
        raise EncoderGuardError("This ledger has no accounts to lodge. Check --state or --redis.")
    if not ledger.registrations() and not force:
        raise EncoderGuardError(
            "This ledger has never served a registration, and a lodging cannot be withdrawn. Check "
            "--state or --redis. If this is the right ledger, add --force."
        )
    earlier, tree = client.list_lodgings(), SlotTree(ledger.secret())
    roots = set(_each_list(tree, grants))
    if earlier and earlier[-1].root not in roots and not force:
        raise EncoderGuardError(
            f"Your party's last list, of {exact_time(earlier[-1].created_at)}, is not from this "
            "ledger, or the ledger has lost accounts since. Check --state or --redis. If this is "
            "the right ledger, add --force once."
        )
    receipt = client.lodge(tree.root)
    path = out / f"{receipt.created_at:%Y-%m-%d}-{receipt.id}.json"
    if not path.exists():
        receipt.write(path)
    return Lodged(receipt, path, len(grants), is_new=receipt not in earlier)


def prove_slots(
    ledger: Ledger, slots: Collection[int], roots: Sequence[str]
) -> dict[int, list[SlotProof | None]]:
    """Return each slot's proofs, one for each root. A list that is not this ledger's gets None."""
    tree, wanted = SlotTree(ledger.secret()), set(roots)
    found: dict[str, dict[int, SlotProof]] = {}
    for root in _each_list(tree, _listed_grants(ledger)):
        if root in wanted:
            found[root] = {slot: tree.prove(slot) for slot in slots}
            if len(found) == len(wanted):
                break
    return {slot: [found.get(root, {}).get(slot) for root in roots] for slot in slots}
