import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from torchvision import transforms

from encoderguard.images.preprocessing import Preprocessing
from tests.harness.samples import random_images

PREPROCESSING = Preprocessing(input_size=16, resize=19)


@given(st.integers(5, 70), st.integers(5, 70))
def test_prepare_matches_torchvisions_resize_and_centre_crop(height, width):
    image = random_images(1, height, width)[0]
    scaled = transforms.Resize(19, transforms.InterpolationMode.BICUBIC)(Image.fromarray(image))
    assert np.array_equal(PREPROCESSING.prepare(image), transforms.CenterCrop(16)(scaled))


@pytest.mark.parametrize("shape", [(1, 1), (1, 50_000), (50_000, 2)])
def test_extreme_shapes_keep_their_colour(shape):
    prepared = PREPROCESSING.prepare(np.full((*shape, 3), 77, dtype=np.uint8))
    assert np.array_equal(prepared, np.full((16, 16, 3), 77))
