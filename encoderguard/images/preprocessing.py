"""Scaling and cropping images of any size to the square that an encoder takes."""

from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Annotated, Literal, Self

import numpy as np
from PIL import Image
from pydantic import Field, PositiveFloat, model_validator

from encoderguard.arrays import Pixels
from encoderguard.images.image_set import ImageSet
from encoderguard.images.scratch import scratch_array
from encoderguard.progress import Progress, silent
from encoderguard.storage.records import Frozen

MAX_INPUT_SIZE = 2048
Side = Annotated[int, Field(ge=1, le=MAX_INPUT_SIZE)]
Interpolation = Literal[
    "nearest", "bilinear", "bicubic", "lanczos", "torch-bilinear", "torch-bicubic"
]

_TORCH = "torch-"
# Past this aspect ratio, scaling the whole image before the crop could take gigabytes.
_MAX_SCALED_ASPECT = 16
_PIXELS_PER_BATCH = 16 * 224 * 224
_MAX_BATCH = 256


class Preprocessing(Frozen):
    """How an image becomes a network's input: scaled, cropped at the centre, and normalised.

    The methods here scale and crop, and return uint8 pixels. The encoder then normalises them on
    its own device, as (pixels / 255 − `mean`) / `std`.
    """

    input_size: Side
    """The side, in pixels, of the square that is cropped from the scaled image."""
    resize: Side
    """The size, in pixels, to which the image is scaled. It is at least `input_size`."""
    resize_mode: Literal["shorter_side", "squash"] = "shorter_side"
    """`shorter_side` scales that side to `resize` and keeps the aspect. `squash` scales both."""
    interpolation: Interpolation = "bicubic"
    """The filter that scales the image: Pillow's, or with `torch-` torch's antialiased one."""
    crop_rounding: Literal["nearest", "down"] = "nearest"
    """How the crop's offset is rounded: `nearest` as in torchvision, `down` as in transformers."""
    mean: tuple[float, float, float] = (0.5, 0.5, 0.5)
    """The mean that is subtracted from each RGB channel, on a scale from 0 to 1."""
    std: tuple[PositiveFloat, PositiveFloat, PositiveFloat] = (0.25, 0.25, 0.25)
    """The standard deviation by which each RGB channel is divided, on a scale from 0 to 1."""

    @model_validator(mode="after")
    def _crop_fits(self) -> Self:
        if self.resize < self.input_size:
            raise ValueError("resize is smaller than input_size")
        return self

    @classmethod
    def square(cls, size: int) -> Self:
        """Return the default preprocessing, which scales to `size` and crops to a square of it."""
        return cls(input_size=size, resize=size)

    @property
    def scales_with_torch(self) -> bool:
        """Whether torch scales the images, as in torchvision and transformers, and not Pillow."""
        return self.interpolation.startswith(_TORCH)

    def by_pillow(self) -> Self:
        """Return the same preprocessing with Pillow's filter, whose pixels are nearly the same."""
        return self.model_copy(update={"interpolation": self.interpolation.removeprefix(_TORCH)})

    def by_torch(self) -> Self:
        """Return the same preprocessing with torch's faster filter, if torch has such a filter."""
        if self.interpolation not in ("bilinear", "bicubic"):
            return self
        return self.model_copy(update={"interpolation": _TORCH + self.interpolation})

    def leaves_alone(self, height: int, width: int) -> bool:
        """Return whether `prepare` would leave an image of this size unchanged."""
        return height == width == self.input_size == self.resize

    def prepare(self, image: Pixels) -> Pixels:
        """Scale and crop one uint8 H×W×3 image to a square of `input_size`, without normalising."""
        height, width = image.shape[:2]
        size = self.input_size
        if self.leaves_alone(height, width):
            return image
        scaled_height, scaled_width = self.scaled_size(height, width)
        left, top = self.margin(scaled_width), self.margin(scaled_height)
        is_too_long = max(scaled_width, scaled_height) > _MAX_SCALED_ASPECT * self.resize
        name = self.interpolation.removeprefix(_TORCH)
        if self.scales_with_torch and not is_too_long:
            scaled = _scale_with_torch(image, scaled_height, scaled_width, name)
            return np.ascontiguousarray(scaled[top : top + size, left : left + size])
        picture, resample = Image.fromarray(image), Image.Resampling[name.upper()]
        if is_too_long:
            across, down = width / scaled_width, height / scaled_height
            right, bottom = min(width, (left + size) * across), min(height, (top + size) * down)
            box = (left * across, top * down, right, bottom)
            return np.asarray(picture.resize((size, size), resample, box))
        picture = picture.resize((scaled_width, scaled_height), resample)
        return np.asarray(picture.crop((left, top, left + size, top + size)))

    def scaled_size(self, height: int, width: int) -> tuple[int, int]:
        """Return the height and width to which an image is scaled before it is cropped."""
        if self.resize_mode == "squash":
            return self.resize, self.resize
        shorter = min(height, width)
        return self.resize * height // shorter, self.resize * width // shorter

    def margin(self, side: int) -> int:
        """Return how many pixels the crop removes from the start of a scaled image's side."""
        spare = side - self.input_size
        return spare // 2 if self.crop_rounding == "down" else round(spare / 2)

    def prepare_all(self, images: ImageSet, progress: Progress = silent) -> Pixels:
        """Scale and crop a whole set into one uint8 N×H×W×3 array, which is on disk if it is large.

        Work that passes over the set many times then decodes each image only once.
        """
        prepared = scratch_array((len(images), self.input_size, self.input_size, 3), np.uint8)
        for index, image in enumerate(images):
            prepared[index] = self.prepare(image)
            progress("Reading images", index + 1, len(images))
        return prepared


def _scale_with_torch(image: Pixels, height: int, width: int, mode: str) -> Pixels:
    import torch  # Most users of this module never need it, and it takes seconds to import.

    planes = torch.from_numpy(np.require(image, requirements=["C", "W"])).permute(2, 0, 1)[None]
    scaled = torch.nn.functional.interpolate(planes, (height, width), mode=mode, antialias=True)
    pixels: Pixels = scaled[0].permute(1, 2, 0).numpy()
    return pixels


def in_batches(prepared: Iterator[Pixels]) -> Iterator[Pixels]:
    """Stack square images of one size into N×H×W×3 batches, with fewer in each if they are big."""
    for first in prepared:
        size = int(np.clip(_PIXELS_PER_BATCH // len(first) ** 2, 1, _MAX_BATCH))
        yield np.stack([first, *islice(prepared, size - 1)])


def fitting_input_size(images: Iterable[Pixels], at_most: int) -> int:
    """Return an input size for the images: the longest shorter side of the first 32, or `at_most`.

    The smaller of the two is returned, since scaling images up would only cost time.
    """
    return min(at_most, max(min(image.shape[:2]) for image in islice(images, 32)))
