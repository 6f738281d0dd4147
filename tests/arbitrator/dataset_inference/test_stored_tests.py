"""An enrolment stores its tests by name, so each name must keep giving the same answers."""

import numpy as np
import pytest

from arbitrator.dataset_inference.consistency import consistency_scores
from arbitrator.dataset_inference.inference import InferenceInputs, run_tests
from arbitrator.dataset_inference.observation import Observation
from arbitrator.dataset_inference.pool import Pool
from arbitrator.dataset_inference.references import References
from tests.arbitrator.dataset_inference.test_calibrated_density import HELD_OUT, MEMBERS, embed

FROZEN = {
    "density-calibrated": (-3.6088, -3.5119),
    "consistency": (3.8209, -4.1772),
    "combined": (3.9123, -3.8614),
}
"""Each test's statistic and log10 of p."""


def test_each_calibrated_test_gives_its_frozen_statistic_and_p():
    observed, suspect = [embed(seed) for seed in (1, 2)], embed(8, 1.05)
    references = References(
        np.stack([*map(consistency_scores, observed)], axis=1), observed[-1][:, 0]
    )
    pool = Pool(None, MEMBERS, HELD_OUT)
    inputs = InferenceInputs(Observation(suspect[:, 0], suspect), pool, references, seed=0)
    outcomes = run_tests(inputs, FROZEN)
    for name, frozen in FROZEN.items():
        assert (outcomes[name].statistic, outcomes[name].log10_p) == pytest.approx(frozen, abs=0.01)
