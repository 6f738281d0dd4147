"""What an audit will run: its plan, the presets, and the thieves that each defence meets.

`--help` imports this module, so it must import nothing heavy.
"""

import re
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, fields, replace
from itertools import product
from typing import Literal

from attacker_client.adaptive.tactics import DEFAULT_ATTACK, Tactics
from encoderguard.defences.emma.settings import DEFAULT_MAX_DROP
from encoderguard.storage.records import Frozen, optional_field

NO_DEFENCE = "none"
Preset = Literal["quick", "full"]

# A plus splits a stack only where a name follows, so one in a number or a file's name mostly stays.
_STACK_SEPARATOR = re.compile(r"\+(?=[A-Za-z_][\w.-]*:|[a-z-]+(?:\+|$))")


class Plan(Frozen):
    """The attacks, defences, budgets and seeds that an audit combines, and how long it trains."""

    attacks: list[str]
    """The attacks that run at every budget. The plain thief uses the first."""
    defences: list[str]
    """The defences, each a single one or a stack. The first is always `none`."""
    budgets: list[int]
    """The thieves' numbers of queries, in rising order."""
    seeds: list[int]
    architecture: str
    """The architecture of the thieves' copies."""
    effort: float
    """The factor on the length of all training."""
    max_drop: float
    """The points of accuracy that a defence may cost a customer."""
    drops: list[float] | None = optional_field()
    """More values of `max_drop` that a classifier's defences are fitted to, to draw curves."""
    thief_effort: float | None = optional_field()
    """The factor that replaces `effort` for the thieves and the floor."""

    @property
    def copying_effort(self) -> float:
        """The factor on the length of the thieves' training, whichever option gave it."""
        return self.thief_effort or self.effort


@dataclass(frozen=True)
class PresetDefaults:
    """The values that a preset gives to the options that the user leaves out."""

    defences: tuple[str, ...]
    budgets: tuple[int, ...]
    seeds: int
    effort: float
    attacks: tuple[str, ...] = ("cont-steal", DEFAULT_ATTACK)
    drops: tuple[float, ...] = ()


ENCODER_PRESETS: dict[Preset, PresetDefaults] = {
    "quick": PresetDefaults(("noise", "emma", "coverage"), (500, 2000), seeds=1, effort=0.4),
    "full": PresetDefaults(
        ("noise", "round", "top-k", "emma", "emma-neighbours", "emma-adaptive", "coverage"),
        (500, 2000, 6000),
        seeds=3,
        effort=1,
    ),
}
_BASELINES = ("random-noise", "reverse-sigmoid", "top-label")
CLASSIFIER_PRESETS: dict[Preset, PresetDefaults] = {
    "quick": replace(
        ENCODER_PRESETS["quick"], defences=("emma", *_BASELINES), attacks=("knockoff",)
    ),
    "full": replace(
        ENCODER_PRESETS["full"],
        defences=("emma", "emma-pairs", "emma-no-ties", *_BASELINES),
        attacks=("knockoff",),
        drops=(0.5, 2, 5),
    ),
}


@dataclass(frozen=True)
class PlanOptions:
    """The `audit` command's options that shape its plan. The preset fills those left out."""

    preset: Preset = "quick"
    attacks: Sequence[str] = ()
    defences: Sequence[str] = ()
    budgets: Sequence[int] | None = None
    seeds: int | None = None
    effort: float | None = None
    thief_effort: float | None = None
    architecture: str = "tiny"
    max_drop: float = DEFAULT_MAX_DROP
    drops: Sequence[float] | None = None

    def plan(self, first_seed: int, *, is_classifier: bool) -> Plan:
        """Return the plan for an encoder or a classifier, with nothing in it twice."""
        defaults = (CLASSIFIER_PRESETS if is_classifier else ENCODER_PRESETS)[self.preset]
        return Plan(
            attacks=list(dict.fromkeys(self.attacks or defaults.attacks)),
            defences=list(dict.fromkeys([NO_DEFENCE, *(self.defences or defaults.defences)])),
            budgets=sorted(set(self.budgets or defaults.budgets)),
            seeds=list(range(first_seed, first_seed + (self.seeds or defaults.seeds))),
            architecture=self.architecture,
            effort=self.effort or defaults.effort,
            max_drop=self.max_drop,
            drops=sorted(set(defaults.drops if self.drops is None else self.drops)) or None,
            thief_effort=self.thief_effort,
        )


def parts_of(defence: str) -> list[str]:
    """Split a stack of defences, such as `emma+noise:0.1`, into its parts. `none` has no parts."""
    return [] if defence == NO_DEFENCE else _STACK_SEPARATOR.split(defence)


@dataclass(frozen=True)
class Thief:
    """One way to steal a model: an attack, with tactics against a defence."""

    name: str
    attack: str = DEFAULT_ATTACK
    tactics: Tactics = field(default_factory=Tactics)
    accounts: int = 1
    """The number of accounts over which the thief spreads its budget."""

    def settings(self) -> dict[str, object]:
        """Return the fields that are hashed into the file names of an encoder's steps.

        A keyword-only tactic counts only if it is used, so that adding one renames no stored step.
        """
        tactics = {
            each.name: value
            for each in fields(Tactics)
            if (value := getattr(self.tactics, each.name)) != each.default or not each.kw_only
        }
        return asdict(self) | {"tactics": tactics}


_AVERAGES = Thief("averages 2 repeats", tactics=Tactics(repeats=2))
_WHITENS = Thief("whitens 64 directions", tactics=Tactics(whiten=True, keep=64))
_LINKS_NEIGHBOURS = Thief("whitens, and links neighbours", "neighbours", Tactics(whiten=True))
_DROPS = Thief("drops 16 directions", tactics=Tactics(drop=16))
_DISCARDS = Thief("discards noisy answers", tactics=Tactics(discard_noisy=True))
_USES_ACCOUNTS = Thief("uses 4 accounts", tactics=Tactics(discard_noisy=True), accounts=4)
_ADAPTIVE_THIEVES = (_AVERAGES, _WHITENS, _LINKS_NEIGHBOURS, _DROPS, _DISCARDS, _USES_ACCOUNTS)
_THIEVES_BY_DEFENCE = {
    "noise": (_AVERAGES,),
    "round": (_AVERAGES,),
    "top-k": (_AVERAGES,),
    "emma": (_WHITENS, _LINKS_NEIGHBOURS, _DROPS),
    "coverage": (_DISCARDS, _USES_ACCOUNTS),
    "coverage-warning": (),
}


def adaptive_thieves(defence: str) -> list[Thief]:
    """Return the thieves that have a way around any part of an encoder's defence.

    A researcher's own defence meets them all.
    """
    names = (part.partition(":")[0] for part in parts_of(defence))
    kinds = ("emma" if name.startswith("emma-") else name for name in names)
    suited = [thief for kind in kinds for thief in _THIEVES_BY_DEFENCE.get(kind, _ADAPTIVE_THIEVES)]
    return [thief for thief in _ADAPTIVE_THIEVES if thief in suited]


def thefts_against(
    defence: str, max_drop: float, plan: Plan, *, is_classifier: bool
) -> list[tuple[Thief, int]]:
    """Return each thief and budget that a defence meets, when it is fitted to `max_drop`.

    The plan's attacks run at every budget. The adaptive thieves run at the largest, and so does
    the default attack, which most of them build on and are compared with.
    """
    planned, largest = [Thief(attack, attack) for attack in plan.attacks], plan.budgets[-1]
    if max_drop != plan.max_drop:  # The other strengths only draw the plain thief's curve.
        return [(planned[0], largest)]
    if is_classifier:
        adaptive = () if defence in (NO_DEFENCE, "top-label") else ("top-label", "invert")
        others = [Thief(attack, attack) for attack in ("knockoff", *adaptive)]
    else:
        others = [Thief(DEFAULT_ATTACK), *adaptive_thieves(defence)]
    return [*product(planned, plan.budgets), *product(others, [largest])]
