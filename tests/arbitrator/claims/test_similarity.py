"""Matching a suspect to the registered encoder, and the histograms of their similarity."""

import numpy as np
import pytest

from arbitrator.claims.similarity import find_match, similarity_histograms
from encoderguard.embeddings import unit_rows

RANDOM = np.random.default_rng(0)
ROWS = RANDOM.normal(2, 1, (400, 32)).astype(np.float32)


@pytest.mark.parametrize(
    ("suspect", "by"),
    [
        (ROWS.astype(np.float16), "coordinates"),
        (np.pad(ROWS[:, ::-1] * RANDOM.normal(size=32) + 5, ((0, 0), (3, 3))), "coordinates"),
        (unit_rows(ROWS), "coordinates"),
        (ROWS @ RANDOM.normal(size=(32, 50)), "linear map"),
        (ROWS + RANDOM.normal(0, 0.15, ROWS.shape), None),
        (RANDOM.normal(size=(400, 1000)), None),
    ],
    ids=["rounded", "shuffled", "unit length", "mapped", "a close copy", "wider than it is long"],
)
def test_only_the_encoder_itself_matches(suspect, by):
    assert (find_match(ROWS, suspect) or [None])[0] == by


def test_an_encoder_that_says_little_does_not_match_all_that_say_more():
    assert find_match(ROWS @ RANDOM.normal(size=(32, 2)), ROWS) is None


def test_the_histograms_set_the_suspect_apart_from_the_baseline():
    shown = similarity_histograms(ROWS, ROWS + 1, RANDOM.normal(size=ROWS.shape), "noise")
    for histogram in (shown.cosine, shown.l2_score):
        assert histogram.first[-1] == 400
        assert histogram.second[-1] == 0
        assert sum(histogram.second) == 400
        assert histogram.high == pytest.approx(1)
