"""Resizing with torch's vectorised kernel, which is five times as fast as Pillow's.

Some values differ by a level or two. That is nothing beside int8's own error, but the exact
engines keep to Pillow, as the models' libraries do.
"""

import numpy as np
import torch

from encoderguard.arrays import Pixels
from encoderguard.images.preprocessing import Preprocessing

_MAX_ASPECT = 4


def prepare_quickly(preprocessing: Preprocessing, image: Pixels) -> Pixels:
    """Scale and crop an H×W×3 image to the input size, as `preprocessing.prepare` does.

    Small and very elongated images, and other interpolations, are still left to Pillow.
    """
    height, width = image.shape[:2]
    is_photo = min(height, width) > max(preprocessing.resize, max(height, width) / _MAX_ASPECT)
    if not is_photo or preprocessing.interpolation not in ("bilinear", "bicubic"):
        return preprocessing.prepare(image)
    rows, columns = preprocessing.scaled_size(height, width)
    planes = torch.from_numpy(np.require(image, requirements=["C", "W"])).permute(2, 0, 1)[None]
    scaled = torch.nn.functional.interpolate(
        planes, (rows, columns), mode=preprocessing.interpolation, antialias=True
    )
    top, left = preprocessing.margin(rows), preprocessing.margin(columns)
    size = preprocessing.input_size
    cropped: Pixels = scaled[0].permute(1, 2, 0).numpy()[top : top + size, left : left + size]
    return cropped
