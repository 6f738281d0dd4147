"""Magnitude pruning."""

import numpy as np

from encoderguard.arrays import Floats


def pruned(weights: Floats, share: float) -> Floats:
    """One layer's weights, with the smallest `share` of them set to zero."""
    kept = weights.flatten()
    kept[np.argsort(np.abs(kept))[: round(share * kept.size)]] = 0
    return kept.reshape(weights.shape)
