"""The readings, on stand-ins for copies: marked answers with an error."""

import math

import numpy as np
import pytest

from encoderguard import load_encoder
from encoderguard.embeddings import principal_axes, unit_rows
from encoderguard.fingerprint.detection.evidence import Evidence
from encoderguard.fingerprint.detection.outcomes import DetectionSettings
from encoderguard.fingerprint.detection.readings import take_readings
from encoderguard.fingerprint.detection.significance import (
    evaluate_statistics,
    find_mark,
    trace_slots,
)
from encoderguard.fingerprint.signs import common_signs, decoy_key
from tests.harness.marks import KEY, mark_for, marked, sample_of

RANDOM = np.random.default_rng(0)


@pytest.fixture(scope="module")
def sample(bundle):
    return sample_of(load_encoder(bundle), "sample[:1500]")


@pytest.fixture(scope="module")
def mark(bundle, sample):
    return mark_for(load_encoder(bundle), sample)


def rough(answers):
    noise = np.random.default_rng(1).normal(size=answers.shape)
    return answers + 0.03 * answers.std(axis=0).mean() * noise


def examine(mark, sample, suspect, basis=None):
    readings = take_readings(
        Evidence.of(basis or mark.basis, sample, suspect),
        DetectionSettings.for_basis(mark.basis).readings,
    )
    traced, _ = trace_slots(readings.slot, KEY, 1000, 0.01)
    return find_mark(readings.common, KEY, len(sample), 0.01), [each.slot for each in traced]


def whitened(rows):
    variances, axes = principal_axes(rows)
    return rows @ axes / np.sqrt(variances)


def without(rows, axes):
    return rows - rows @ axes @ axes.T


DISGUISES = {
    "none": (lambda rows: rows, "direct"),
    "length one": (unit_rows, "direct"),
    "shuffled, padded, each scaled and shifted": (
        lambda rows: (
            RANDOM.permutation(np.pad(rows, ((0, 0), (0, 30))), axis=1)
            * RANDOM.choice([-9, 0.1, 3], 158)
            + 5
        ),
        "direct",
    ),
    "half of the coordinates": (lambda rows: rows[:, ::2], "direct"),
    "rotated": (lambda rows: rows @ np.linalg.qr(RANDOM.normal(size=(128, 128)))[0], "geometry"),
    "whitened": (whitened, "span"),
    "whitened, by its curved features": (whitened, "regression"),
    "less its 8 leading components": (
        lambda rows: without(rows, principal_axes(rows, 8)[1]),
        "residual",
    ),
}


@pytest.mark.parametrize(("disguise", "reading"), DISGUISES.values(), ids=DISGUISES)
def test_a_reading_finds_the_mark_behind_each_disguise_and_none_in_a_clean_copy(
    mark, sample, disguise, reading
):
    outcome, slots = examine(mark, sample, disguise(rough(marked(mark, sample, 617))))
    assert outcome.readings[reading].p < 1e-7
    assert slots == [617]
    outcome, slots = examine(mark, sample, disguise(rough(sample.embeddings)))
    assert outcome.p > 0.01
    assert slots == []


def test_four_accounts_are_all_traced_and_no_fifth(mark, sample):
    mean = np.mean([marked(mark, sample, slot) for slot in (0, 5, 6, 999)], axis=0)
    assert sorted(examine(mark, sample, rough(mean))[1]) == [0, 5, 6, 999]


@pytest.mark.parametrize("dropped", [0, 32, 96])
def test_two_accounts_that_drop_the_directions_of_their_difference_are_both_traced(
    mark, sample, dropped
):
    first, second = marked(mark, sample, 5), marked(mark, sample, 6)
    cleaned = without((first + second) / 2, principal_axes(first - second, dropped)[1])
    assert sorted(examine(mark, sample, cleaned)[1]) == [5, 6]


def test_two_accounts_cannot_regress_out_all_of_the_curved_band(bundle, sample):
    mark = mark_for(load_encoder(bundle), sample, embedding_only=True)
    shown = mark.basis.features(sample.embeddings)[:, mark.basis.slot_entries.any(axis=1)]
    answers = marked(mark, sample, 5)
    added = answers - sample.embeddings
    cleaned = answers - shown @ np.linalg.lstsq(shown, added, rcond=None)[0]
    assert examine(mark, sample, whitened(rough(cleaned)))[0].p < 1e-7


def test_p_is_corrected_for_readings_and_slots(mark, sample):
    evidence = Evidence.of(mark.basis, sample, rough(marked(mark, sample, 3)))
    readings = take_readings(evidence, DetectionSettings.for_basis(mark.basis).readings)
    outcome = find_mark(readings.common, KEY, len(sample), 0.01)
    least = min(score.log10_p for score in outcome.readings.values())
    assert outcome.log10_p == pytest.approx(least + math.log10(6))
    assert sum(outcome.decoys.counts) == 1000
    assert outcome.decoys.high < outcome.statistic
    (traced,), tracing = trace_slots(readings.slot, KEY, 50, 0.01)
    hoeffding = -(traced.statistic**2) / 2 / math.log(10)
    assert traced.log10_p == pytest.approx(hoeffding + math.log10(50 * 6))
    assert sum(tracing.scores.counts) == 50


def test_other_keys_convict_no_more_often_than_the_level(mark, sample):
    common = take_readings(
        Evidence.of(mark.basis, sample, marked(mark, sample, 0)),
        DetectionSettings.for_basis(mark.basis).readings,
    ).common
    found = evaluate_statistics(common, lambda n, size: common_signs(decoy_key(KEY, n), size), 4000)
    for name, statistics in found.items():
        assert statistics.mean() == pytest.approx(0, abs=0.2)
        assert statistics.var() == pytest.approx(1, abs=0.2)
        for level in (0.01, 0.1):
            assert np.mean(common[name].log10_p(statistics) <= math.log10(level)) <= level


@pytest.mark.parametrize(
    "suspect",
    [
        lambda rows: rows,
        lambda rows: rows[:, 5:6],
        lambda rows: rows * 1e30,
        lambda rows: rows * 1e-30,
        lambda rows: np.tile(rows, 13),
        lambda rows: 1 + 1e-7 * rows,
    ],
    ids=["the clean encoder", "one number", "huge", "tiny", "wider than the probes", "rounding"],
)
def test_an_odd_suspect_is_read_and_not_convicted(mark, sample, suspect):
    outcome, slots = examine(mark, sample, suspect(sample.embeddings))
    assert outcome.p > 0.01
    assert slots == []


@pytest.mark.parametrize(
    "part", ["embedding_whitening", "frequencies", "pixel_whitening", "filters", "directions"]
)
@pytest.mark.parametrize("factor", [0, 1e35])
def test_an_odd_basis_is_read_and_convicts_nobody(mark, sample, part, factor):
    scaled = getattr(mark.basis, part) / np.abs(getattr(mark.basis, part)).max() * factor
    basis = mark.basis.model_copy(update={part: scaled})
    assert examine(mark, sample, rough(sample.embeddings), basis)[0].p > 0.01
