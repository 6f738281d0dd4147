"""The Merkle tree of slots, against its definition written out plainly."""

import hashlib
import hmac

import pytest

from arbitrator.lodgings.slot_tree import SLOTS, SlotTree
from encoderguard.fingerprint.settings import MAX_SLOTS

ACCOUNTS = {0: "first", 6: "acme", 7: "Müller & Söhne", MAX_SLOTS - 1: "last"}


@pytest.fixture(scope="module")
def tree():
    built = SlotTree("secret")
    for slot, account in ACCOUNTS.items():
        built.assign(slot, account)
    return built


def test_the_root_is_as_the_manual_defines_it(tree):
    def leaf(slot):
        salt = hmac.digest(b"secret", f"EncoderGuard lodging salt {slot}".encode(), "sha256")
        return hashlib.sha256(b"\x00" + salt + ACCOUNTS.get(slot, "").encode()).digest()

    level = [leaf(slot) for slot in range(2**17)]
    while len(level) > 1:
        pairs = zip(level[::2], level[1::2], strict=True)
        level = [hashlib.sha256(b"\x01" + left + right).digest() for left, right in pairs]
    assert tree.root == level[0].hex()


@pytest.mark.parametrize("slot", [*ACCOUNTS, 1, SLOTS - 1])
def test_a_proof_shows_whose_a_slot_is_or_that_it_is_free(tree, slot):
    proof = tree.prove(slot)
    assert proof.account == ACCOUNTS.get(slot)
    assert proof.root(slot) == tree.root


@pytest.mark.parametrize("other_slot", [7, 4, 6 + 2**16])
def test_a_proof_fits_no_other_slot(tree, other_slot):
    assert tree.prove(6).root(other_slot) != tree.root


@pytest.mark.parametrize("other_name", ["acme2", None])
def test_a_proof_fits_no_other_name(tree, other_name):
    assert tree.prove(6).model_copy(update={"account": other_name}).root(6) != tree.root


def test_free_slots_do_not_show_in_a_proof_as_equal_hashes(tree):
    assert not set(tree.prove(1000).siblings[:12]) & set(tree.prove(70_000).siblings[:12])
