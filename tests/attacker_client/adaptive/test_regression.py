import numpy as np

from attacker_client.adaptive.regression import without_curves, without_pixel_features
from encoderguard import load_images
from tests.harness.samples import pixels_of


def test_what_pixels_predict_is_removed_except_from_the_spared_axes():
    images = load_images("sample[:700]")
    pixels = pixels_of(images).astype(np.float32)
    top, bottom = pixels[:, :14].mean(axis=(1, 2, 3)), pixels[:, 14:].mean(axis=(1, 2, 3))
    noise = np.random.default_rng(0).normal(size=700)
    answers = np.stack([100 * (top + bottom), top - bottom, noise], axis=1)

    def share_left(spared):
        return without_pixel_features(images, answers, 0, spared).std(axis=0) / answers.std(axis=0)

    assert (share_left(0) < 0.1).tolist() == [True, True, False]
    assert share_left(1)[0] > 0.999


def test_a_curve_of_the_leading_components_is_removed_and_the_rest_is_kept():
    random = np.random.default_rng(0)
    clean = random.normal(size=(600, 4)) * [30, 20, 0.01, 1]
    answers = clean + np.outer(np.cos(clean[:, 0] / 30) * np.cos(clean[:, 1] / 20), [0, 0, 1, 0])
    rest = without_curves(answers, 2, seed=0)
    assert rest[:, 2].std() < 0.2 * answers[:, 2].std()
    np.testing.assert_allclose(rest[:, :2], answers[:, :2], atol=0.01)
    assert np.corrcoef(rest[:, 3], clean[:, 3])[0, 1] > 0.95
