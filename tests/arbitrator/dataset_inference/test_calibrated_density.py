"""The calibrated density test, on synthetic embeddings."""

import numpy as np
import pytest
from scipy import stats

from arbitrator.dataset_inference.calibrated_density import (
    calibrate_density,
    calibrated_density_test,
    density_scores,
    gaussian_dimensions,
)
from arbitrator.dataset_inference.consistency import consistency_scores
from arbitrator.dataset_inference.density import density_test
from arbitrator.dataset_inference.references import References

IMAGES = 600
MEMBERS, HELD_OUT = np.arange(0, IMAGES, 2), np.arange(1, IMAGES, 2)
RARITY = np.random.default_rng(0).lognormal(0, 0.3, (IMAGES, 1, 1))


def embed(seed, members_scale=1.0):
    """Return an encoder's views, in which an image lies as far out as it does for any encoder."""
    generator = np.random.default_rng(seed)
    centres = RARITY * generator.normal(size=(IMAGES, 1, 48))
    centres[MEMBERS] *= members_scale
    return centres + generator.normal(0, 0.1, (IMAGES, 4, 48))


@pytest.fixture(scope="module")
def references():
    observed = [embed(seed) for seed in (1, 2, 3)]
    return References(np.stack([*map(consistency_scores, observed)], axis=1), observed[-1][:, 0])


def outcome(embeddings, references):
    calibrated = calibrate_density(density_scores(embeddings), references)
    return calibrated_density_test(calibrated, MEMBERS, HELD_OUT)


@pytest.mark.parametrize(
    ("images", "dimensions"), [(40, [1, 2]), (600, [9, 18, 37]), (10**6, [16, 32, 64])]
)
def test_the_estimator_grows_with_the_pool(images, dimensions):
    assert gaussian_dimensions(images) == dimensions


def test_a_score_orders_the_images_as_the_gaussians_likelihood_does():
    embeddings = embed(4)[..., :5]
    plain = embeddings[:, 0]
    gaussian = stats.multivariate_normal(plain.mean(axis=0), np.cov(plain.T, ddof=0))
    assert np.array_equal(
        np.argsort(density_scores(embeddings)[:, 0]), np.argsort(gaussian.logpdf(plain))
    )


@pytest.mark.parametrize(("scale", "sign"), [(0.92, 1), (1.08, -1)], ids=["likelier", "rarer"])
def test_either_sign_is_found_where_the_papers_test_finds_nothing(references, scale, sign):
    embeddings = embed(5, scale)
    found = outcome(embeddings, references)
    assert found.p < 1e-5
    assert np.sign(found.statistic) == np.sign(found.effect_size) == sign
    assert found.p == pytest.approx(2 * stats.norm.sf(abs(found.statistic)))
    assert found.welch.p < 1e-5
    assert density_test(embeddings[MEMBERS, 0], embeddings[HELD_OUT, 0], seed=0).p > 0.01


def test_the_references_strengthen_the_evidence(references):
    scores = density_scores(embed(5, 1.08))
    uncalibrated = calibrated_density_test(scores.mean(axis=1), MEMBERS, HELD_OUT)
    assert outcome(embed(5, 1.08), references).statistic < 1.5 * uncalibrated.statistic < 0


def test_a_rotation_a_scale_and_a_shift_change_nothing(references):
    rotation = stats.ortho_group.rvs(48, random_state=0)
    plain, disguised = embed(6, 1.05), 300 * embed(6, 1.05) @ rotation - 7
    assert outcome(disguised, references).statistic == pytest.approx(
        outcome(plain, references).statistic, abs=1e-3
    )


@pytest.mark.parametrize("value", [0, 3.5])
def test_a_constant_suspect_gives_no_evidence(references, value):
    assert outcome(np.full((IMAGES, 4, 8), value, np.float32), references).p == 1


def test_the_smallest_pool_is_not_explained_away(references):
    embeddings = embed(7, 6)[:40]
    calibrated = calibrate_density(density_scores(embeddings), references.select(np.arange(40)))
    assert calibrated_density_test(calibrated, MEMBERS[:20], HELD_OUT[:20]).p < 0.001
