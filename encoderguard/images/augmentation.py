"""SimCLR's augmentations, applied to whole batches with separate parameters for each image."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

DRAWS_PER_IMAGE = 11
"""The number of uniform random values that augmenting one image takes."""

# RGB to YIQ, where hue is a rotation and saturation a scaling of the last two axes.
_TO_YIQ = torch.tensor([[0.299, 0.587, 0.114], [0.596, -0.274, -0.322], [0.211, -0.523, 0.312]])
_TO_RGB = torch.linalg.inv(_TO_YIQ)


@dataclass(frozen=True)
class Augmentation:
    """A resized crop, a flip, colour jitter and greyscale, at SimCLR's strengths for CIFAR."""

    min_area: float = 0.2
    """The smallest share of an image's area that a crop covers."""
    max_aspect: float = 4 / 3
    """The largest ratio of a crop's width to its height, or of its height to its width."""
    flip_chance: float = 0.5
    jitter_chance: float = 0.8
    jitter: float = 0.4
    """The largest relative change of brightness, contrast and saturation."""
    hue: float = 0.1
    """The largest rotation of the hue, in turns."""
    grey_chance: float = 0.2

    def __call__(self, images: Tensor, generator: torch.Generator) -> Tensor:
        """Return a random view of each of the N×3×H×W images in [0, 1], in that shape and range.

        The generator must be on the CPU, whichever device the images are on.
        """
        return self.apply(images, torch.rand(DRAWS_PER_IMAGE, len(images), generator=generator))

    def apply(self, images: Tensor, draws: Tensor) -> Tensor:
        """Return the views that `draws` decides, which is `DRAWS_PER_IMAGE`×N values in [0, 1)."""
        draws = draws.to(images.device)
        return self._recolour(self._crop(images, draws[:5]), draws[5:])

    def _crop(self, images: Tensor, draws: Tensor) -> Tensor:
        area, aspect, left, top, flip = draws
        area = self.min_area + (1 - self.min_area) * area
        aspect = self.max_aspect ** (2 * aspect - 1)
        width = (area * aspect).sqrt().clamp(max=1)
        height = (area / aspect).sqrt().clamp(max=1)
        columns = _resampling_weights(left * (1 - width), width, images.shape[3])
        columns = torch.where((flip < self.flip_chance)[:, None, None], columns.flip(1), columns)
        rows = _resampling_weights(top * (1 - height), height, images.shape[2])
        # Two small matrix products: on a CPU, faster than grid_sample.
        return rows[:, None] @ images @ columns.transpose(1, 2)[:, None]

    def _recolour(self, images: Tensor, draws: Tensor) -> Tensor:
        jittered = draws[0] < self.jitter_chance
        amounts = (2 * draws[1:5] - 1) * jittered
        brightness, contrast, saturation = 1 + self.jitter * amounts[:3]
        saturation = saturation * (draws[5] >= self.grey_chance)
        angle = 2 * math.pi * self.hue * amounts[3]

        # Every step is affine in RGB, so together they are one matrix and one offset.
        chroma = torch.zeros(len(images), 3, 3, device=images.device)
        chroma[:, 0, 0] = 1
        chroma[:, 1, 1] = chroma[:, 2, 2] = saturation * angle.cos()
        chroma[:, 2, 1] = saturation * angle.sin()
        chroma[:, 1, 2] = -chroma[:, 2, 1]
        to_yiq, to_rgb = _TO_YIQ.to(images.device), _TO_RGB.to(images.device)
        matrix = (brightness * contrast)[:, None, None] * (to_rgb @ chroma @ to_yiq)
        offset = brightness * (1 - contrast) * (images.mean((2, 3)) @ to_yiq[0])
        coloured = torch.baddbmm(offset[:, None, None], matrix, images.flatten(2))
        return coloured.clamp_(0, 1).view(images.shape)


def shift_and_flip(images: Tensor, generator: torch.Generator) -> Tensor:
    """Shift each of the N×3×H×W images at random, and mirror it with a chance of one half.

    The shift is at most a sixteenth of the shorter side, so the original's embedding still fits.
    """
    count, _, height, width = images.shape
    max_shift = min(height, width) // 16
    draws = torch.randint(-max_shift, max_shift + 1, (2, count, 1), generator=generator)
    rows, columns = (
        _reflected(torch.arange(size) + shift, size)
        for size, shift in zip((height, width), draws, strict=True)
    )
    columns = torch.where(torch.rand(count, 1, generator=generator) < 0.5, columns.flip(1), columns)
    indices = torch.arange(count)[:, None, None], rows[:, :, None], columns[:, None, :]
    return images.permute(0, 2, 3, 1)[indices].permute(0, 3, 1, 2)


def _reflected(indices: Tensor, size: int) -> Tensor:
    """Reflect the indices that lie outside an axis of length `size` back into it."""
    return size - 1 - (size - 1 - indices.abs()).abs()


def _resampling_weights(start: Tensor, extent: Tensor, size: int) -> Tensor:
    """Return N×size×size bilinear weights that stretch a part of an axis over the whole axis.

    Each image's part begins at `start` and has the length `extent`, both as shares of the axis.
    """
    steps = torch.arange(size, device=start.device, dtype=start.dtype)
    centres = (start[:, None] * size + extent[:, None] * (steps + 0.5) - 0.5).clamp(0, size - 1)
    return functional.relu_(1 - (centres[:, :, None] - steps).abs_())
