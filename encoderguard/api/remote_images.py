"""The files in which images go to an owner's own server, from `register` and from the gateway."""

import math

from encoderguard.arrays import Pixels
from encoderguard.errors import DataError
from encoderguard.images.decoder import decode_and_inspect, encode_png

# transformers takes a side of 1 or 3 pixels for the channels, and scales a strip to gigabytes.
# Either can stop a server for good.
MIN_SIDE = 4
_MAX_ASPECT = 100


def file_to_send(image: bytes | Pixels, name: str) -> tuple[bytes, Pixels]:
    """Return the file to send for an image's file or pixels, and the pixels that it stands for.

    A file goes as it is if every server reads it as we do, and any other image as a PNG. A side
    under `MIN_SIDE` is stretched. An image that is far longer than it is wide is refused.
    """
    pixels, is_plain = (
        decode_and_inspect(image, name) if isinstance(image, bytes) else (image, False)
    )
    shorter, longer = sorted(pixels.shape[:2])
    if longer > _MAX_ASPECT * max(shorter, MIN_SIDE):
        raise DataError(
            f"{name} is {pixels.shape[1]:,}×{pixels.shape[0]:,} pixels. For this model, neither "
            f"side may be over {_MAX_ASPECT} times the other."
        )
    if shorter < MIN_SIDE:
        for axis in (0, 1):
            pixels = pixels.repeat(math.ceil(MIN_SIDE / pixels.shape[axis]), axis)
    elif is_plain and isinstance(image, bytes):
        return image, pixels
    return encode_png(pixels), pixels
