"""The decision on a claim's p-values."""

import math

import pytest

from arbitrator.claims.decision import decide
from arbitrator.dataset_inference.outcomes import InferenceOutcome, deciding_tests


def outcome(p):
    sizes = {"effect_size": 0, "mean_difference": 0, "members": 9, "held_out": 9}
    return InferenceOutcome(method="welch", statistic=0, p=p, log10_p=math.log10(p), **sizes)


@pytest.mark.parametrize(
    ("p_values", "level", "verdict", "corrected"),
    [
        ((0.9, 0.004), 0.01, "stolen", 0.008),
        ((0.006, 0.006), 0.01, "inconclusive", 0.012),
        ((0.006, 0.5), 0.05, "stolen", 0.012),
        ((), 0.05, "inconclusive", 1),
        ((0.7, 0.8), 0.05, "inconclusive", 1),
    ],
)
def test_the_verdict_corrects_for_the_number_of_tests(p_values, level, verdict, corrected):
    decision, log10_p = decide(map(outcome, p_values), level)
    assert decision == verdict
    assert log10_p == pytest.approx(math.log10(corrected))


@pytest.mark.parametrize(
    ("run", "deciding"),
    [
        ("fingerprint density consistency", "fingerprint density consistency"),
        ("fingerprint density density-calibrated consistency combined", "fingerprint combined"),
        ("density density-calibrated consistency combined", "combined"),
        ("", ""),
    ],
)
def test_the_combined_test_replaces_its_parts_only_where_it_is_run(run, deciding):
    assert deciding_tests(run.split()) == deciding.split()
