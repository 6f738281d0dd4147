"""Count how often the fingerprint accuses innocent suspects, over many fresh keys.

A registration for each key would take days, so this calls the arbitrator's own functions.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from typing_extensions import override

from encoderguard.arrays import Floats
from encoderguard.fingerprint.detection.significance import StatisticsByReading, evaluate_statistics
from encoderguard.fingerprint.signs import common_signs, slot_signs
from workbench.reproduce.steps.base import Figures, Step, StepContext, reproducible_secret
from workbench.reproduce.steps.checks import CheckStep
from workbench.reproduce.steps.false_accusations import LEVELS


def smallest_p(
    suspects: Sequence[StatisticsByReading],
    signs: Sequence[Callable[[int, int], Floats]],
    count: int,
) -> Floats:
    """Return log10 of each suspect's smallest p among each key's `count` sets of signs.

    `signs[k](n, length)` is set n of key k, and the result is suspects × keys. It is corrected for
    the readings and for the `count` sets. The signs are made once for all of the suspects.
    """
    statistics = {(n, name): each[name] for n, each in enumerate(suspects) for name in each}
    largest = np.array(
        [
            [values.max() for values in evaluate_statistics(statistics, each, count).values()]
            for each in signs
        ]
    )
    logs = np.full((len(suspects), len(signs)), np.inf)
    for ((n, _), statistic), values in zip(statistics.items(), largest.T, strict=True):
        logs[n] = np.minimum(logs[n], statistic.log10_p(values))
    return logs + np.log10([[count * len(each)] for each in suspects])
