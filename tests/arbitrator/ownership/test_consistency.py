import itertools

import numpy as np
import pytest

from arbitrator.ownership.consistency import consistency_scores, consistency_test
from arbitrator.ownership.pool import Pool
from arbitrator.ownership.views import score_views
from encoderguard import ImageSet, load_encoder, load_images
from encoderguard.errors import DataError
from encoderguard.progress import silent
from tests.harness.samples import random_images

MEMBERS, HELD_OUT = np.arange(500), np.arange(500, 1000)


def test_a_score_is_the_mean_pairwise_cosine_of_centred_views():
    embeddings = np.random.default_rng(0).normal(3, 1, (300, 4, 6))
    centred = embeddings - embeddings.reshape(-1, 6).mean(axis=0)

    def cosine(a, b):
        return a @ b / (np.linalg.norm(a) * np.linalg.norm(b))

    expected = [np.mean([cosine(*two) for two in itertools.combinations(v, 2)]) for v in centred]
    np.testing.assert_allclose(consistency_scores(embeddings), expected)


def test_calibration_uncovers_an_effect_that_difficulty_hides():
    difficulty, noise, reference_noise = np.random.default_rng(0).normal(size=(3, 1000))
    effect = 0.03 * (np.arange(1000) < 500)
    references = (2 * difficulty + 0.02 * reference_noise)[:, None]

    def p(effect, references):
        return consistency_test(difficulty + effect + 0.03 * noise, references, MEMBERS, HELD_OUT).p

    assert p(effect, references) < 1e-20
    assert p(effect, references[:, :0]) > 0.01
    assert p(-effect, references) > 0.999


def test_a_suspect_that_the_references_explain_wholly_gives_no_evidence():
    scores = np.linspace(1, 0, 1000)
    assert consistency_test(scores, scores[:, None], MEMBERS, HELD_OUT).p == 1


def test_every_encoder_sees_the_same_views_in_any_call(bundle, other_bundle):
    first, second = load_encoder(bundle), load_encoder(other_bundle)
    images = load_images("sample[:200]")
    together = score_views([first, second], images, 4, 7, silent)
    np.testing.assert_allclose(score_views([second], images, 4, 7, silent), together[:, 1:])
    assert not np.allclose(score_views([second], images, 4, 8, silent), together[:, 1:])


def test_a_pool_counts_duplicates_once_and_has_equal_sides():
    images = ImageSet.from_array(random_images(90))
    members, held_out = images.select(np.arange(150) % 30), images.select(slice(30, 90))
    pool = Pool.from_sets(members, held_out, seed=0)
    assert sorted(pool.images.select(pool.members).hashes()) == sorted(members.distinct())
    unseen = set(pool.images.select(pool.held_out).hashes())
    assert len(unseen) == 30
    assert unseen < set(held_out.hashes())
    assert pool.members.tolist() != list(range(30))


def test_too_few_images_are_explained():
    images = ImageSet.from_array(random_images(40))
    with pytest.raises(DataError, match="35 members and 5 held out"):
        Pool.from_sets(images.select(slice(35)), images.select(slice(35, 40)), seed=0)
