"""Telling whether a suspect's outputs belong to the images that they are said to belong to.

Any two models agree somewhat on which images are alike. Outputs that agree with the owner's
embeddings no better than with those of the next images are in another order, or of other images.
"""

from collections.abc import Callable

import numpy as np

from encoderguard.arrays import Floats, Indices
from encoderguard.embeddings import unit_rows
from encoderguard.fingerprint.detection.evidence import TINY
from encoderguard.fingerprint.detection.outputs import SuspectOutputs

_MAX_ROWS = 400
_MAX_RESULTS = 5
_SHIFTS = 30
_MIN_DEVIATIONS = 5
_MIN_SHARE_OF_HALF = 0.25  # Half of the rows give about half of the deviations.


def seems_related(outputs: SuspectOutputs, embeddings: Floats) -> bool:
    """Return whether the outputs agree with N×d clean embeddings of their images, row by row.

    The last half must agree by itself too, since one missing row shifts all that follow it.
    """
    points = _directions(embeddings[: outputs.images])
    rows = np.arange(0, len(outputs.values), max(1, len(outputs.values) // _MAX_ROWS))
    whole, last_half = (
        _deviations(outputs, each, points) for each in (rows, rows[len(rows) // 2 :])
    )
    return whole > _MIN_DEVIATIONS and last_half > min(_MIN_DEVIATIONS, whole * _MIN_SHARE_OF_HALF)


def _deviations(outputs: SuspectOutputs, rows: Indices, points: Floats) -> float:
    """Return by how many standard deviations these rows agree better as given than shifted."""
    measure = _of_rankings if outputs.kind == "rankings" else _of_vectors
    agreement = measure(outputs, rows, points)
    as_given, *shifted = map(agreement, range(min(len(points), 1 + _SHIFTS)))
    return float((as_given - np.mean(shifted)) / (np.std(shifted) + TINY))


def _directions(rows: Floats) -> Floats:
    return unit_rows((rows - rows.mean(axis=0)).astype(np.float32))


def _of_vectors(outputs: SuspectOutputs, rows: Indices, points: Floats) -> Callable[[int], float]:
    """Return how well the outputs' cosines match those of the images so many places further on."""
    own = _directions(outputs.values)[rows]
    cosines = own @ own.T
    np.fill_diagonal(cosines, 0)

    def agreement(shift: int) -> float:
        shifted = points[(rows + shift) % len(points)]
        return float(np.sum(shifted * (cosines @ shifted)))

    return agreement


def _of_rankings(outputs: SuspectOutputs, rows: Indices, points: Floats) -> Callable[[int], float]:
    """Return how like their queries the results are, with every image taken so many places on."""
    searches, ranks = np.nonzero(outputs.values[rows, :_MAX_RESULTS] >= 0)
    pairs = np.stack([rows[searches], outputs.values[rows[searches], ranks]])

    def agreement(shift: int) -> float:
        queries, results = points[(pairs + shift) % len(points)]
        return float(np.sum(queries * results))

    return agreement
