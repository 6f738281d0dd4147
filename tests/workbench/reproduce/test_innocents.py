"""The fast count of false accusations evaluates the statistics as a verdict does."""

from functools import partial

import numpy as np
import pytest

from encoderguard.fingerprint.detection.statistic import SignStatistic
from encoderguard.fingerprint.signs import slot_signs
from encoderguard.progress import silent
from workbench.reproduce.steps.innocents import StackedStatistics

SIGNS, SLOTS = 60, 300


def test_stacked_statistics_give_each_suspects_own_corrected_p():
    generator = np.random.default_rng(0)

    def statistic(*starts):
        blocks = [(np.arange(n, n + 10), generator.normal(size=(10, 10))) for n in starts]
        return SignStatistic.of(generator.normal(size=SIGNS) * (np.arange(SIGNS) >= 20), blocks)

    suspects = [
        {"linear": statistic(), "two terms": statistic(0, 10)},
        {"linear": statistic()},
        {"one term": statistic(10), "linear": statistic(), "two terms": statistic(0, 10)},
    ]
    keys = [f"{number:064x}" for number in range(4)]

    def one_by_one(readings, key):
        signs = np.stack([slot_signs(key, slot, SIGNS) for slot in range(SLOTS)])
        smallest = min(each.log10_p(each.evaluate(signs)).min() for each in readings.values())
        return smallest + np.log10(SLOTS * len(readings))

    found = StackedStatistics(suspects).smallest_p(
        [partial(slot_signs, key) for key in keys], SLOTS, silent
    )
    expected = [[one_by_one(each, key) for key in keys] for each in suspects]
    assert found == pytest.approx(np.array(expected), abs=1e-4)
