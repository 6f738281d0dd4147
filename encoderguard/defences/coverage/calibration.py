"""Calibrating coverage: buckets for one encoder, and how many of them a narrow customer fills."""

import math
from dataclasses import dataclass

import numpy as np

from encoderguard.arrays import Indices
from encoderguard.defences.coverage.grid import CoverageGrid
from encoderguard.defences.owner_sample import CLUSTERS, OwnerSample, cluster
from encoderguard.embeddings import unit_rows
from encoderguard.seeds import derive_seed

_BUCKETS = 256
_IMAGES_FOR_A_BUCKET = 10
_CUSTOMERS = 200
_CLASSES_FOR_A_NARROW_ONE = 5
_MOST_SPARED = 0.97
# In spreads of a coordinate. A copy averages over many answers, and learns through a few spreads.
_SPARED_NOISE, _MOST_NOISE = 0.1, 100


@dataclass(frozen=True)
class Calibration:
    grid: CoverageGrid
    broad_queries: int | None
    """After which the owner's own images, in a random order, pass the spared share."""
    separates: bool
    """Whether narrow customers stay within that share."""


def calibrate(owned: OwnerSample, queries: int, seed: int) -> Calibration:
    """A narrow customer has a fifth of the classes, two at least, and sends `queries` images."""
    mean = owned.embeddings.mean(axis=0)
    centred, spread = owned.embeddings - mean, math.sqrt(owned.embeddings.var(axis=0).mean())
    size = min(_BUCKETS, len(owned) // _IMAGES_FOR_A_BUCKET)
    centres = unit_rows(cluster(centred, size, seed).cluster_centers_)
    buckets = np.argmax(centred @ centres.T, axis=1)

    classes = owned.classes
    if len(set(classes)) < _CLASSES_FOR_A_NARROW_ONE:
        classes = cluster(centred, CLUSTERS, seed).labels_
    names, random = np.unique(classes), np.random.default_rng(derive_seed(seed, "narrow"))
    count = min(len(names), max(2, len(names) // _CLASSES_FOR_A_NARROW_ONE))
    tasks = (
        np.isin(classes, random.choice(names, count, replace=False)) for _ in range(_CUSTOMERS)
    )
    narrow = max(_share_after(queries, buckets[task], size) for task in tasks)

    grid = CoverageGrid(
        encoder_identity=owned.encoder_identity,
        mean=mean,
        centres=centres,
        spared=min(narrow, _MOST_SPARED),
        spared_noise=_SPARED_NOISE * spread,
        most_noise=_MOST_NOISE * spread,
    )
    firsts = np.sort(np.unique(buckets, return_index=True)[1])
    passing = firsts[math.floor(grid.spared * size) :]
    return Calibration(grid, int(passing[0]) + 1 if passing.size else None, narrow <= _MOST_SPARED)


def _share_after(queries: int, buckets: Indices, size: int) -> float:
    """Beyond the images at hand, the empty share is taken to fall as a power of their number."""

    def empty_after(images: float) -> float:
        """Expected, when so many of these are drawn."""
        missed = (1 - images / len(buckets)) ** np.bincount(buckets, minlength=size)
        return max(float(missed.mean()), 1 / size)

    if queries <= len(buckets):
        return 1 - empty_after(queries)
    empty = empty_after(len(buckets))
    power = math.log2(empty_after(len(buckets) / 2) / empty)
    return float(1 - empty * (len(buckets) / queries) ** power)
