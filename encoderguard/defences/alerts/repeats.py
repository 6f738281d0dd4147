"""Finding cropped, flipped or recoloured versions of one image among a window's embeddings.

Versions of one image form a small group that lies far from all other images. "Far" is judged by the
window's own distances, so the rule needs no calibration, and suits a narrow customer too.
"""

import numpy as np

from encoderguard.arrays import Floats
from encoderguard.defences.alerts.findings import Finding
from encoderguard.embeddings import unit_rows

_GROUP = 8  # An image's versions are sought among its nearest neighbours before this one.
_BACKGROUND = 32  # From the neighbour `_GROUP` to this one, distances grow at their usual rate.
_MAX_NEAR_RATIO, _MAX_RELATIVE_RATIO, _MAX_GAP_RATIO = 0.5, 0.6, 0.75

_MIN_SHARE = 0.6
# Fewer will do if the nearest images were also sent together, which chance makes true of a seventh.
_MIN_SHARE_IF_TOGETHER, _MIN_TOGETHER_SHARE = 1 / 3, 0.7


def find_repeats(embeddings: Floats) -> Finding | None:
    """Return a finding if most of N images are versions of one another.

    `embeddings` is N×d, of distinct images in the order of sending, and N is above 32.
    """
    count = len(embeddings)
    directions = unit_rows(embeddings - embeddings.mean(axis=0))
    distances = np.maximum(1 - directions @ directions.T, 1e-6)
    np.fill_diagonal(distances, np.inf)
    ranked = np.sort(distances, axis=1)
    near_ratio = ranked[:, 0] / ranked[:, _GROUP - 1]
    usual_ratio = ranked[:, _GROUP - 1] / ranked[:, _BACKGROUND - 1]
    widest_gap = (ranked[:, : _GROUP - 1] / ranked[:, 1:_GROUP]).min(axis=1)
    is_near = near_ratio < np.minimum(_MAX_NEAR_RATIO, _MAX_RELATIVE_RATIO * usual_ratio)
    repeats = int(np.sum(is_near & (widest_gap < _MAX_GAP_RATIO)))
    together = int(np.sum(abs(distances.argmin(axis=1) - np.arange(count)) < _GROUP))
    are_together = together >= _MIN_TOGETHER_SHARE * count
    if repeats < (_MIN_SHARE_IF_TOGETHER if are_together else _MIN_SHARE) * count:
        return None
    return Finding(
        "augmented_repeats",
        f"{repeats} of the account's last {count} images are nearly, but not exactly, the same as "
        "another of them, as cropped, flipped or recoloured versions of one image are.",
        {"images": count, "repeats": repeats, "sent_together": together},
    )
