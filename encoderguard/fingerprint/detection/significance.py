"""The tests of a key against the readings: whether its mark is there, and for which slots."""

import math
from collections.abc import Callable, Mapping
from functools import partial
from typing import TypeVar

import numpy as np

from encoderguard.arrays import Floats
from encoderguard.fingerprint.detection.outcomes import (
    DECOYS,
    FingerprintOutcome,
    Score,
    StatisticHistogram,
    TracedSlot,
    Tracing,
)
from encoderguard.fingerprint.detection.statistic import SignStatistic
from encoderguard.fingerprint.signs import common_signs, decoy_key, slot_signs
from encoderguard.p_values import bonferroni

StatisticsByReading = Mapping[str, SignStatistic]
Name = TypeVar("Name")

_BATCH_SIZE = 125  # In sets of signs, so few that a batch stays in the processor's cache.
_BIN_WIDTH = 0.25
_MAX_BINS = 160


def find_mark(
    statistics: StatisticsByReading, key: str, probes: int, level: float
) -> FingerprintOutcome:
    """Test whether the suspect carries the key's common signs, and score the decoy keys too.

    `level` is this test's share of the verdict's level. It only sets the threshold that is shown
    beside the decoys. `probes` is the number of probes, for the record.
    """

    def signs(number: int, length: int) -> Floats:
        return common_signs(decoy_key(key, number) if number else key, length)

    values = evaluate_statistics(statistics, signs, 1 + DECOYS)
    scores = {
        name: _score(each[0], statistics[name].log10_p(each[:1])[0])
        for name, each in values.items()
    }
    best = min(scores, key=lambda name: (scores[name].log10_p, -scores[name].statistic))
    needed = math.log10(level / len(scores))
    return FingerprintOutcome(
        **dict(_score(scores[best].statistic, bonferroni(scores[best].log10_p, len(scores)))),
        reading=best,
        readings=scores,
        probes=probes,
        decoys=_histogram(best, values[best][1:], statistics[best].threshold(needed)),
    )


def trace_slots(
    statistics: StatisticsByReading, key: str, slots: int, level: float
) -> tuple[list[TracedSlot], Tracing]:
    """Return the slots whose signs the suspect carries, strongest first, and a summary of all.

    Each p is multiplied by the numbers of slots and readings, so the chance of tracing any slot
    that had no part in the suspect is at most `level`.
    """
    values = evaluate_statistics(statistics, partial(slot_signs, key), slots)
    names, correction = list(statistics), math.log10(slots * len(statistics))
    log10_p = np.stack([statistics[name].log10_p(values[name]) for name in names]) + correction
    traced = []
    for slot in np.flatnonzero(log10_p.min(axis=0) <= math.log10(level)):
        name = names[log10_p[:, slot].argmin()]
        score = _score(values[name][slot], log10_p[:, slot].min())
        traced.append(TracedSlot(slot=slot, reading=name, **dict(score)))
    traced.sort(key=lambda each: each.log10_p)
    best, needed = names[log10_p.min(axis=1).argmin()], math.log10(level) - correction
    scores = _histogram(best, values[best], statistics[best].threshold(needed))
    return traced, Tracing(slots=slots, level=level, scores=scores)


def evaluate_statistics(
    statistics: Mapping[Name, SignStatistic], signs: Callable[[int, int], Floats], count: int
) -> dict[Name, Floats]:
    """Return each statistic's value at `count` sets of signs, where `signs(n, length)` is set n."""
    # One product serves every statistic, since reading the signs takes most of the time.
    linear = np.stack([each.linear for each in statistics.values()], axis=1, dtype=np.float32)
    values = np.empty((count, len(statistics)))
    for start in range(0, count, _BATCH_SIZE):
        batch = slice(start, min(count, start + _BATCH_SIZE))
        rows = np.stack([signs(n, len(linear)) for n in range(batch.start, batch.stop)])
        values[batch] = rows @ linear
        for column, statistic in enumerate(statistics.values()):
            if statistic.blocks:
                values[batch, column] += statistic.quadratic_part(rows)
    return dict(zip(statistics, values.T, strict=True))


def _score(value: float, log10_p: float) -> Score:
    capped = min(0.0, float(log10_p)) + 0.0  # Adding zero turns −0 into 0.
    return Score(statistic=value, p=10**capped, log10_p=capped)


def _histogram(reading: str, values: Floats, threshold: float | None) -> StatisticHistogram:
    low, high = math.floor(values.min()), math.floor(values.max()) + 1
    bins = min(_MAX_BINS, round((high - low) / _BIN_WIDTH))
    counts = np.histogram(values, bins, (low, high))[0].tolist()
    return StatisticHistogram(
        reading=reading, low=low, high=high, counts=counts, threshold=threshold
    )
