"""Drawing an enrolment's split."""

from collections.abc import Sequence
from dataclasses import dataclass

from arbitrator.secret import Secret


@dataclass(frozen=True)
class Split:
    training: list[int]
    members: list[int]
    held_out: list[int]


def draw_split(groups: Sequence[str], secret: Secret) -> Split:
    """`groups` names each image's group of duplicates. A group stays on one side and counts once.

    Half the groups are held out. An odd one is trained on, and not tested.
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
