"""Count how often the fingerprint accuses innocent suspects, over many fresh keys.

A registration for each key would take days, so each suspect is read once, as `check` reads it, and
its statistics are then evaluated at the signs that each key really gives.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import islice

import numpy as np
from typing_extensions import override

from encoderguard.arrays import Floats
from encoderguard.fingerprint.detection.significance import StatisticsByReading
from encoderguard.fingerprint.signs import common_signs, slot_signs
from encoderguard.progress import Progress
from workbench.reproduce.steps.base import Figures, Step, StepContext, reproducible_secret
from workbench.reproduce.steps.checks import Reading
from workbench.reproduce.steps.false_accusations import LEVELS

_BATCH_SIZE = 250  # In sets of signs.

Signs = Callable[[int, int], Floats]
"""One key's sets of signs, as a function of a set's number and its length."""


class StackedStatistics:
    """Many suspects' statistics of one set of signs, stacked into a few float32 matrices.

    Tens of millions of sets are evaluated, for which `evaluate_statistics` is too slow.
    """

    def __init__(self, suspects: Sequence[StatisticsByReading]) -> None:
        self._suspects = suspects
        self._statistics = [statistic for each in suspects for statistic in each.values()]
        self._linear = np.stack([each.linear for each in self._statistics], 1, dtype=np.float32)
        # The suspects share a basis, so their quadratic terms use the same few sets of signs.
        terms: dict[tuple[int, ...], dict[int, Floats]] = {}
        for column, statistic in enumerate(self._statistics):
            for indices, matrix in statistic.blocks:
                terms.setdefault(tuple(indices), {})[column] = matrix
        self._quadratic = [
            (np.array(indices), list(each), np.hstack(list(each.values()), dtype=np.float32))
            for indices, each in terms.items()
        ]

    def _evaluate(self, signs: Floats) -> Floats:
        """Return every statistic at each row of an N × signs array, as N × statistics."""
        values = signs @ self._linear
        for indices, columns, matrices in self._quadratic:
            chosen = signs.take(indices, axis=1)
            products = (chosen @ matrices).reshape(len(signs), len(columns), -1)
            values[:, columns] += (products @ chosen[:, :, None])[:, :, 0]
        return values

    def _largest(self, signs: Signs, count: int) -> Floats:
        """Return each statistic's largest value among `count` sets of signs."""
        largest = np.full(len(self._statistics), -np.inf)
        for start in range(0, count, _BATCH_SIZE):
            numbers = range(start, min(count, start + _BATCH_SIZE))
            rows = np.array([signs(number, len(self._linear)) for number in numbers])
            largest = np.maximum(largest, self._evaluate(rows).max(axis=0))
        return largest

    def smallest_p(self, by_key: Sequence[Signs], count: int, progress: Progress) -> Floats:
        """Return log10 of the smallest p among each key's `count` sets of signs: suspects × keys.

        It is corrected for the suspect's readings and for the sets.
        """
        largest = np.empty((len(self._statistics), len(by_key)))
        for number, signs in enumerate(by_key):
            largest[:, number] = self._largest(signs, count)
            progress("Trying keys", number + 1, len(by_key))
        logs = (each.log10_p(row) for each, row in zip(self._statistics, largest, strict=True))
        return np.array(
            [
                np.min(list(islice(logs, len(each))), axis=0) + math.log10(count * len(each))
                for each in self._suspects
            ]
        )


def _only_common_signs(key: str, _: int, length: int) -> Floats:
    return common_signs(key, length)


@dataclass(frozen=True)
class FreshKeysStep(Step):
    """Tests suspects against many fresh keys, and counts the keys that accuse them.

    Its figures are named `N: verdict at LEVEL` and `N: slot at LEVEL`, for the suspect at index N.
    A slot counts as accused even if the verdict is not.
    """

    title_format = "holding innocent suspects against {keys:,} keys of {slots:,} slots"
    description_format = "Rekeyed(suspects={suspects}, keys={keys}, slots={slots})"

    suspects: tuple[Reading, ...]
    """The suspects' readings, all with one basis."""
    keys: int
    slots: int

    @override
    def run(self, context: StepContext) -> Figures:
        readings, seed = [each.take(context) for each in self.suspects], self.own_seed(context)
        keys = [reproducible_secret("fresh key", seed, number).key for number in range(self.keys)]
        common = StackedStatistics([each.common for each in readings])
        slot = StackedStatistics([each.slot for each in readings])
        log10_p = {
            "verdict": common.smallest_p(
                [partial(_only_common_signs, key) for key in keys], 1, context.progress
            ),
            "slot": slot.smallest_p(
                [partial(slot_signs, key) for key in keys], self.slots, context.progress
            ),
        }
        return {
            f"{number}: {kind} at {level}": int(np.sum(row <= math.log10(level)))
            for kind, logs in log10_p.items()
            for number, row in enumerate(logs)
            for level in LEVELS
        }
