"""Comparing a window's embeddings with those of the images that a fingerprint was fitted to.

A basis holds the mean and the leading principal components of the registered images' embeddings.
A window is described by how far its mean lies from that mean, in standard deviations. The mean of
one class of the registered images lies a few away, mostly along the leading components. That of
foreign images lies further, and also outside them.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean, median

import numpy as np

from encoderguard.arrays import Floats
from encoderguard.defences.alerts.findings import Finding
from encoderguard.fingerprint.basis import Basis

# All of these limits are squared distances, in standard deviations.
_MIN_FOREIGN, _MIN_FOREIGN_OUTSIDE = 20, 6
_MAX_ORDINARY = 3
_MIN_NARROW, _MAX_BROAD = 0.8, 0.5

_MIN_NARROWING = 5  # How many times narrower than in a sweep the earlier windows must be.
_SWEEP_WINDOWS, _MIN_EARLIER_WINDOWS = 3, 5
HISTORY_WINDOWS = 13
"""The number of an account's latest windows that `find_sweep` is given at most."""


@dataclass(frozen=True)
class Shift:
    """The squared distance from the registered images' mean to a window's, in two parts."""

    leading: float
    """The part along the leading components, less what a random sample of that size has."""
    outside: float
    """A lower bound on the other part."""

    @property
    def total(self) -> float:
        """A lower bound on the squared Mahalanobis distance."""
        return self.leading + self.outside

    @property
    def is_ordinary(self) -> bool:
        """Whether the window is much like the registered images as a whole."""
        return self.total < _MAX_ORDINARY


class RegisteredImages:
    """What a basis of any version tells of the registered images' embeddings."""

    def __init__(self, basis: Basis) -> None:
        self._mean, self._whitening = basis.embedding_mean, basis.embedding_whitening
        self._deviations = 1 / np.linalg.norm(self._whitening, axis=0)

    def shift_of(self, mean: Floats, images: int) -> Shift:
        """Return the shift of a window, given the mean of that many clean embeddings."""
        offset = mean.astype(np.float64) - self._mean
        components = offset @ self._whitening
        rest = offset @ offset - np.square(components * self._deviations).sum()
        # A basis lacks the other directions' variances, but none is above the last component's.
        outside = rest / self._deviations.min() ** 2
        return Shift(float(components @ components - len(components) / images), float(outside))


def find_foreign(shift: Shift, images: int) -> Finding | None:
    """Return a finding if a window is further from the registered images than a class of them."""
    if shift.total < _MIN_FOREIGN or shift.outside < _MIN_FOREIGN_OUTSIDE:
        return None
    distance = math.sqrt(shift.total)
    return Finding(
        "foreign_images",
        f"The account's last {images} images are unlike those that the model was registered with: "
        f"their average lies {distance:.1f} standard deviations from the registered images' "
        "average, where one common category of those lies within about 3.",
        {"images": images, "distance": round(distance, 2)},
    )


def find_sweep(history: Sequence[float], images: int) -> Finding | None:
    """Return a finding if an account that kept to a part of the space now averages like all of it.

    `history` has `Shift.leading` of each of its latest windows of `images` images, oldest first.
    """
    earlier, latest = history[:-_SWEEP_WINDOWS], history[-_SWEEP_WINDOWS:]
    if len(earlier) < _MIN_EARLIER_WINDOWS:
        return None
    before, now = median(earlier), max(fmean(latest), 0)
    if before < _MIN_NARROW or now > min(_MAX_BROAD, before / _MIN_NARROWING):
        return None
    earlier_images, latest_images = len(earlier) * images, len(latest) * images
    before, now = math.sqrt(before), math.sqrt(now)
    return Finding(
        "sudden_sweep",
        f"The account's last {latest_images} images average like all that the model was registered "
        f"with, as a sweep of the whole range would, after {earlier_images:,} that kept to a part "
        f"of it: their average moved from {before:.1f} standard deviations off the registered "
        f"images' average to {now:.1f}.",
        {
            "images": latest_images,
            "earlier_images": earlier_images,
            "distance": round(now, 2),
            "earlier_distance": round(before, 2),
        },
    )
