"""The random split of an enrolment's images into a training half and a held-out half."""

from collections.abc import Sequence
from dataclasses import dataclass

from arbitrator.secret import Secret


@dataclass(frozen=True)
class Split:
    """One split of a dataset, as lists of positions in it."""

    training: list[int]
    """Every image that the owner may train on, duplicates included."""
    members: list[int]
    """The training images that are tested: the first of each group of duplicates."""
    held_out: list[int]
    """The held-out images that are tested, which are as many as the members."""


def draw_split(groups: Sequence[str], secret: Secret) -> Split:
    """Hold out half of the groups of duplicates, as the secret decides.

    `groups` names each image's group. A group stays on one side and counts once. With an odd number
    of groups, the one left over is trained on and not tested.
    """
    first: dict[str, int] = {}
    for index, group in enumerate(groups):
        first.setdefault(group, index)
    shuffled = sorted(first, key=lambda group: secret.derive("split", group).key)
    half = len(shuffled) // 2
    held_out, members = set(shuffled[:half]), shuffled[half : 2 * half]
    return Split(
        training=[index for index, group in enumerate(groups) if group not in held_out],
        members=sorted(first[group] for group in members),
        held_out=sorted(first[group] for group in held_out),
    )
