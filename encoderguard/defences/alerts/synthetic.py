"""Telling noise and drawn shapes from photographs, by a grid of each image's pixels.

A data-free thief has no photographs. Its generator starts from noise, as in MAZE, or is trained on
random shapes, as in DFMS. The rules here need no model and no sample of the owner's images.
"""

from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from encoderguard.arrays import Indices, Pixels
from encoderguard.defences.alerts.findings import Finding

GRID = 32
"""The number of rows, and of columns, of pixels that are read from an image."""

# In a typical photograph, the brightness of pixels a fifth of the side apart has a correlation of
# 0.45, and the evenness of the contrast among 4×4 blocks is 0.83.
_LAG, _MAX_CORRELATION = 6, 0.15
_BLOCKS, _MIN_EVENNESS = 4, 0.85

# Colour is measured as red and blue less green, from 0 to 255, so that shading does not change it.
_FLAT_STEP, _SHARP_STEP, _GREY = 1, 16, 8
_MIN_FLAT_SHARE, _MIN_SHARP_SHARE = 0.4, 0.02
_MIN_FLAT_COLOURED_SHARE = 0.1  # A product's photograph on a white ground is flat only where white.

# About a tenth of some classes of photographs pass for noise, such as frogs on gravel.
_MIN_SYNTHETIC_SHARE = 0.35


@lru_cache(maxsize=16)
def _grid_positions(height: int, width: int) -> Indices:
    rows, columns = ((2 * np.arange(GRID) + 1) * side // (2 * GRID) for side in (height, width))
    positions: Indices = rows[:, None] * width + columns
    return positions


def pixel_grids(images: Pixels) -> Pixels:
    """Return N×32×32×3 evenly spaced pixels of N×H×W×3 images, as a copy."""
    count, height, width, _ = images.shape
    return images.reshape(count, -1, 3).take(_grid_positions(height, width), axis=1)


def look_like_noise(grids: Pixels) -> NDArray[np.bool_]:
    """Return which of N grids have the same texture all over, and no large forms."""
    green, side = grids[..., 1].astype(np.float32), GRID // _BLOCKS
    green -= green.mean(axis=(1, 2), keepdims=True)
    down, across, variance = (
        np.einsum("nhw,nhw->n", first, second) / first[0].size
        for first, second in (
            (green[:, _LAG:], green[:, :-_LAG]),
            (green[..., _LAG:], green[..., :-_LAG]),
            (green, green),
        )
    )
    has_no_forms = np.maximum(down, across) < _MAX_CORRELATION * variance
    blocks = green.reshape(-1, _BLOCKS, side, _BLOCKS, side).transpose(0, 1, 3, 2, 4)
    contrasts = blocks.reshape(-1, _BLOCKS**2, side**2).std(axis=2)
    is_even = contrasts.mean(axis=1) ** 2 > _MIN_EVENNESS * np.square(contrasts).mean(axis=1)
    noise: NDArray[np.bool_] = has_no_forms & is_even
    return noise


def look_drawn(grids: Pixels) -> NDArray[np.bool_]:
    """Return which of N grids are mostly areas of one colour each, with sharp edges between."""
    red, green, blue = grids.transpose(3, 0, 1, 2).astype(np.int16, order="C")
    colour = np.stack([red - green, blue - green])
    inner = colour[..., 1:, 1:]
    steps = np.maximum(abs(inner - colour[..., :-1, 1:]), abs(inner - colour[..., 1:, :-1]))
    steps = steps.max(axis=0)
    is_flat, is_coloured = steps <= _FLAT_STEP, abs(inner).max(axis=0) > _GREY
    flat, sharp, flat_coloured = (
        mask.mean(axis=(1, 2), dtype=np.float32)
        for mask in (is_flat, steps >= _SHARP_STEP, is_flat & is_coloured)
    )
    drawn: NDArray[np.bool_] = (
        (flat > _MIN_FLAT_SHARE)
        & (sharp > _MIN_SHARP_SHARE)
        & (flat_coloured > _MIN_FLAT_COLOURED_SHARE)
    )
    return drawn


def find_synthetic(noise: int, drawn: int, images: int) -> Finding | None:
    """Return a finding if too many of a window's images are noise or drawings."""
    if noise + drawn < _MIN_SYNTHETIC_SHARE * images:
        return None
    looks = "random noise" if noise > drawn else "flat coloured shapes"
    return Finding(
        "synthetic_images",
        f"{noise + drawn} of the account's last {images} images look generated and not "
        f"photographed, mostly like {looks}, where about 5 would among ordinary photographs.",
        {"images": images, "noise": noise, "drawn": drawn},
    )
