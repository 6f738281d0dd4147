"""How a suspect's embeddings relate to the registered encoder's. None of this convicts."""

from typing import Literal

import numpy as np

from arbitrator.dataset_inference.histograms import histogram
from arbitrator.verdicts.verdict import SimilarityHistograms
from encoderguard.arrays import Floats
from encoderguard.embeddings import unit_rows
from encoderguard.similarity.distances import row_distances

# A match must explain these shares of the variance. Weights rounded to 16 bits reach both, and a
# copy that was trained on answers reaches neither.
_MIN_EXPLAINED_BY_COORDINATES = 0.995
_MIN_EXPLAINED_BY_MAP = 0.9995
_RIDGE = 1e-9
_PLOTTING_RIDGE = 1e-3

Relation = Literal["coordinates", "linear map"]


def find_match(registered: Floats, suspect: Floats) -> tuple[Relation, float] | None:
    """Return how the suspect is the registered encoder in disguise, and the variance explained.

    Both arguments are embeddings of the same N images, and the result is None without a match. Many
    APIs scale each answer to length one, so that is tried too.
    """
    forms = [rows.astype(np.float64) for rows in (registered, unit_rows(registered))]
    suspect = suspect.astype(np.float64)
    explained = max(_explained_by_coordinates(form, suspect) for form in forms)
    if explained >= _MIN_EXPLAINED_BY_COORDINATES:
        return "coordinates", explained
    # The map must work both ways, or an encoder that says next to nothing would match any suspect.
    explained = max(min(_r_squared(form, suspect), _r_squared(suspect, form)) for form in forms)
    return ("linear map", explained) if explained >= _MIN_EXPLAINED_BY_MAP else None


def _explained_by_coordinates(registered: Floats, suspect: Floats) -> float:
    """Return the share of variance explained if each registered dimension takes its best match.

    A dimension's best match is the suspect's dimension that it correlates with most.
    """
    first, second = (unit_rows((rows - rows.mean(axis=0)).T) for rows in (registered, suspect))
    variances = registered.var(axis=0)
    if not variances.any():
        return 0.0
    return min(1.0, float(np.average(np.square(first @ second.T).max(axis=1), weights=variances)))


def _r_squared(target: Floats, source: Floats) -> float:
    """Return the share of the target's variance that an affine map of `source` explains."""
    truth, predicted = _predict_half(target, source, _RIDGE)
    variance = truth.var(axis=0).sum()
    unexplained = np.square(truth - predicted).mean(axis=0).sum()
    return float(1 - unexplained / variance) if variance else 0.0


def _predict_half(target: Floats, source: Floats, ridge: float) -> tuple[Floats, Floats]:
    """Return the odd rows of `target`, and their prediction by an affine map of `source`.

    The map is fitted on the even rows.
    """
    source, centre = source - source[::2].mean(axis=0, dtype=np.float64), target[::2].mean(axis=0)
    left, values, right = np.linalg.svd(source[::2], full_matrices=False)
    gains = values / (values**2 + ridge * np.mean(values**2) + np.finfo(float).tiny)
    weights = left.T @ (target[::2] - centre)
    return target[1::2], (source[1::2] @ right.T * gains) @ weights + centre


def similarity_histograms(
    registered: Floats, suspect: Floats, baseline: Floats, baseline_name: str
) -> SimilarityHistograms:
    """Count how close each of the suspect's and the baseline's rows is to the registered one.

    These are Figures 4 to 6 of Dziedzic et al. (2022). If the suspect's dimension differs from the
    registered encoder's, both sets are first mapped linearly to that.
    """
    aligned = suspect.shape != registered.shape
    pairs = [
        _predict_half(registered, rows, _PLOTTING_RIDGE) if aligned else (registered, rows)
        for rows in (suspect, baseline)
    ]
    of_suspect, of_baseline = (row_distances(*pair) for pair in pairs)
    return SimilarityHistograms(
        baseline=baseline_name,
        aligned=aligned,
        cosine=histogram(of_suspect["cosine"], of_baseline["cosine"]),
        l2_score=histogram(1 - of_suspect["l2"], 1 - of_baseline["l2"]),
    )
