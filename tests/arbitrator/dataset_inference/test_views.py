"""The views of a pool's images, and gathering an encoder's embeddings of them."""

import numpy as np

from arbitrator.dataset_inference.observation import Observation
from arbitrator.dataset_inference.views import Views
from encoderguard import load_images
from encoderguard.progress import silent
from tests.harness.samples import pixels_of


def test_a_view_is_the_same_in_any_order_and_call():
    images, cells = load_images("sample[:50]"), np.arange(250)
    views, order = Views(images, 4, 7).pixels(cells), np.random.default_rng(0).permutation(cells)
    assert np.array_equal(views[::5], pixels_of(images))
    assert np.array_equal(Views(images, 4, 7).pixels(order), views[order])
    assert not np.array_equal(Views(images, 4, 8).pixels(cells), views)


def test_wide_answers_are_kept_whole_for_the_plain_images_alone():
    rows, order = np.random.default_rng(0).normal(size=(6, 1500)), np.array([4, 0, 5, 3, 1, 2])
    observation = Observation.gather([rows[order[:4]], rows[order[4:]]], order, 3, silent)
    np.testing.assert_allclose(observation.plain, rows[::3], rtol=1e-6)
    assert observation.views.shape == (2, 3, 1024)
