"""The calibrated density test: an encoder spreads its training images unlike other images.

It differs from the paper's test in three ways. The estimator is small enough for the pool. It is
fitted on the whole pool, and so never sees the split. And either sign is evidence.
"""

import numpy as np

from arbitrator.dataset_inference.calibration import (
    MIN_IMAGES_PER_PREDICTOR,
    residuals,
    standardised_mean,
    whitened_components,
)
from arbitrator.dataset_inference.consistency import LENGTH_SCORES
from arbitrator.dataset_inference.outcomes import InferenceOutcome
from arbitrator.dataset_inference.references import References
from arbitrator.dataset_inference.significance import build_outcome, normal_scores, two_sided, welch
from encoderguard.arrays import Floats, Indices
from encoderguard.embeddings import unit_rows

_MAX_DIMENSION, _IMAGES_PER_DIMENSION = 64, 16
_CONTENT_DIMENSION = 32
_MAX_REFERENCE_DIMENSION = 1024  # The time of PCA grows with the cube of the dimension.
_TINY = 1e-12


def gaussian_dimensions(images: int) -> list[int]:
    """Return the numbers of principal components in which a pool of that size gets a Gaussian."""
    largest = min(_MAX_DIMENSION, images // _IMAGES_PER_DIMENSION)
    return sorted({max(1, largest // divisor) for divisor in (4, 2, 1)})


def density_scores(embeddings: Floats) -> Floats:
    """Return N×s scores of N×(1 + views)×d embeddings, each of which rises with a density.

    One Gaussian is fitted to the plain images' embeddings and one to the views' means, in each of
    `gaussian_dimensions`. A score is minus the log of the squared Mahalanobis distance, which
    orders the images as the likelihood does and is far less skewed.
    """
    dimensions, scores = gaussian_dimensions(len(embeddings)), []
    for rows in (embeddings[:, 0], embeddings.mean(axis=1, dtype=np.float64)):
        squares = np.square(whitened_components(rows, dimensions[-1]))
        scores += [-np.log(squares[:, :each].sum(axis=1) + _TINY) for each in dimensions]
    return np.column_stack(scores)


def calibrate_density(scores: Floats, references: References) -> Floats:
    """Return for each image the part of its N×s density scores that the references do not explain.

    The predictors are the references' own Mahalanobis distances, their other scores, and what one
    of them sees in the image. A small pool takes only as many as its size allows, in order.
    """
    images, by_reference = len(scores), references.scores
    kinds = (by_reference[..., -LENGTH_SCORES:], by_reference[..., :-LENGTH_SCORES])
    embeddings = references.embeddings[:, :_MAX_REFERENCE_DIMENSION]
    content = unit_rows(whitened_components(embeddings, _CONTENT_DIMENSION))
    # The last references are the trained ones, which explain the most.
    predictors = np.column_stack([*(each[:, ::-1].reshape(images, -1) for each in kinds), content])
    return standardised_mean(residuals(scores, predictors[:, : images // MIN_IMAGES_PER_PREDICTOR]))


def calibrated_density_test(
    calibrated: Floats, members: Indices, held_out: Indices
) -> InferenceOutcome:
    """Test by ranks whether the members' calibrated densities differ from the held-out images'.

    The statistic is negative if the members are the less likely.
    """
    first, second = calibrated[members], calibrated[held_out]
    outcome = build_outcome(first, second, two_sided(normal_scores, first, second))
    return outcome.model_copy(update={"welch": two_sided(welch, first, second)})
