"""Calibrating coverage: buckets for one encoder, and how many of them a narrow customer fills."""

import math
from dataclasses import dataclass

import numpy as np

from encoderguard.arrays import Indices
from encoderguard.defences.coverage.grid import CoverageGrid
from encoderguard.defences.owner_sample import CLUSTERS, OwnerSample, cluster_by_direction
from encoderguard.embeddings import unit_rows
from encoderguard.seeds import derive_seed

_USUAL_BUCKETS = 256
_MIN_IMAGES_PER_BUCKET = 10
_SIMULATED_CUSTOMERS = 200
_NARROW_DIVISOR = 5  # A narrow customer has a fifth of the classes.
_MAX_SPARED = 0.97
# σ, in standard deviations of a coordinate. A copy averages over many answers, so it still learns
# through noise of a few standard deviations.
_SPARED_NOISE, _MAX_NOISE = 0.1, 100


@dataclass(frozen=True)
class Calibration:
    """A calibrated grid, and how well it tells narrow customers from broad ones."""

    grid: CoverageGrid
    broad_queries: int | None
    """How many of the owner's images it takes to pass the spared share. None if all do not."""
    separates: bool
    """Whether narrow customers stay within the spared share."""


def calibrate_grid(sample: OwnerSample, queries: int, seed: int) -> Calibration:
    """Fit buckets to the sample, and spare the largest share that a narrow customer fills.

    A narrow customer has a fifth of the classes, two at least, and sends `queries` images.
    """
    mean = sample.embeddings.mean(axis=0)
    centred, spread = sample.embeddings - mean, math.sqrt(sample.embeddings.var(axis=0).mean())
    bucket_count = min(_USUAL_BUCKETS, len(sample) // _MIN_IMAGES_PER_BUCKET)
    grid = CoverageGrid(
        encoder_identity=sample.encoder_identity,
        mean=mean,
        centres=unit_rows(cluster_by_direction(centred, bucket_count, seed).cluster_centers_),
        spared=_MAX_SPARED,
        spared_noise=_SPARED_NOISE * spread,
        most_noise=_MAX_NOISE * spread,
    )
    buckets = grid.buckets(sample.embeddings)

    classes = sample.classes
    if len(set(classes)) < _NARROW_DIVISOR:
        classes = cluster_by_direction(centred, CLUSTERS, seed).labels_
    names, random = np.unique(classes), np.random.default_rng(derive_seed(seed, "narrow"))
    count = min(len(names), max(2, len(names) // _NARROW_DIVISOR))
    tasks = (
        np.isin(classes, random.choice(names, count, replace=False))
        for _ in range(_SIMULATED_CUSTOMERS)
    )
    narrow_share = max(_share_after(queries, buckets[task], bucket_count) for task in tasks)
    if separates := narrow_share <= _MAX_SPARED:
        grid = grid.model_copy(update={"spared": narrow_share})

    first_in_bucket = np.sort(np.unique(buckets, return_index=True)[1])
    passing = first_in_bucket[math.floor(grid.spared * bucket_count) :]
    return Calibration(grid, int(passing[0]) + 1 if passing.size else None, separates)


def _share_after(queries: int, buckets: Indices, bucket_count: int) -> float:
    """Estimate the share of all buckets that `queries` images fill, from some images' buckets.

    Beyond the images at hand, the empty share is taken to fall as a power of their number.
    """

    def empty_after(images: float) -> float:
        """Return the share of the buckets expected to be empty after this many images."""
        missed = (1 - images / len(buckets)) ** np.bincount(buckets, minlength=bucket_count)
        return max(float(missed.mean()), 1 / bucket_count)

    if queries <= len(buckets):
        return 1 - empty_after(queries)
    empty = empty_after(len(buckets))
    power = math.log2(empty_after(len(buckets) / 2) / empty)
    return float(1 - empty * (len(buckets) / queries) ** power)
