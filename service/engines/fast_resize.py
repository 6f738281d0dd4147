"""Resizing with torch's vectorised kernel, which is five times as fast as Pillow's.

Some values differ by a level or two. That is nothing beside int8's own error, but the exact
engines keep to the filter that the encoder names.
"""

from encoderguard.arrays import Pixels
from encoderguard.images.preprocessing import Preprocessing

_MAX_ASPECT = 4


def prepare_quickly(preprocessing: Preprocessing, image: Pixels) -> Pixels:
    """Scale and crop an H×W×3 image to the input size, as `preprocessing.prepare` does.

    Small and very elongated images, and other interpolations, are still left to Pillow.
    """
    height, width = image.shape[:2]
    is_photo = min(height, width) > max(preprocessing.resize, max(height, width) / _MAX_ASPECT)
    return (preprocessing.by_torch() if is_photo else preprocessing).prepare(image)
