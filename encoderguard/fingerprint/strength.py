"""What a mark costs customers, and the strongest one within a stated cost."""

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

_STANDARD_ERRORS = 3  # So that other images and other slots keep to the allowance too.
_PARTS = 4
_MOST_CROWDING = 0.35
# Among few images, one near tie at the tenth place would decide the strength.
_FEW_IMAGES, _PLACES_AROUND = 500, range(NEIGHBOURS - 4, NEIGHBOURS + 5)
_WEAKEST = 3e-4  # Of the embeddings' spread.
_STEPS, _MOST_STEPS = 7, 100
_BLOCK = 1024


def _neighbours(embeddings: Floats) -> Indices:
    rows = torch.from_numpy(unit_rows(embeddings.astype(np.float32)))
    found = []
    for start in range(0, len(rows), _BLOCK):
        cosines = rows[start : start + _BLOCK] @ rows.T
        cosines.diagonal(start).fill_(-2)
        found.append(cosines.topk(min(max(_PLACES_AROUND), len(rows) - 1)).indices.numpy())
    return np.concatenate(found)


class CostMeter:
    """Compares marked answers with the clean ones that it was made with."""

    def __init__(self, clean: Floats) -> None:
        self._clean, self._neighbours = clean, _neighbours(clean)

    def _each_image(self, marked: Floats, counts: Sequence[int]) -> tuple[Floats, Floats]:
        """Its cosine, and its mean recall over these counts of neighbours."""
        same = self._neighbours[:, :, None] == _neighbours(marked)[:, None, :]
        recalls = [same[:, :count, :count].any(axis=2).mean(axis=1) for count in counts]
        return row_cosines(self._clean, marked), np.mean(recalls, axis=0)

    def cost(self, marked: Floats) -> MarkCost:
        cosines, recalls = self._each_image(marked, [NEIGHBOURS])
        return MarkCost(cosine=cosines.mean(), recall=recalls.mean(), images=len(marked))

    def share_used(self, marked: Floats, allowance: QualityLimits) -> float:
        """Of the tighter limit, and about in proportion to the strength."""
        counts = _PLACES_AROUND if len(marked) < _FEW_IMAGES else [NEIGHBOURS]
        cosines, recalls = self._each_image(marked, counts)
        cosine_lost, recall_lost = (
            1 - each.mean() + _STANDARD_ERRORS * each.std() / math.sqrt(len(each))
            for each in (cosines, recalls)
        )
        if len(marked) < COLLECTION_SIZE:
            recall_lost *= (COLLECTION_SIZE / len(marked)) ** self._crowding(marked, recalls)
        by_cosine = math.sqrt(max(0, cosine_lost) / (1 - allowance.cosine))
        return float(max(by_cosine, recall_lost / (1 - allowance.recall)))

    @cached_property
    def _parts(self) -> list["CostMeter"]:
        return [CostMeter(self._clean[start::_PARTS]) for start in range(_PARTS)]

    def _crowding(self, marked: Floats, recalls: Floats) -> float:
        """Lost neighbours grow as a power of the collection's size, which its parts show."""
        if len(marked) <= _PARTS * (NEIGHBOURS + 1):
            return _MOST_CROWDING
        in_parts = [part.cost(marked[n::_PARTS]).recall for n, part in enumerate(self._parts)]
        growth = (1 - recalls.mean()) / max(1 - float(np.mean(in_parts)), 1e-9)
        return min(_MOST_CROWDING, math.log(max(1, growth), _PARTS))


def strongest_mark(
    basis: Basis, key: str, sample: Sample, allowance: QualityLimits, progress: Progress = silent
) -> tuple[float, Floats]:
    """With the sample's answers under it, as slot 0 would get them."""
    clean, features = sample.embeddings, basis.features(sample.embeddings, sample.thumbnails)
    meter = CostMeter(clean)
    # Where the cosine alone would stop, since the amplitudes' squares add up to one.
    strength = math.sqrt(2 * (1 - allowance.cosine) * np.square(clean, dtype=float).sum(1).mean())
    weakest = _WEAKEST * math.sqrt(clean.var(axis=0, dtype=float).sum())
    best, too_strong = None, math.inf
    for step in range(_MOST_STEPS):
        if strength < weakest:
            break
        marked = Marker(basis, key, strength).mark(clean, features, 0)
        used = meter.share_used(marked, allowance)
        if used <= 1:
            best = strength, marked
        else:
            too_strong = strength
        if best and (0.99 <= used <= 1 or step >= _STEPS):
            progress("Setting the strength", _STEPS, _STEPS)
            return best
        progress("Setting the strength", min(step, _STEPS - 1), _STEPS)
        strength *= 0.995 / min(max(used, 0.25), 4)
        if best and not best[0] < strength < too_strong:
            strength = (best[0] + too_strong) / 2
    raise UnmarkableError(
        f"No useful mark keeps a recall of {allowance.recall:g} among these images. Give more "
        "varied ones, or a lower --min-recall."
    )
