"""Groups of exact and near duplicates: one picture, saved again, scaled, brightened or mirrored."""

from collections.abc import Iterable

import numpy as np
from PIL import Image
from scipy import fft, sparse

from encoderguard.arrays import Floats, Indices, Pixels
from encoderguard.embeddings import unit_rows
from encoderguard.images.decoder import pixel_hash

_THUMBNAIL_SIZE = (32, 32)
_FREQUENCIES = np.arange(16)
# Higher frequencies weigh more, so that detail counts. By coarse shape, all trousers look the same.
_WEIGHTS = np.hypot(_FREQUENCIES[:, None], _FREQUENCIES)
_MIRROR_SIGNS = np.tile((-1.0) ** _FREQUENCIES, len(_FREQUENCIES)).astype(np.float32)
_MIN_DUPLICATE_COSINE = 0.94
_BLOCK_VALUES = 1 << 22


def _signature(image: Pixels) -> Floats:
    """Return an image's weighted low DCT frequencies, as a vector of length one.

    An image of one colour gets the zero vector, and so resembles nothing.
    """
    grey = Image.fromarray(image).convert("L")
    small = np.asarray(grey.resize(_THUMBNAIL_SIZE, Image.Resampling.LANCZOS), np.float64)
    spectrum = fft.dctn(small - small.mean(), norm="ortho")[: len(_WEIGHTS), : len(_WEIGHTS)]
    return unit_rows((spectrum * _WEIGHTS).ravel()).astype(np.float32)


def duplicate_groups(images: Iterable[Pixels]) -> Indices:
    """Return, for each image, the position of the first image in its group of duplicates.

    If A resembles B and B resembles C, all three are one group.
    """
    first: dict[str, int] = {}
    exact, rows = [], []
    for position, image in enumerate(images):
        exact.append(first.setdefault(pixel_hash(image), position))
        rows.append(_signature(image))
    groups, signatures = np.array(exact), np.stack(rows)
    size = max(1, _BLOCK_VALUES // len(groups))
    for start in range(0, len(groups), size):
        block, earlier = signatures[start : start + size], signatures[: start + size].T
        cosines = np.maximum(block @ earlier, (block * _MIRROR_SIGNS) @ earlier)
        later, partners = np.nonzero(cosines >= _MIN_DUPLICATE_COSINE)
        groups = _merge_groups(groups, groups[later + start], groups[partners])
    return groups


def _merge_groups(groups: Indices, left: Indices, right: Indices) -> Indices:
    """Join group `left[i]` with group `right[i]` for every i, and return each image's new group."""
    if np.array_equal(left, right):
        return groups
    links = sparse.coo_array((np.ones(len(left)), (left, right)), shape=(len(groups),) * 2)
    components = sparse.csgraph.connected_components(links, directed=False)[1][groups]
    _, firsts, numbers = np.unique(components, return_index=True, return_inverse=True)
    return firsts[numbers]
