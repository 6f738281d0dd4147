"""The Merkle tree of an owner's slots, whose root is the hash that the owner lodges.

Leaf number n belongs to slot n, and a proof's path is spelt by the slot's bits. So one root can
give a slot only one name. Every leaf has a secret salt, and so has the leaf of a free slot. A proof
therefore shows neither another slot's account nor whether it has one.
"""

import hashlib
import hmac
from typing import Annotated

from pydantic import Field

from arbitrator.verdicts.verdict import Sha256
from encoderguard.api.keys import MAX_NAME_LENGTH
from encoderguard.storage.records import Frozen

DEPTH = 17
SLOTS = 1 << DEPTH
"""The number of leaves, which covers every slot that a registration can trace."""

# The prefixes of RFC 6962, which keep a leaf from passing for an inner node.
_LEAF, _NODE = b"\x00", b"\x01"
_SALT_PURPOSE = b"EncoderGuard lodging salt "


def _leaf_hash(salt: bytes, account: str | None) -> bytes:
    return hashlib.sha256(_LEAF + salt + (account or "").encode()).digest()


def _node_hash(left: bytes, right: bytes) -> bytes:
    return hashlib.sha256(_NODE + left + right).digest()


class SlotProof(Frozen):
    """What one list says of one slot, with the hashes that tie that to the list's root."""

    account: Annotated[str, Field(min_length=1, max_length=MAX_NAME_LENGTH)] | None
    """The name of the slot's account, or None if the slot was free."""
    salt: Sha256
    siblings: list[Sha256] = Field(min_length=DEPTH, max_length=DEPTH)
    """The hash beside the path at each level, from the leaf's upwards."""

    def root(self, slot: int) -> str:
        """Return the root of the list in which this is the proof for `slot`."""
        digest = _leaf_hash(bytes.fromhex(self.salt), self.account)
        for level, sibling in enumerate(map(bytes.fromhex, self.siblings)):
            is_right = slot >> level & 1
            digest = _node_hash(sibling, digest) if is_right else _node_hash(digest, sibling)
        return digest.hex()


class SlotTree:
    """A list of slots and accounts as a Merkle tree. Every slot is free at first.

    The salts are derived from `secret`, so the same secret and list always give the same root.
    """

    def __init__(self, secret: str) -> None:
        self._secret = secret.encode()
        self._accounts: dict[int, str] = {}
        # Node 1 is the root, the children of node n are 2n and 2n + 1, and the leaves come last.
        leaves = [_leaf_hash(self._salt(slot), None) for slot in range(SLOTS)]
        self._nodes = [b""] * SLOTS + leaves
        for node in range(SLOTS - 1, 0, -1):
            self._rehash(node)

    @property
    def root(self) -> str:
        """The hash of the whole list, in hexadecimal."""
        return self._nodes[1].hex()

    def assign(self, slot: int, account: str) -> None:
        """Give a slot below `SLOTS` to an account."""
        self._accounts[slot], node = account, SLOTS + slot
        self._nodes[node] = _leaf_hash(self._salt(slot), account)
        while node := node // 2:
            self._rehash(node)

    def prove(self, slot: int) -> SlotProof:
        """Return the proof of whose a slot is, or that it is free."""
        path = ((SLOTS + slot) >> level for level in range(DEPTH))
        return SlotProof(
            account=self._accounts.get(slot),
            salt=self._salt(slot).hex(),
            siblings=[self._nodes[node ^ 1].hex() for node in path],
        )

    def _salt(self, slot: int) -> bytes:
        return hmac.digest(self._secret, b"%s%d" % (_SALT_PURPOSE, slot), "sha256")

    def _rehash(self, node: int) -> None:
        self._nodes[node] = _node_hash(self._nodes[2 * node], self._nodes[2 * node + 1])
