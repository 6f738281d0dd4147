"""Statistics of local colour and texture, which the narrow band of a mark is made from.

A copy learns them even when it misses what an image shows. They are part of a stored format,
which `docs/formats.md` specifies.
"""

from functools import lru_cache

import numpy as np

from encoderguard.arrays import Floats, Indices, Pixels

_SIDE = 32  # A thumbnail's side, in pixels.
_FILTERS = 16
_PATCH_VALUES = 3 * 3 * 3  # Rows, columns and channels.
_STRIDES = (2, 1, 1)  # Between patches, at the scales of 32, 16 and 8 pixels.
_SCALES = len(_STRIDES)
_GRID = 4  # The side of the grid to which responses are averaged.
_FLOOR = 0.01  # Keeps the square root's slope finite.

STATISTICS = _SCALES * _GRID**2 * _FILTERS + 8 * 8 * 3
"""The number of statistics of one image, 960: its pooled responses, and then its 8×8 pixels."""
FILTERS_SHAPE = (_SCALES, _PATCH_VALUES + 1, _FILTERS)
"""The shape of the filters. At each scale, the last row holds the biases."""


@lru_cache(maxsize=8)
def _averaging_matrix(side: int, cells: int) -> Floats:
    """Return the share of each cell that each pixel covers along one axis, as cells × side."""
    edges = np.arange(side + 1) * cells / side
    cell = np.arange(cells)[:, None]
    overlap = np.minimum(edges[1:], cell + 1) - np.maximum(edges[:-1], cell)
    shares: Floats = overlap.clip(0).astype(np.float32)
    return shares


def _resize(images: Floats, cells: int) -> Floats:
    """Resize N square images to N×cells×cells×C, by averaging over each cell's area."""
    count, side, _, depth = images.shape
    if side == cells:
        return images
    averaging = _averaging_matrix(side, cells)
    rows = averaging @ images.reshape(count, side, side * depth)
    return averaging @ rows.reshape(count, cells, side, depth)


def thumbnails(prepared: Pixels) -> Floats:
    """Return N×32×32×3 thumbnails of preprocessed images, averaged by area, from −½ to ½."""
    # Large images are resized one at a time, so that each stays in the processor's cache.
    parts = [prepared] if prepared.shape[1] <= _SIDE else prepared[:, None]
    resized = np.concatenate([_resize(part.astype(np.float32), _SIDE) for part in parts])
    return resized / np.float32(255) - np.float32(0.5)


@lru_cache(maxsize=_SCALES)
def _patch_pixels(side: int, stride: int) -> Indices:
    """Return the indices of each 3×3 patch's pixels in a flattened square, with edges repeated."""
    lines = (np.arange(0, side, stride)[:, None] + [-1, 0, 1]).clip(0, side - 1)
    indices: Indices = lines[:, None, :, None] * side + lines[None, :, None, :]
    return indices.ravel()


def pixel_statistics(images: Floats, filters: Floats) -> Floats:
    """Return the N×960 statistics of N×32×32×3 thumbnails, under filters of `FILTERS_SHAPE`."""
    count, parts = len(images), []
    for scale, (stride, weights) in enumerate(zip(_STRIDES, filters, strict=True)):
        side = _SIDE >> scale
        images = _resize(images, side)
        patches = images.reshape(count, -1, 3).take(_patch_pixels(side, stride), axis=1)
        responses = np.maximum(patches.reshape(-1, _PATCH_VALUES) @ weights[:-1] + weights[-1], 0)
        pooled = _resize(responses.reshape(count, side // stride, side // stride, -1), _GRID)
        parts.append(np.sqrt(pooled + np.float32(_FLOOR)))
    return np.concatenate([part.reshape(count, -1) for part in (*parts, images)], axis=1)


def random_filters(generator: np.random.Generator) -> Floats:
    """Draw filters of `FILTERS_SHAPE`. Half of them ignore flat colour, and see edges alone."""
    edges = _FILTERS // 2
    weights = generator.normal(size=(_SCALES, 9, 3, _FILTERS))
    weights[..., :edges] -= weights[..., :edges].mean(axis=1, keepdims=True)
    weights = weights.reshape(_SCALES, _PATCH_VALUES, _FILTERS)
    biases = generator.normal(scale=0.1, size=(_SCALES, 1, _FILTERS))
    biases[..., :edges] = 0
    unit = weights / np.linalg.norm(weights, axis=1, keepdims=True)
    return np.concatenate([unit, biases], axis=1).astype(np.float32)
