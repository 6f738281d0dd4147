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
# Among few queries, one near tie at the tenth place would decide the strength. So their recall
# is averaged over several counts of neighbours.
_FEW_QUERIES, _NEARBY_COUNTS = 500, range(NEIGHBOURS - 4, NEIGHBOURS + 5)
_MIN_STRENGTH = 3e-4  # As a share of the embeddings' spread.
_USUAL_STEPS, _MAX_STEPS = 7, 100
_ROWS_PER_BLOCK = 1024


def _neighbours(embeddings: Floats, texts: Floats | None) -> Indices:
    """Return the indices of the rows that are nearest to each query by cosine, the nearest first.

    The queries are the Q×d `texts`, or else the rows themselves, none of which finds itself.
    """
    rows = torch.from_numpy(unit_rows(embeddings.astype(np.float32)))
    queries = rows if texts is None else torch.from_numpy(unit_rows(texts.astype(np.float32)))
    found = []
    for start in range(0, len(queries), _ROWS_PER_BLOCK):
        cosines = queries[start : start + _ROWS_PER_BLOCK] @ rows.T
        if texts is None:
            cosines.diagonal(start).fill_(-2)
        found.append(cosines.topk(min(max(_NEARBY_COUNTS), len(rows) - 1)).indices.numpy())
    return np.concatenate(found)


def _loss_with_margin(kept: Floats) -> float:
    """Return how far the mean of cosines or recalls may lie below 1, given its standard error."""
    return float(1 - kept.mean() + _STANDARD_ERRORS * kept.std() / math.sqrt(len(kept)))


class _RecallMeter:
    """Measures how many results of searches among N×d clean embeddings changed answers keep.

    The queries are the Q×d `texts`, which never change, or else the images' own answers.
    """

    def __init__(self, clean: Floats, texts: Floats | None) -> None:
        self._clean, self._texts, self._neighbours = clean, texts, _neighbours(clean, texts)

    def recalls(self, marked: Floats, counts: Sequence[int] = (NEIGHBOURS,)) -> Floats:
        """Return each query's recall, averaged over these counts of neighbours."""
        same = self._neighbours[:, :, None] == _neighbours(marked, self._texts)[:, None, :]
        by_count = [same[:, :count, :count].any(axis=2).mean(axis=1) for count in counts]
        recalls: Floats = np.mean(by_count, axis=0)
        return recalls

    def share_lost(self, marked: Floats) -> float:
        """Return the share of results that may be lost among `COLLECTION_SIZE` images."""
        has_few_queries = len(self._neighbours) < _FEW_QUERIES
        recalls = self.recalls(marked, _NEARBY_COUNTS if has_few_queries else [NEIGHBOURS])
        lost = _loss_with_margin(recalls)
        if len(marked) < COLLECTION_SIZE:
            lost *= (COLLECTION_SIZE / len(marked)) ** self._growth_exponent(marked, recalls)
        return lost

    @cached_property
    def _parts(self) -> list["_RecallMeter"]:
        return [_RecallMeter(self._clean[start::_PARTS], self._texts) for start in range(_PARTS)]

    def _growth_exponent(self, marked: Floats, recalls: Floats) -> float:
        """Estimate the power of a collection's size by which the share of lost neighbours grows.

        The estimate compares the whole sample with its parts.
        """
        if len(marked) <= _PARTS * (NEIGHBOURS + 1):
            return _MAX_GROWTH_EXPONENT
        in_parts = [part.recalls(marked[n::_PARTS]).mean() for n, part in enumerate(self._parts)]
        growth = (1 - recalls.mean()) / max(1 - float(np.mean(in_parts)), 1e-9)
        return min(_MAX_GROWTH_EXPONENT, math.log(max(1, growth), _PARTS))


class CostMeter:
    """Measures how far changed answers have moved from N×d clean embeddings of the same images.

    With the Q×d embeddings of `texts`, it measures the searches by those texts too.
    """

    def __init__(self, clean: Floats, texts: Floats | None = None) -> None:
        self._clean, self._by_image = clean, _RecallMeter(clean, None)
        self._by_text = None if texts is None else _RecallMeter(clean, texts)

    def cost(self, marked: Floats) -> MarkCost:
        """Return the mean cosine and the mean recalls that N×d answers keep."""
        by_text = self._by_text.recalls(marked) if self._by_text else None
        return MarkCost(
            cosine=row_cosines(self._clean, marked).mean(),
            recall=self._by_image.recalls(marked).mean(),
            images=len(marked),
            text_recall=None if by_text is None else by_text.mean(),
            texts=None if by_text is None else len(by_text),
        )

    def share_used(self, marked: Floats, limits: QualityLimits) -> float:
        """Return the share of the tightest limit that N×d answers use up: above 1, they break it.

        The share grows about in proportion to the mark's strength.
        """
        cosine_lost = _loss_with_margin(row_cosines(self._clean, marked))
        by_cosine = math.sqrt(max(0, cosine_lost) / (1 - limits.cosine))
        recall_lost = max(
            each.share_lost(marked) for each in (self._by_image, self._by_text) if each
        )
        return max(by_cosine, recall_lost / (1 - limits.recall))


def strongest_mark(
    basis: Basis,
    key: str,
    sample: Sample,
    limits: QualityLimits,
    progress: Progress = silent,
    *,
    texts: Floats | None = None,
) -> tuple[float, Floats]:
    """Return the greatest strength within the limits, and slot 0's N×d answers at that strength.

    `texts` is the Q×d embeddings of any text queries, whose recall is held to the limit too.
    """
    clean, features = sample.embeddings, basis.features(sample.embeddings, sample.thumbnails)
    meter = CostMeter(clean, texts)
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
    among = "these images" if texts is None else "these images and texts"
    raise UnmarkableError(
        f"No useful mark keeps a recall of {limits.recall:g} among {among}. Give more "
        "varied ones, or a lower --min-recall."
    )
