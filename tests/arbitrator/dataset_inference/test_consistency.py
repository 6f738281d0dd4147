"""The consistency test's scores, and their calibration."""

import itertools

import numpy as np

from arbitrator.dataset_inference.consistency import calibrate, consistency_scores, consistency_test

MEMBERS, HELD_OUT = np.arange(500), np.arange(500, 1000)


def cosine(a, b):
    return a @ b / (np.linalg.norm(a) * np.linalg.norm(b))


def embeddings_of(count, dimension, seed=0):
    """Return views around each image's own point, steadier in some directions than in others."""
    generator = np.random.default_rng(seed)
    wobble = generator.normal(size=(count, 5, dimension)) * np.geomspace(0.1, 3, dimension)
    return generator.normal(3, 1, (count, 1, dimension)) + wobble


def test_the_first_scores_are_cosines_of_centred_views():
    embeddings = embeddings_of(300, 6)
    centred = embeddings - embeddings.reshape(-1, 6).mean(axis=0)
    pairs = [np.mean([cosine(*two) for two in itertools.combinations(v[1:], 2)]) for v in centred]
    to_plain = [np.mean([cosine(v[0], view) for view in v[1:]]) for v in centred]
    np.testing.assert_allclose(
        consistency_scores(embeddings)[:, :2].T, [pairs, to_plain], atol=1e-5
    )


def test_disguises_change_no_score_and_a_linear_map_not_the_whitened_ones():
    embeddings, generator = embeddings_of(300, 20), np.random.default_rng(1)
    scores = consistency_scores(embeddings)
    disguised = np.pad(embeddings[..., ::-1], ((0, 0), (0, 0), (2, 9))) * 1e-4 + 1
    np.testing.assert_allclose(consistency_scores(disguised), scores, atol=1e-3)
    mapped = consistency_scores(embeddings @ generator.normal(size=(20, 30)))
    np.testing.assert_allclose(mapped[:, 3:12], scores[:, 3:12], atol=1e-2)
    assert not np.allclose(mapped[:, 0], scores[:, 0], atol=1e-2)


def p_of(scores, references):
    calibrated = calibrate(scores[:, None], references[..., None])
    return consistency_test(calibrated, MEMBERS, HELD_OUT).p


def test_calibration_uncovers_an_effect_that_difficulty_hides():
    difficulty, noise, reference_noise = np.random.default_rng(0).normal(size=(3, 1000))
    effect, plain = 0.03 * (np.arange(1000) < 500), difficulty + 0.03 * noise
    references = (2 * difficulty + 0.02 * reference_noise)[:, None]
    assert p_of(plain + effect, references) < 1e-20
    assert p_of(plain + effect, references[:, :0]) > 0.01
    assert p_of(plain - effect, references) > 0.999


def test_a_suspect_that_the_references_explain_wholly_gives_no_evidence():
    scores = np.linspace(1, 0, 1000)
    assert p_of(scores, scores[:, None]) == 1


def test_a_small_pool_is_not_explained_away():
    generator = np.random.default_rng(0)
    scores = generator.normal(size=(40, 15)) + (np.arange(40) < 20)[:, None]
    calibrated = calibrate(scores, generator.normal(size=(40, 4, 15)))
    assert consistency_test(calibrated, np.arange(20), np.arange(20, 40)).p < 1e-4
