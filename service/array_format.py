"""Requests that are one `.npy` array of images."""

from encoderguard.api.npy import from_npy
from encoderguard.api.wire import Limits
from encoderguard.errors import DataError
from encoderguard.images.image_set import ImageSet


def read_array(body: bytes, limits: Limits) -> ImageSet:
    array = from_npy(body, "The body")
    # Three axes could be several grey images or one in colour, and a wrong guess is charged.
    if array.ndim != 4:
        raise DataError(
            f"The body has shape {array.shape}. It must be N×H×W×C, even for one image."
        )
    if array.shape[1] * array.shape[2] > limits.max_image_pixels:
        raise DataError(f"Each image has more than {limits.max_image_pixels:,} pixels.")
    return ImageSet.from_array(array, name="The body")
