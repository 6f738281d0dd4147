"""Synthetic images: a few random shapes on a plain ground."""

import math

import torch
from torch import Tensor
from torch.nn import functional

_MOST_SHAPES = 6


def draw_shapes(count: int, size: int, generator: torch.Generator) -> Tensor:
    """N×3×H×W in [0, 1]. Each shape is an ellipse or a rectangle, turned, shaded and textured."""

    def uniform(low: float, high: float, depth: int = 1) -> Tensor:
        return low + (high - low) * torch.rand(count, depth, 1, 1, generator=generator)

    def colour() -> Tensor:
        return uniform(-0.3, 1.3) + uniform(0, 0.5) * uniform(-1, 1, 3)

    def texture() -> Tensor:
        side = int(torch.randint(1, size + 1, (), generator=generator))
        coarse = torch.randn(count, 1, side, side, generator=generator)
        return uniform(0, 0.45).square() * functional.interpolate(coarse, size, mode="bilinear")

    across = torch.linspace(-1, 1, size)
    images, shapes = colour() + texture(), uniform(0, _MOST_SHAPES)
    for number in range(_MOST_SHAPES):
        x, y = across - uniform(-0.6, 0.6), across[:, None] - uniform(-0.6, 0.6)
        angle = uniform(-1, 1) ** 3 * math.pi / 4
        along = (x * angle.cos() + y * angle.sin()) / uniform(0.25, 0.95).square()
        athwart = (y * angle.cos() - x * angle.sin()) / uniform(0.25, 0.95).square()
        box, ellipse = torch.maximum(along.abs(), athwart.abs()), torch.hypot(along, athwart)
        distance = torch.where(uniform(0, 1) < 0.5, box, ellipse)
        cover = ((1 - distance) * 8).clamp(0, 1) * (number < shapes)
        images = torch.lerp(images.clamp(0, 1), (colour() + texture()).clamp(0, 1), cover)
    return images
