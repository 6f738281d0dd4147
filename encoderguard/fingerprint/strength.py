"""Measuring what a mark costs customers, and finding the strongest mark within their limits."""

import math
from collections.abc import Sequence
from functools import cached_property

import numpy as np
import torch

from encoderguard.arrays import Floats, Indices
from encoderguard.embeddings import row_cosines, unit_rows
from encoderguard.fingerprint.basis import Basis
from encoderguard.fingerprint.basis_fit import UnmarkableError
from encoderguard.fingerprint.mark import Marker
from encoderguard.fingerprint.sample import Sample
from encoderguard.fingerprint.settings import COLLECTION_SIZE, NEIGHBOURS, MarkCost, QualityLimits
from encoderguard.progress import Progress, silent

_STANDARD_ERRORS = 3  # This margin keeps other images and other slots within the limits too.
_PARTS = 4  # Parts of a sample show how recall depends on a collection's size.
_MAX_GROWTH_EXPONENT = 0.35
# Among few images, one near tie at the tenth place would decide the strength. So their recall
# is averaged over several counts of neighbours.
_FEW_IMAGES, _NEARBY_COUNTS = 500, range(NEIGHBOURS - 4, NEIGHBOURS + 5)
_MIN_STRENGTH = 3e-4  # As a share of the embeddings' spread.
_USUAL_STEPS, _MAX_STEPS = 7, 100
_ROWS_PER_BLOCK = 1024


def _neighbours(embeddings: Floats) -> Indices:
    """Return the indices of each row's nearest other rows by cosine, the nearest first."""
    rows = torch.from_numpy(unit_rows(embeddings.astype(np.float32)))
    found = []
    for start in range(0, len(rows), _ROWS_PER_BLOCK):
        cosines = rows[start : start + _ROWS_PER_BLOCK] @ rows.T
        cosines.diagonal(start).fill_(-2)
        found.append(cosines.topk(min(max(_NEARBY_COUNTS), len(rows) - 1)).indices.numpy())
    return np.concatenate(found)


class CostMeter:
    """Measures how far changed answers have moved from N×d clean embeddings of the same images."""

    def __init__(self, clean: Floats) -> None:
        self._clean, self._neighbours = clean, _neighbours(clean)

    def _cosines_and_recalls(self, marked: Floats, counts: Sequence[int]) -> tuple[Floats, Floats]:
        """Return each image's cosine, and its recall averaged over these counts of neighbours."""
        same = self._neighbours[:, :, None] == _neighbours(marked)[:, None, :]
        recalls = [same[:, :count, :count].any(axis=2).mean(axis=1) for count in counts]
        return row_cosines(self._clean, marked), np.mean(recalls, axis=0)

    def cost(self, marked: Floats) -> MarkCost:
        """Return the mean cosine and the mean recall of neighbours that N×d answers keep."""
        cosines, recalls = self._cosines_and_recalls(marked, [NEIGHBOURS])
        return MarkCost(cosine=cosines.mean(), recall=recalls.mean(), images=len(marked))

    def share_used(self, marked: Floats, limits: QualityLimits) -> float:
        """Return the share of the tighter limit that N×d answers use up: above 1, they break it.

        The share grows about in proportion to the mark's strength.
        """
        counts = _NEARBY_COUNTS if len(marked) < _FEW_IMAGES else [NEIGHBOURS]
        cosines, recalls = self._cosines_and_recalls(marked, counts)
        cosine_lost, recall_lost = (
            1 - each.mean() + _STANDARD_ERRORS * each.std() / math.sqrt(len(each))
            for each in (cosines, recalls)
        )
        if len(marked) < COLLECTION_SIZE:
            recall_lost *= (COLLECTION_SIZE / len(marked)) ** self._growth_exponent(marked, recalls)
        by_cosine = math.sqrt(max(0, cosine_lost) / (1 - limits.cosine))
        return float(max(by_cosine, recall_lost / (1 - limits.recall)))

    @cached_property
    def _parts(self) -> list["CostMeter"]:
        return [CostMeter(self._clean[start::_PARTS]) for start in range(_PARTS)]

    def _growth_exponent(self, marked: Floats, recalls: Floats) -> float:
        """Estimate the power of a collection's size by which the share of lost neighbours grows.

        The estimate compares the whole sample with its parts.
        """
        if len(marked) <= _PARTS * (NEIGHBOURS + 1):
            return _MAX_GROWTH_EXPONENT
        in_parts = [part.cost(marked[n::_PARTS]).recall for n, part in enumerate(self._parts)]
        growth = (1 - recalls.mean()) / max(1 - float(np.mean(in_parts)), 1e-9)
        return min(_MAX_GROWTH_EXPONENT, math.log(max(1, growth), _PARTS))


def strongest_mark(
    basis: Basis, key: str, sample: Sample, limits: QualityLimits, progress: Progress = silent
) -> tuple[float, Floats]:
    """Return the greatest strength within the limits, and slot 0's N×d answers at that strength."""
    clean, features = sample.embeddings, basis.features(sample.embeddings, sample.thumbnails)
    meter = CostMeter(clean)
    # Start at the cosine's limit, which is known because the amplitudes' squares add up to one.
    strength = math.sqrt(2 * (1 - limits.cosine) * np.square(clean, dtype=float).sum(1).mean())
    weakest = _MIN_STRENGTH * math.sqrt(clean.var(axis=0, dtype=float).sum())
    best, too_strong = None, math.inf
    for step in range(_MAX_STEPS):
        if strength < weakest:
            break
        marked = Marker(basis, key, strength).mark(clean, features, 0)
        used = meter.share_used(marked, limits)
        if used <= 1:
            best = strength, marked
        else:
            too_strong = strength
        if best and (0.99 <= used <= 1 or step >= _USUAL_STEPS):
            progress("Setting the strength", _USUAL_STEPS, _USUAL_STEPS)
            return best
        progress("Setting the strength", min(step, _USUAL_STEPS - 1), _USUAL_STEPS)
        # Aim just inside the limit, and bisect if that leaves the range that is still open.
        strength *= 0.995 / min(max(used, 0.25), 4)
        if best and not best[0] < strength < too_strong:
            strength = (best[0] + too_strong) / 2
    raise UnmarkableError(
        f"No useful mark keeps a recall of {limits.recall:g} among these images. Give more "
        "varied ones, or a lower --min-recall."
    )
