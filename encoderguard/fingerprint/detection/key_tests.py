"""Holding a key against the readings: is the mark there, and whose is it?"""

import math
from collections.abc import Callable, Mapping
from functools import partial
from typing import TypeVar

import numpy as np

from encoderguard.arrays import Floats
from encoderguard.fingerprint.detection.outcomes import (
    DECOYS,
    FingerprintOutcome,
    ReadingName,
    Score,
    StatisticHistogram,
    TracedSlot,
    Tracing,
)
from encoderguard.fingerprint.detection.statistic import SignStatistic
from encoderguard.fingerprint.signs import common_signs, decoy_key, slot_signs
from encoderguard.p_values import bonferroni

StatisticsByReading = Mapping[ReadingName, SignStatistic]
Name = TypeVar("Name")

_KEYS_AT_ONCE = 1_000
_BIN_WIDTH = 0.25
_MOST_BINS = 160


def statistics_of(
    forms: Mapping[Name, SignStatistic], signs: Callable[[int, int], Floats], count: int
) -> dict[Name, Floats]:
    """Of `count` sets of signs. `signs` takes a set's number and its length."""
    length = len(next(iter(forms.values())).linear)
    parts: dict[Name, list[Floats]] = {name: [] for name in forms}
    for start in range(0, count, _KEYS_AT_ONCE):
        rows = np.stack([signs(n, length) for n in range(start, min(count, start + _KEYS_AT_ONCE))])
        for name, form in forms.items():
            parts[name].append(form.statistics(rows))
    return {name: np.concatenate(each) for name, each in parts.items()}


def _score(statistic: float, log10_p: float) -> Score:
    capped = min(0.0, float(log10_p)) + 0.0  # Never −0.
    return Score(statistic=statistic, p=10**capped, log10_p=capped)


def _crowd(
    reading: ReadingName, form: SignStatistic, statistics: Floats, log10_p: float
) -> StatisticHistogram:
    low, high = math.floor(statistics.min()), math.floor(statistics.max()) + 1
    bins = min(_MOST_BINS, round((high - low) / _BIN_WIDTH))
    counts = np.histogram(statistics, bins, (low, high))[0].tolist()
    return StatisticHistogram(
        reading=reading, low=low, high=high, counts=counts, threshold=form.threshold(log10_p)
    )


def find_mark(
    forms: StatisticsByReading, key: str, probes: int, level: float
) -> FingerprintOutcome:
    """`level` is this test's share of the verdict's."""

    def signs(number: int, length: int) -> Floats:
        return common_signs(decoy_key(key, number) if number else key, length)

    statistics = statistics_of(forms, signs, 1 + DECOYS)
    readings = {
        name: _score(found[0], forms[name].log10_p(found[:1])[0])
        for name, found in statistics.items()
    }
    best = min(readings, key=lambda name: (readings[name].log10_p, -readings[name].statistic))
    needed = math.log10(level / len(readings))
    return FingerprintOutcome(
        **dict(_score(readings[best].statistic, bonferroni(readings[best].log10_p, len(readings)))),
        reading=best,
        readings=readings,
        probes=probes,
        decoys=_crowd(best, forms[best], statistics[best][1:], needed),
    )


def trace_slots(
    forms: StatisticsByReading, key: str, slots: int, level: float
) -> tuple[list[TracedSlot], Tracing]:
    """The slots whose own signs show, the strongest first."""
    statistics = statistics_of(forms, partial(slot_signs, key), slots)
    names, correction = list(forms), math.log10(slots * len(forms))
    logs = np.stack([forms[name].log10_p(statistics[name]) for name in names]) + correction
    traced = []
    for slot in np.flatnonzero(logs.min(axis=0) <= math.log10(level)):
        name = names[logs[:, slot].argmin()]
        score = _score(statistics[name][slot], logs[:, slot].min())
        traced.append(TracedSlot(slot=slot, reading=name, **dict(score)))
    shown = names[logs.min(axis=1).argmin()]
    scores = _crowd(shown, forms[shown], statistics[shown], math.log10(level) - correction)
    traced.sort(key=lambda each: each.log10_p)
    return traced, Tracing(slots=slots, level=level, scores=scores)
