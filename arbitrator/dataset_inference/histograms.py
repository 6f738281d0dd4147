"""The histograms that a verdict stores for its report's plots."""

import numpy as np

from arbitrator.dataset_inference.outcomes import Histogram
from encoderguard.arrays import Floats

_MAX_BINS = 40
_OUTLIER_SHARE = 0.005


def histogram(first: Floats, second: Floats) -> Histogram:
    """Count two sets of scores in the same equal bins. The end bins take the outliers."""
    pooled = np.concatenate([first, second], dtype=np.float64)
    low, high = map(float, np.quantile(pooled, [_OUTLIER_SHARE, 1 - _OUTLIER_SHARE]))
    if np.isclose(low, high):
        margin = max(0.5, abs(low) / 100)
        low, high = low - margin, high + margin
    edges = np.linspace(low, high, int(np.clip(len(pooled) ** 0.5, 8, _MAX_BINS)) + 1)
    counts = [
        np.histogram(scores.astype(np.float64).clip(low, high), edges)[0].tolist()
        for scores in (first, second)
    ]
    return Histogram(low=low, high=high, first=counts[0], second=counts[1])
