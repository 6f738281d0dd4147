"""What an audit will run. This file imports nothing heavy."""

import re
from dataclasses import dataclass, field, replace
from typing import Literal

from attacker_client.adaptive.tactics import DEFAULT_ATTACK, Tactics
from encoderguard.storage.records import Frozen, optional

NO_DEFENCE = "none"
Preset = Literal["quick", "full"]

# A plus that a name follows, so that one in a number or inside a file's name mostly stays.
_JOINT = re.compile(r"\+(?=[A-Za-z_][\w.-]*:|[a-z-]+(?:\+|$))")


class Plan(Frozen):
    attacks: list[str]
    """The first is the plain thief's."""
    defences: list[str]
    """The first is `none`."""
    budgets: list[int]
    """Rising."""
    seeds: list[int]
    architecture: str
    effort: float
    max_drop: float
    drops: list[float] | None = optional()
    """For a classifier: other losses to fit the defences to."""
    thief_effort: float | None = optional()

    @property
    def copying_effort(self) -> float:
        return self.thief_effort or self.effort


@dataclass(frozen=True)
class Defaults:
    defences: tuple[str, ...]
    budgets: tuple[int, ...]
    seeds: int
    effort: float
    attacks: tuple[str, ...] = ("cont-steal", DEFAULT_ATTACK)
    drops: tuple[float, ...] = ()


PRESETS: dict[Preset, Defaults] = {
    "quick": Defaults(("noise", "emma", "coverage"), (500, 2000), seeds=1, effort=0.4),
    "full": Defaults(
        ("noise", "round", "top-k", "emma", "emma-neighbours", "emma-adaptive", "coverage"),
        (500, 2000, 6000),
        seeds=3,
        effort=1,
    ),
}
_BASELINES = ("random-noise", "reverse-sigmoid", "top-label")
CLASSIFIER_PRESETS: dict[Preset, Defaults] = {
    "quick": replace(PRESETS["quick"], defences=("emma", *_BASELINES), attacks=("knockoff",)),
    "full": replace(
        PRESETS["full"],
        defences=("emma", "emma-pairs", "emma-no-ties", *_BASELINES),
        attacks=("knockoff",),
        drops=(0.5, 2, 5),
    ),
}


def parts_of(defence: str) -> list[str]:
    return [] if defence == NO_DEFENCE else _JOINT.split(defence)


@dataclass(frozen=True)
class Thief:
    name: str
    attack: str = DEFAULT_ATTACK
    tactics: Tactics = field(default_factory=Tactics)
    accounts: int = 1


_AVERAGES = Thief("averages 2 repeats", tactics=Tactics(repeats=2))
_WHITENS = Thief("whitens 64 directions", tactics=Tactics(whiten=True, keep=64))
_RELINKS = Thief("whitens, and links neighbours", "neighbours", Tactics(whiten=True))
_DROPS = Thief("drops 16 directions", tactics=Tactics(drop=16))
_DISCARDS = Thief("discards noisy answers", tactics=Tactics(discard_noisy=True))
_SPREADS = Thief("uses 4 accounts", tactics=Tactics(discard_noisy=True), accounts=4)
_ADAPTIVE = (_AVERAGES, _WHITENS, _RELINKS, _DROPS, _DISCARDS, _SPREADS)
_AGAINST = {
    "noise": (_AVERAGES,),
    "round": (_AVERAGES,),
    "top-k": (_AVERAGES,),
    "emma": (_WHITENS, _RELINKS, _DROPS),
    "coverage": (_DISCARDS, _SPREADS),
    "coverage-warning": (),
}


def adaptive_thieves(defence: str) -> list[Thief]:
    """Those with a way around any part of it. A researcher's own defence meets them all."""
    names = (part.partition(":")[0] for part in parts_of(defence))
    kinds = ("emma" if name.startswith("emma-") else name for name in names)
    suited = [thief for kind in kinds for thief in _AGAINST.get(kind, _ADAPTIVE)]
    return [thief for thief in _ADAPTIVE if thief in suited]
