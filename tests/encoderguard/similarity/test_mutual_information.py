import numpy as np
import pytest

from encoderguard.similarity.mutual_information import maximum_information, mutual_information


def normal(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape)


def test_an_image_embedded_twice_counts_once_despite_rounding():
    once = normal(3, 200, 8)
    twice = np.concatenate([once, once + 1e-7 * normal(3, 200, 8, seed=1)], axis=1)
    assert mutual_information(*twice).value == pytest.approx(mutual_information(*once).value)


def test_the_maximum_for_20000_images_in_512_dimensions_is_the_documented_one():
    assert maximum_information(20_000, 512) == pytest.approx(7.135, abs=5e-4)


@pytest.mark.parametrize("shape", [(300, 512), (1000, 16)])
def test_an_encoder_paired_with_itself_reaches_the_maximum_on_any_data(shape):
    rows = np.exp(normal(*shape))
    information = mutual_information(rows, rows, normal(*shape, seed=1))
    assert information.value == pytest.approx(maximum_information(*shape))


def test_the_score_falls_from_one_to_zero_with_noise():
    rows, noise, baseline = normal(3, 1000, 4)
    scores = [
        mutual_information(rows, rows + size * noise, baseline).score for size in (0, 0.3, 99)
    ]
    assert scores[0] == pytest.approx(1)
    assert 0.2 < scores[1] < 0.8
    assert scores[2] < 0.05
