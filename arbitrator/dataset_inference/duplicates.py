"""Groups of exact and near duplicates: one picture, saved again, scaled, brightened or mirrored."""

from collections.abc import Iterable

import numpy as np
from PIL import Image
from scipy import fft, sparse

from encoderguard.arrays import Floats, Indices, Pixels
from encoderguard.embeddings import unit_rows
from encoderguard.images.decoder import pixel_hash

_THUMBNAIL = 32
_FREQUENCIES = np.arange(16)
# Weighted by frequency, so that detail counts. By coarse shape alone, all trousers are one pair.
_WEIGHTS = np.hypot(_FREQUENCIES[:, None], _FREQUENCIES)
_MIRRORED = np.tile((-1.0) ** _FREQUENCIES, len(_FREQUENCIES)).astype(np.float32)
_SAME_PICTURE = 0.94
_BLOCK_VALUES = 1 << 22


def _signature(image: Pixels) -> Floats:
    """Zero for an image of one colour, which then resembles nothing."""
    grey = Image.fromarray(image).convert("L")
    small = np.asarray(grey.resize((_THUMBNAIL, _THUMBNAIL), Image.Resampling.LANCZOS), np.float64)
    spectrum = fft.dctn(small - small.mean(), norm="ortho")[: len(_WEIGHTS), : len(_WEIGHTS)]
    return unit_rows((spectrum * _WEIGHTS).ravel()).astype(np.float32)


def duplicate_groups(images: Iterable[Pixels]) -> Indices:
    """For each image, the position of its group's first. A chain of likenesses is one group."""
    first: dict[str, int] = {}
    exact, rows = [], []
    for position, image in enumerate(images):
        exact.append(first.setdefault(pixel_hash(image), position))
        rows.append(_signature(image))
    groups, signatures = np.array(exact), np.stack(rows)
    size = max(1, _BLOCK_VALUES // len(groups))
    for start in range(0, len(groups), size):
        block, earlier = signatures[start : start + size], signatures[: start + size].T
        likeness = np.maximum(block @ earlier, (block * _MIRRORED) @ earlier)
        later, partners = np.nonzero(likeness >= _SAME_PICTURE)
        groups = _merged(groups, groups[later + start], groups[partners])
    return groups


def _merged(groups: Indices, left: Indices, right: Indices) -> Indices:
    if np.array_equal(left, right):
        return groups
    links = sparse.coo_array((np.ones(len(left)), (left, right)), shape=(len(groups),) * 2)
    components = sparse.csgraph.connected_components(links, directed=False)[1][groups]
    _, firsts, numbers = np.unique(components, return_index=True, return_inverse=True)
    return firsts[numbers]
