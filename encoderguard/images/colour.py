"""Converting an image in any of Pillow's modes and colour profiles to 8-bit RGB."""

import io
from collections.abc import Mapping
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageCms
from PIL.TiffImagePlugin import BITSPERSAMPLE, PHOTOMETRIC_INTERPRETATION, SAMPLEFORMAT

from encoderguard.arrays import Pixels

# A profile counts as sRGB if it shifts mid-tones by at most this much, of 255, on average. Cameras'
# own spaces (Display P3, Adobe RGB) do, and timm and transformers read those as sRGB too.
_MAX_SRGB_SHIFT = 15
_MAX_PROFILE_BYTES = 8 << 20
_WHITE_IS_ZERO = 0
_SIGNED = 2


def to_rgb(image: Image.Image) -> Pixels:
    """Return the image as uint8 H×W×3 RGB, with any transparency laid on white."""
    profile = image.info.get("icc_profile")
    if image.mode.startswith(("I", "F")):
        image = _to_eight_bits(image)
    alpha = None
    if image.has_transparency_data:
        image = image.convert("LA" if image.mode in ("1", "L", "LA") else "RGBA")
        alpha, image = image.getchannel("A"), image.convert(image.mode.removesuffix("A"))
    if image.mode not in ("RGB", "L", "CMYK"):
        image = image.convert("RGB")
    if transform := _profile_transform(profile, image.mode):
        image = transform.apply(image)
    if image.mode != "RGB":
        image = image.convert("RGB")
    if alpha is not None:
        image.putalpha(alpha)
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image).convert("RGB")
    return np.asarray(image)


def applies_profile(image: Image.Image) -> bool:
    """Return whether `to_rgb` would convert an RGB image through its colour profile."""
    return _profile_transform(image.info.get("icc_profile"), image.mode) is not None


def _profile_transform(profile: object, mode: str) -> ImageCms.ImageCmsTransform | None:
    if isinstance(profile, bytes) and len(profile) <= _MAX_PROFILE_BYTES:
        return _transform_to_srgb(profile, mode)
    return None


def _to_eight_bits(image: Image.Image) -> Image.Image:
    """Scale a grey image of more than 8 bits to 8. Pillow's own conversion would clip it at 255."""
    values, tags = np.asarray(image), getattr(image, "tag_v2", {})
    grey = _scale_floats(values) if image.mode == "F" else _scale_integers(values, tags)
    if tags.get(PHOTOMETRIC_INTERPRETATION) == _WHITE_IS_ZERO:
        grey = 255 - grey
    if "transparency" in image.info:
        grey = np.where(values == image.info["transparency"], 255, grey)
    return Image.fromarray(grey.astype(np.uint8))


def _scale_floats(values: NDArray[Any]) -> NDArray[Any]:
    """Scale floats to 0-255. No format says whether their white is 1, 255 or 65,535.

    Values above white are highlights. White is the least of the three at which clipping them leaves
    the median alone and keeps half of the brightness, which a mostly black picture also shows.
    """
    finite = np.nan_to_num(values, posinf=0).clip(0)
    median = np.median(finite)

    def brightness(white: int) -> float:
        return float(finite.clip(max=white).sum(dtype=float))

    fitting = (w for w in (1, 255) if median <= w and 2 * brightness(w) >= brightness(255 * w))
    white = next(fitting, 65_535)
    scaled: NDArray[Any] = (finite.clip(max=white) * (255 / white)).round()
    return scaled


def _scale_integers(values: NDArray[Any], tags: Mapping[int, Any]) -> NDArray[Any]:
    """Scale integers of 12 to 32 bits to 0-255, given the image's TIFF tags if it has any.

    Unsigned 12 and 16 bits span their range. A signed or 32-bit TIFF is only a container, and is
    taken to hold the least of 8, 16 or all of its bits that its largest value fits in.
    """
    bits = 12 if tags.get(BITSPERSAMPLE) == (12,) else 16
    if tags and values.dtype.kind == "i":
        is_signed = tags.get(SAMPLEFORMAT) == (_SIGNED,)
        values = values if is_signed else values.view(np.uint32)  # Pillow has no such mode.
        fitting = (size for size in (8, 16, 31) if values.max() < 1 << size)
        bits = next(fitting, 32)
    scaled: NDArray[Any] = values.clip(0) >> (bits - 8)
    return scaled


@lru_cache(maxsize=16)
def _transform_to_srgb(profile: bytes, mode: str) -> ImageCms.ImageCmsTransform | None:
    """Return the transform from an ICC profile to sRGB, or None if the profile is to be ignored.

    A profile is ignored if it is near sRGB, or if it is unusable, as image viewers ignore it then.
    """
    try:
        transform = ImageCms.buildTransform(
            io.BytesIO(profile),
            ImageCms.createProfile("sRGB"),
            mode,
            "RGB",
            flags=ImageCms.Flags.NOCACHE,  # Its cache of one pixel is not safe between threads.
        )
    except ImageCms.PyCMSError:
        return None
    if mode == "CMYK":
        return transform
    levels = np.linspace(32, 224, 5).astype(np.uint8)
    mid_tones = np.stack(np.meshgrid(levels, levels, levels), -1).reshape(5, 25, 3)
    chart = Image.fromarray(mid_tones).convert(mode)
    shift = np.asarray(transform.apply(chart), dtype=int) - np.asarray(chart.convert("RGB"))
    return transform if np.abs(shift).mean() > _MAX_SRGB_SHIFT else None
