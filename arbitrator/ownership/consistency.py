"""The calibrated consistency test: an encoder is steadier on its own training images."""

import numpy as np

from arbitrator.ownership.results import Outcome
from arbitrator.ownership.significance import normal_scores, outcome
from encoderguard.arrays import Floats, Indices
from encoderguard.embeddings import unit_rows

_IMAGES_PER_BLOCK = 256
# Scores are cosines from float32 embeddings. Residuals below this are rounding.
_ROUNDING = 1e-6


def consistency_scores(embeddings: Floats) -> Floats:
    """From N×views×d, each image's mean pairwise cosine between its centred views."""
    count, views, _ = embeddings.shape
    centre = embeddings.mean(axis=(0, 1), dtype=np.float64)
    scores = np.empty(count)
    for start in range(0, count, _IMAGES_PER_BLOCK):
        units = unit_rows(embeddings[start : start + _IMAGES_PER_BLOCK] - centre)
        pairs = (units.sum(axis=1) ** 2).sum(axis=1) - (units**2).sum(axis=(1, 2))
        scores[start : start + len(units)] = pairs / (views * (views - 1))
    return scores


def calibrate(scores: Floats, reference_scores: Floats) -> Floats:
    """What is left of N scores after regression on N×k references'. It never sees the split."""
    predictors = np.column_stack([np.ones(len(scores)), reference_scores])
    residuals: Floats = scores - predictors @ np.linalg.lstsq(predictors, scores)[0]
    return residuals if residuals.std() > _ROUNDING else np.zeros_like(residuals)


def consistency_test(
    scores: Floats, reference_scores: Floats, members: Indices, held_out: Indices
) -> Outcome:
    residuals = calibrate(scores, reference_scores)
    first, second = residuals[members], residuals[held_out]
    return outcome(first, second, normal_scores(first, second))
