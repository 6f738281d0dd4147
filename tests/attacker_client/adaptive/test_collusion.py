import numpy as np
import pytest

from attacker_client.adaptive.collusion import without_differences, without_shared_features
from encoderguard.errors import EncoderGuardError

RANDOM = np.random.default_rng(0)
CLEAN = RANDOM.normal(size=(2000, 24)) * np.geomspace(3, 0.3, 24) + 5
FEATURES = RANDOM.normal(size=(2000, 4))


def accounts(count, directions, size=0.1):
    """Answers whose marks differ within the rows of `directions`."""
    mixes = RANDOM.normal(size=(count, FEATURES.shape[1], len(directions)))
    return CLEAN + size * FEATURES @ mixes @ directions


@pytest.mark.parametrize("count", [2, 3])
def test_exactly_the_directions_of_the_differences_are_dropped(count):
    rest = without_differences(accounts(count, np.eye(24)[[2, 9, 20]]))
    expected = CLEAN.copy()
    expected[:, [2, 9, 20]] = CLEAN[:, [2, 9, 20]].mean(axis=0)
    np.testing.assert_allclose(rest, expected, atol=0.02)


def test_the_largest_differences_are_dropped_first():
    rest = without_differences(accounts(2, np.eye(24)[[2, 9]] * [[0.001], [1]]), 1)
    assert np.flatnonzero(rest.std(axis=0) < 0.01).tolist() == [9]


def test_differences_in_every_direction_are_explained():
    noisy = CLEAN + 0.1 * RANDOM.normal(size=(2, *CLEAN.shape))
    with pytest.raises(EncoderGuardError, match=r"24 directions .* --max-differences"):
        without_differences(noisy)
    with pytest.raises(EncoderGuardError, match="too many to regress out of 40 answers"):
        without_shared_features(noisy[:, :40])


@pytest.mark.parametrize("clean_up", [without_differences, without_shared_features])
def test_rounding_is_no_difference(clean_up):
    same = CLEAN * (1 + 1e-7 * RANDOM.normal(size=(2, *CLEAN.shape)))
    np.testing.assert_allclose(clean_up(same), CLEAN, rtol=1e-5)


def test_regression_removes_the_mark_that_the_accounts_share():
    common = 0.1 * FEATURES @ RANDOM.normal(size=(4, 24))
    common[:, :8] = 0  # The leading third of the components is spared.
    rest = without_shared_features(accounts(2, np.eye(24), size=0.02) + common)
    left = np.sum((rest - CLEAN) * common) / np.sum(common**2)
    assert abs(left) < 0.15
    assert np.std(rest - CLEAN) < 0.1 * np.std(CLEAN)
