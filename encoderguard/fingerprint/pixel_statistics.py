"""Local colour and texture, which a copy learns even when it misses what an image shows."""

from functools import lru_cache

import numpy as np

from encoderguard.arrays import Floats, Indices, Pixels

SIDE = 32
FILTERS = 16
PATCH = 3 * 3 * 3
_STRIDES = (2, 1, 1)  # At 32, 16 and 8 pixels.
SCALES = len(_STRIDES)
_GRID = 4
_FLOOR = 0.01  # Keeps the square root's slope finite.
COUNT = SCALES * _GRID**2 * FILTERS + 8 * 8 * 3


@lru_cache(maxsize=8)
def _averaging(side: int, cells: int) -> Floats:
    """cells×side: the share of each cell that each pixel covers."""
    edges = np.arange(side + 1) * cells / side
    cell = np.arange(cells)[:, None]
    overlap = np.minimum(edges[1:], cell + 1) - np.maximum(edges[:-1], cell)
    shares: Floats = overlap.clip(0).astype(np.float32)
    return shares


def _shrink(squares: Floats, cells: int) -> Floats:
    count, side, _, depth = squares.shape
    if side == cells:
        return squares
    averaging = _averaging(side, cells)
    rows = averaging @ squares.reshape(count, side, side * depth)
    return averaging @ rows.reshape(count, cells, side, depth)


def thumbnails(prepared: Pixels) -> Floats:
    """N×32×32×3 from −½ to ½, by area. One at a time, so that a large image stays in the cache."""
    parts = [prepared] if prepared.shape[1] <= SIDE else prepared[:, None]
    shrunk = np.concatenate([_shrink(part.astype(np.float32), SIDE) for part in parts])
    return shrunk / np.float32(255) - np.float32(0.5)


@lru_cache(maxsize=SCALES)
def _patch_pixels(side: int, stride: int) -> Indices:
    """Each 3×3 patch's pixels, as places in a flattened square. Edges repeat."""
    lines = (np.arange(0, side, stride)[:, None] + [-1, 0, 1]).clip(0, side - 1)
    places: Indices = lines[:, None, :, None] * side + lines[None, :, None, :]
    return places.ravel()


def pixel_statistics(squares: Floats, filters: Floats) -> Floats:
    """N×`COUNT`, from thumbnails. `filters` is scales × (patch + 1) × filters, biases last."""
    count, parts = len(squares), []
    for scale, (stride, weights) in enumerate(zip(_STRIDES, filters, strict=True)):
        side = SIDE >> scale
        squares = _shrink(squares, side)
        patches = squares.reshape(count, -1, 3).take(_patch_pixels(side, stride), axis=1)
        responses = np.maximum(patches.reshape(-1, PATCH) @ weights[:-1] + weights[-1], 0)
        pooled = _shrink(responses.reshape(count, side // stride, side // stride, -1), _GRID)
        parts.append(np.sqrt(pooled + np.float32(_FLOOR)))
    return np.concatenate([part.reshape(count, -1) for part in (*parts, squares)], axis=1)


def random_filters(generator: np.random.Generator) -> Floats:
    """Half of them ignore flat colour, and so answer to edges alone."""
    edges = FILTERS // 2
    weights = generator.normal(size=(SCALES, 9, 3, FILTERS))
    weights[..., :edges] -= weights[..., :edges].mean(axis=1, keepdims=True)
    weights = weights.reshape(SCALES, PATCH, FILTERS)
    biases = generator.normal(scale=0.1, size=(SCALES, 1, FILTERS))
    biases[..., :edges] = 0
    unit = weights / np.linalg.norm(weights, axis=1, keepdims=True)
    return np.concatenate([unit, biases], axis=1).astype(np.float32)
