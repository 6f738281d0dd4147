"""The one image decoder, for the APIs and for DATA."""

import hashlib
import io
import warnings
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps, UnidentifiedImageError

from encoderguard.arrays import Pixels
from encoderguard.errors import DataError, reported_as

MAX_PIXELS = 80_000_000

# Pillow reads many more, some by running other programs.
_FORMATS = ["JPEG", "PNG", "WEBP", "AVIF", "GIF", "BMP", "TIFF", "PPM"]
with suppress(ImportError):
    import pillow_heif

    pillow_heif.register_heif_opener()
    _FORMATS.append("HEIF")

# Our own limit is lower, and is an error.
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)


def decode_image(content: bytes, name: str) -> Pixels:
    """Upright RGB pixels, with any transparency laid on white."""
    with reported_as(DataError, f"{name} is a corrupt image"):
        try:
            image = Image.open(io.BytesIO(content), formats=_FORMATS)
        except UnidentifiedImageError:
            raise DataError(_explain_unknown(content, name)) from None
        except Image.DecompressionBombError:
            raise _too_large(name) from None
        if image.width * image.height > MAX_PIXELS:
            raise _too_large(name)
        return _to_rgb(ImageOps.exif_transpose(image))


def _too_large(name: str) -> DataError:
    return DataError(f"{name} has more than {MAX_PIXELS:,} pixels. Scale it down.")


def _explain_unknown(content: bytes, name: str) -> str:
    if not content:
        return f"{name} is empty, where an image should be."
    if content[4:10] == b"ftyphe" and "HEIF" not in _FORMATS:
        return f"{name} is a HEIC image. Install EncoderGuard's [heic] extra to read it."
    return f"{name} is corrupt, or not an image in one of these formats: {', '.join(_FORMATS)}."


def _to_rgb(image: Image.Image) -> Pixels:
    if image.mode.startswith("I"):
        # Pillow's own conversion clips 16-bit values at 255.
        image = Image.fromarray((np.asarray(image).clip(0, 65535) >> 8).astype(np.uint8))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return np.asarray(image.convert("RGB"))


def check_image_array(array: NDArray[Any], name: str) -> None:
    """Require uint8 N×H×W, or N×H×W×C with 1, 3 or 4 channels."""
    if array.dtype != np.uint8:
        raise DataError(f"{name} holds {array.dtype} values. Images must be uint8, from 0 to 255.")
    if array.ndim == 4 and array.shape[3] not in (1, 3, 4) and array.shape[1] in (1, 3):
        raise DataError(
            f"{name} has shape {array.shape}, with channels first. "
            "Make it N×H×W×C with .transpose(0, 2, 3, 1)."
        )
    if array.ndim not in (3, 4) or array.shape[3:] not in ((), (1,), (3,), (4,)):
        raise DataError(f"{name} has shape {array.shape}. Images must be N×H×W or N×H×W×C.")
    if array.size == 0:
        raise DataError(f"{name} has shape {array.shape}, which holds no pixels.")


def array_to_rgb(image: Pixels) -> Pixels:
    """One image of a checked array, as `decode_image` would give it."""
    if image.ndim == 2 or image.shape[2] == 1:
        return np.repeat(image.reshape(*image.shape[:2], 1), 3, axis=2)
    if image.shape[2] == 4:
        return _to_rgb(Image.fromarray(np.ascontiguousarray(image)))
    return np.ascontiguousarray(image)


def encode_png(image: Pixels) -> bytes:
    buffer = io.BytesIO()
    Image.fromarray(image).save(buffer, "PNG", compress_level=3)
    return buffer.getvalue()


def pixel_hash(image: Pixels) -> str:
    """SHA-256 of an image's size and pixels, whichever file they came in."""
    height, width = image.shape[:2]
    return hashlib.sha256(f"{height}x{width}:".encode() + image.tobytes()).hexdigest()
