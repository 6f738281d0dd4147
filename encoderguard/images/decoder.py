"""Decoding and checking images. The HTTP APIs and the datasets on disk share this one decoder."""

import hashlib
import io
import warnings
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, PngImagePlugin, UnidentifiedImageError
from PIL.JpegImagePlugin import JpegImageFile

from encoderguard.arrays import Pixels
from encoderguard.errors import DataError, reported_as
from encoderguard.images.colour import applies_profile, to_rgb

MAX_PIXELS = 80_000_000
MAX_SIDE = 1_000_000  # Scaling takes memory for each row and column, however thin the image.

# For each EXIF orientation: anticlockwise quarter turns, and whether to mirror before them.
_ORIENTATIONS = {
    2: (0, True),
    3: (2, False),
    4: (2, True),
    5: (1, True),
    6: (3, False),
    7: (3, True),
    8: (1, False),
}

# Only these formats are opened. Pillow reads many more, some by running other programs.
_FORMATS = ["JPEG", "PNG", "WEBP", "AVIF", "GIF", "BMP", "TIFF", "PPM"]
with suppress(ImportError):
    import pillow_heif

    pillow_heif.register_heif_opener()
    _FORMATS.append("HEIF")

# Pillow warns of very large images, but `MAX_PIXELS` is lower and exceeding it is an error.
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)
warnings.filterwarnings("ignore", module="PIL.TiffImagePlugin")  # About damaged metadata.
PngImagePlugin.MAX_TEXT_CHUNK = 16 << 20  # Editors write more history than Pillow's 1 MiB.


def decode_image(content: bytes, name: str, *, least_side: int | None = None) -> Pixels:
    """Decode an image file's first frame to upright uint8 H×W×3 RGB, with transparency on white.

    With `least_side`, a JPEG is decoded at the smallest of its scales whose sides are that long.
    Raises `DataError`, which calls the image `name`, if the file is corrupt, too large or no image.
    """
    with reported_as(DataError, f"{name} is a corrupt image"):
        image = _open(content, name)
        if least_side and isinstance(image, JpegImageFile):  # A HEIC's draft is its thumbnail.
            image.draft(None, (least_side, least_side))
        return _upright_pixels(image, name)


def decode_and_inspect(content: bytes, name: str) -> tuple[Pixels, bool]:
    """Return `decode_image`'s pixels, and whether any reader of the file would get the same ones.

    It would from a JPEG or PNG of one upright RGB picture, with no transparency and no colour
    profile to apply.
    """
    with reported_as(DataError, f"{name} is a corrupt image"):
        image = _open(content, name)
        return _upright_pixels(image, name), _is_plain(image)


def size_of_plain_jpeg(content: bytes, name: str) -> tuple[int, int] | None:
    """Return a JPEG's width and height if it is plain, as in `decode_and_inspect`, or None."""
    with reported_as(DataError, f"{name} is a corrupt image"):
        image = _open(content, name)
        return image.size if image.format == "JPEG" and _is_plain(image) else None


def _is_plain(image: Image.Image) -> bool:
    return (
        image.format in ("JPEG", "PNG")
        and image.mode == "RGB"
        and not getattr(image, "is_animated", False)
        and not image.has_transparency_data
        and not applies_profile(image)
        and _orientation(image) not in _ORIENTATIONS
    )


def _upright_pixels(image: Image.Image, name: str) -> Pixels:
    _load(image, name)  # It turns a TIFF upright and drops its tag, so it comes first.
    quarter_turns, mirrored = _ORIENTATIONS.get(_orientation(image), (0, False))
    pixels = to_rgb(image)
    if quarter_turns or mirrored:
        pixels = np.rot90(pixels[:, ::-1] if mirrored else pixels, quarter_turns)
    return np.ascontiguousarray(pixels)


def count_pixels(content: bytes, name: str) -> int:
    """Return an image file's number of pixels, from its header, which is checked as in decoding."""
    with reported_as(DataError, f"{name} is a corrupt image"):
        image = _open(content, name)
    return image.width * image.height


def check_image_size(height: int, width: int, name: str) -> None:
    """Raise `DataError` if an image has too many pixels, or too long a side."""
    if height * width > MAX_PIXELS:
        raise _too_large(name)
    if max(height, width) > MAX_SIDE:
        raise DataError(f"{name} has a side of more than {MAX_SIDE:,} pixels. Scale it down.")


def _open(content: bytes, name: str) -> Image.Image:
    try:
        image = Image.open(io.BytesIO(content), formats=_FORMATS)
    except UnidentifiedImageError:
        raise DataError(_explain_unknown(content, name)) from None
    except Image.DecompressionBombError:
        raise _too_large(name) from None
    check_image_size(image.height, image.width, name)
    return image


def _load(image: Image.Image, name: str) -> None:
    try:
        image.load()
    except OSError as error:
        if not isinstance(image, JpegImageFile) or "truncated" not in str(error):
            raise
        raise DataError(
            f"{name} is a truncated JPEG: it is corrupt, or lacks only its end marker. Fetch it "
            "again, or save it again from an editor that shows it whole."
        ) from error


def _orientation(image: Image.Image) -> int:
    try:
        return int(image.getexif().get(ExifTags.Base.Orientation, 1))
    except Exception:
        return 1  # Viewers show a picture whose metadata is damaged.


def _too_large(name: str) -> DataError:
    return DataError(f"{name} has more than {MAX_PIXELS:,} pixels. Scale it down.")


def _explain_unknown(content: bytes, name: str) -> str:
    if not content:
        return f"{name} is empty, where an image should be."
    if content[4:10] in (b"ftyphe", b"ftypmi") and "HEIF" not in _FORMATS:
        return f"{name} is a HEIC image. Install EncoderGuard's [heic] extra to read it."
    return f"{name} is corrupt, or not an image in one of these formats: {', '.join(_FORMATS)}."


def check_image_array(array: NDArray[Any], name: str) -> None:
    """Raise `DataError` unless the array is uint8 N×H×W, or N×H×W×C with 1, 3 or 4 channels."""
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
    """Return one grey, RGB or RGBA image of a checked array as H×W×3, as decoding would give it."""
    if image.ndim == 2 or image.shape[2] == 1:
        return np.repeat(image.reshape(*image.shape[:2], 1), 3, axis=2)
    if image.shape[2] == 4:
        return to_rgb(Image.fromarray(np.ascontiguousarray(image)))
    return np.ascontiguousarray(image)


def encode_png(image: Pixels) -> bytes:
    """Return an H×W×3 image as the bytes of a PNG file."""
    buffer = io.BytesIO()
    Image.fromarray(image).save(buffer, "PNG", compress_level=3)
    return buffer.getvalue()


def pixel_hash(image: Pixels) -> str:
    """Return the SHA-256, in hex, of an image's size and pixels, whichever file they came from."""
    height, width = image.shape[:2]
    return hashlib.sha256(f"{height}x{width}:".encode() + image.tobytes()).hexdigest()
