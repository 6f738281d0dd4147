"""Drawing slots at random, and the chance that a draw repeats a slot which the ledger has lost.

A ledger cannot know that it was restored from a copy, or that it replaces a lost one. If it gave
out slots in order, its next account would then get the slot, and so the blame, of a lost account.
"""

import secrets
from collections.abc import Callable, Collection, Iterator, Sequence

from encoderguard.fingerprint.settings import MAX_SLOTS
from service.ledger.rows import UNKNOWN_REGISTRATION, ServedRegistration, SlotGrant

_BLIND_DRAWS = 16  # Before the taken slots are read, which is slow in a large ledger.
_SERVED_TOGETHER_SECONDS = 60
_UNTRACEABLE_LIMIT = 10**9  # For accounts that come after every traceable slot is taken.


def limits_for_new_account(served: Sequence[ServedRegistration]) -> list[int]:
    """Return rising limits. A new account's slot is drawn below the first that has a free slot.

    The first limit is the fewest slots among the registrations that were served last.
    """
    known = [each for each in served if each.id != UNKNOWN_REGISTRATION] or served
    since = max((each.served_at for each in known), default=0) - _SERVED_TOGETHER_SECONDS
    fewest = min((each.slots for each in known if each.served_at >= since), default=MAX_SLOTS)
    return sorted({fewest, MAX_SLOTS, _UNTRACEABLE_LIMIT})


def draw_slots(limit: int, read_taken: Callable[[], Collection[int]]) -> Iterator[int]:
    """Yield random slots below `limit` to try in turn, among which is every free one."""
    for _ in range(_BLIND_DRAWS):
        yield secrets.randbelow(limit)
    free = list(set(range(limit)).difference(read_taken()))
    secrets.SystemRandom().shuffle(free)
    yield from free


def reuse_chance(grants: Sequence[SlotGrant], grant: SlotGrant) -> float:
    """Bound the chance that a lost account's slot was given again by `grant` or an earlier one.

    A draw among n free slots hits a given one with chance 1/n. Nobody knows when the loss was, so
    the bound adds that up over every draw that could have given this slot. Without a draw it is 1.
    """
    if grant.drawn_below is None:
        return 1.0
    earlier = grants[: grants.index(grant) + 1]
    limits = {each.drawn_below for each in earlier}
    free = {limit: limit for limit in limits if limit and limit > grant.slot}
    chance = 0.0
    for each in earlier:
        if each.drawn_below and each.drawn_below in free:
            chance += 1 / max(1, free[each.drawn_below])
        for limit in free:
            free[limit] -= each.slot < limit
    return min(1.0, chance)
