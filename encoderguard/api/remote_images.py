"""The files in which images go to an owner's own server, from `register` and from the gateway."""

import math

from encoderguard.arrays import Pixels
from encoderguard.errors import DataError
from encoderguard.images.decoder import encode_png, is_plain_rgb

# transformers takes a side of 1 or 3 pixels for the channels, and scales a strip to gigabytes.
# Either can stop a server for good.
MIN_SIDE = 4
_MAX_ASPECT = 100


def file_to_send(pixels: Pixels, original: bytes | None, name: str) -> bytes:
    """Return an image's `original` file if every server reads that as `pixels`, or else a PNG.

    A side under `MIN_SIDE` is stretched. An image that is far longer than it is wide is refused.
    """
    shorter, longer = sorted(pixels.shape[:2])
    if longer > _MAX_ASPECT * max(shorter, MIN_SIDE):
        raise DataError(
            f"{name} is {pixels.shape[1]:,}×{pixels.shape[0]:,} pixels. For this model, neither "
            f"side may be over {_MAX_ASPECT} times the other."
        )
    if shorter < MIN_SIDE:
        for axis in (0, 1):
            pixels = pixels.repeat(math.ceil(MIN_SIDE / pixels.shape[axis]), axis)
    elif original and is_plain_rgb(original, name):
        return original
    return encode_png(pixels)
