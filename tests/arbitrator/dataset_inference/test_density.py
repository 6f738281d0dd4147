"""The density test, on synthetic embeddings."""

import numpy as np
import pytest

from arbitrator.dataset_inference.density import density_test


def clustered(spread, *, dimension, seed, count=400):
    centres = np.random.default_rng(0).normal(size=(10, dimension))
    generator = np.random.default_rng(seed)
    return centres[generator.integers(10, size=count)] + generator.normal(
        0, spread, (count, dimension)
    )


@pytest.mark.parametrize("dimension", [8, 600], ids=["full", "diagonal"])
def test_the_density_test_fires_on_planted_members_and_not_on_the_reverse(dimension):
    tight = clustered(0.2, dimension=dimension, seed=1, count=1200)
    loose = clustered(0.4, dimension=dimension, seed=2, count=1200)
    planted, reverse = density_test(tight, loose, seed=0), density_test(loose, tight, seed=0)
    assert planted.p < 1e-6
    assert planted.effect_size > 0
    assert reverse.p > 0.999
    assert planted.members == 600
    assert planted.held_out == 600


def test_two_sets_from_one_distribution_give_no_evidence():
    sets = [[clustered(0.3, dimension=4, seed=2 * n + side) for side in (1, 2)] for n in range(30)]
    p = np.array([density_test(*pair, seed=0).p for pair in sets])
    assert (p < 0.05).sum() <= 5  # 1.5 are expected, and 6 or more once in 300 draws.
    assert 0.3 < p.mean() < 0.7
