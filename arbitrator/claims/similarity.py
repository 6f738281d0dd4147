"""How a suspect's embeddings relate to the registered encoder's. None of this convicts."""

from typing import Literal

import numpy as np

from arbitrator.dataset_inference.histograms import histogram
from arbitrator.verdicts.verdict import SimilarityHistograms
from encoderguard.arrays import Floats
from encoderguard.embeddings import unit_rows
from encoderguard.similarity.distances import row_distances

# Shares of variance. Weights rounded to 16 bits reach both, and a copy trained on answers neither.
_SAME_COORDINATES = 0.995
_SAME_SPACE = 0.9995
_RIDGE = 1e-9
_PLOTTING_RIDGE = 1e-3

Relation = Literal["coordinates", "linear map"]


def find_match(registered: Floats, suspect: Floats) -> tuple[Relation, float] | None:
    """How the suspect is the registered encoder in disguise, and the variance that this explains.

    Many APIs scale each answer to length one, so that is tried too.
    """
    forms = [rows.astype(np.float64) for rows in (registered, unit_rows(registered))]
    suspect = suspect.astype(np.float64)
    explained = max(_by_coordinates(form, suspect) for form in forms)
    if explained >= _SAME_COORDINATES:
        return "coordinates", explained
    # Both ways, or an encoder that says next to nothing would match every suspect.
    explained = max(min(_by_map(form, suspect), _by_map(suspect, form)) for form in forms)
    return ("linear map", explained) if explained >= _SAME_SPACE else None


def _by_coordinates(registered: Floats, suspect: Floats) -> float:
    """Each registered dimension takes the suspect's that it correlates with best."""
    first, second = (unit_rows((rows - rows.mean(axis=0)).T) for rows in (registered, suspect))
    variances = registered.var(axis=0)
    if not variances.any():
        return 0.0
    return min(1.0, float(np.average(np.square(first @ second.T).max(axis=1), weights=variances)))


def _by_map(target: Floats, source: Floats) -> float:
    truth, predicted = _predict_half(target, source, _RIDGE)
    variance = truth.var(axis=0).sum()
    return (
        float(1 - np.square(truth - predicted).mean(axis=0).sum() / variance) if variance else 0.0
    )


def _predict_half(target: Floats, source: Floats, ridge: float) -> tuple[Floats, Floats]:
    """The odd rows of `target`, and their prediction by an affine map fitted on the even ones."""
    source, centre = source - source[::2].mean(axis=0, dtype=np.float64), target[::2].mean(axis=0)
    left, values, right = np.linalg.svd(source[::2], full_matrices=False)
    gains = values / (values**2 + ridge * np.mean(values**2) + np.finfo(float).tiny)
    weights = left.T @ (target[::2] - centre)
    return target[1::2], (source[1::2] @ right.T * gains) @ weights + centre


def similarity_histograms(
    registered: Floats, suspect: Floats, baseline: Floats, baseline_name: str
) -> SimilarityHistograms:
    """Figures 4 to 6 of Dziedzic et al. (2022). Another dimension is mapped first."""
    aligned = suspect.shape != registered.shape
    pairs = [
        _predict_half(registered, rows, _PLOTTING_RIDGE) if aligned else (registered, rows)
        for rows in (suspect, baseline)
    ]
    ours, theirs = (row_distances(*pair) for pair in pairs)
    return SimilarityHistograms(
        baseline=baseline_name,
        aligned=aligned,
        cosine=histogram(ours["cosine"], theirs["cosine"]),
        l2_score=histogram(1 - ours["l2"], 1 - theirs["l2"]),
    )
