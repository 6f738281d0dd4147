"""SimCLR's augmentations on whole batches, each image with its own parameters."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

DRAWS = 11

# RGB to YIQ, where hue is a rotation and saturation a scaling of the last two axes.
_TO_YIQ = torch.tensor([[0.299, 0.587, 0.114], [0.596, -0.274, -0.322], [0.211, -0.523, 0.312]])
_TO_RGB = torch.linalg.inv(_TO_YIQ)


@dataclass(frozen=True)
class Augmentation:
    """A resized crop, a flip, colour jitter and greyscale, at SimCLR's strengths for CIFAR."""

    min_area: float = 0.2
    max_aspect: float = 4 / 3
    flip_chance: float = 0.5
    jitter_chance: float = 0.8
    jitter: float = 0.4
    hue: float = 0.1
    grey_chance: float = 0.2

    def __call__(self, images: Tensor, generator: torch.Generator) -> Tensor:
        """N×3×H×W in [0, 1], in and out. The generator is the CPU's on every device."""
        return self.apply(images, torch.rand(DRAWS, len(images), generator=generator))

    def apply(self, images: Tensor, draws: Tensor) -> Tensor:
        """With each image's parameters as a column of uniform draws."""
        draws = draws.to(images.device)
        return self._recolour(self._crop(images, draws[:5]), draws[5:])

    def _crop(self, images: Tensor, draws: Tensor) -> Tensor:
        area, aspect, left, top, flip = draws
        area = self.min_area + (1 - self.min_area) * area
        aspect = self.max_aspect ** (2 * aspect - 1)
        width = (area * aspect).sqrt().clamp(max=1)
        height = (area / aspect).sqrt().clamp(max=1)
        columns = _resampling(left * (1 - width), width, images.shape[3])
        columns = torch.where((flip < self.flip_chance)[:, None, None], columns.flip(1), columns)
        rows = _resampling(top * (1 - height), height, images.shape[2])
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
    """By up to a sixteenth of the side: so little that an image's embedding still describes it."""
    count, _, height, width = images.shape
    most = min(height, width) // 16
    draws = torch.randint(-most, most + 1, (2, count, 1), generator=generator)
    rows, columns = (
        _reflected(torch.arange(size) + shift, size)
        for size, shift in zip((height, width), draws, strict=True)
    )
    columns = torch.where(torch.rand(count, 1, generator=generator) < 0.5, columns.flip(1), columns)
    places = torch.arange(count)[:, None, None], rows[:, :, None], columns[:, None, :]
    return images.permute(0, 2, 3, 1)[places].permute(0, 3, 1, 2)


def _reflected(places: Tensor, size: int) -> Tensor:
    return size - 1 - (size - 1 - places.abs()).abs()


def _resampling(start: Tensor, extent: Tensor, size: int) -> Tensor:
    """N×size×size bilinear weights that stretch a share of one axis over all of it."""
    steps = torch.arange(size, device=start.device, dtype=start.dtype)
    centres = (start[:, None] * size + extent[:, None] * (steps + 0.5) - 0.5).clamp(0, size - 1)
    return functional.relu_(1 - (centres[:, :, None] - steps).abs_())
