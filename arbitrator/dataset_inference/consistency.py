"""The calibrated consistency test: an encoder is steadier on its own training images.

Each image is scored, and the scores are calibrated against reference encoders. Only the final
comparison of the two sides is given the split, which is what makes the test valid.
"""

from collections.abc import Iterator

import numpy as np

from arbitrator.dataset_inference.calibration import (
    MIN_IMAGES_PER_PREDICTOR,
    residuals,
    standardised_mean,
    whitening_matrix,
)
from arbitrator.dataset_inference.outcomes import InferenceOutcome
from arbitrator.dataset_inference.significance import build_outcome, normal_scores
from encoderguard.arrays import Floats, Indices
from encoderguard.embeddings import unit_rows

_SUBSPACE_DIMENSIONS = (16, 32, 64)
LENGTH_SCORES = len(_SUBSPACE_DIMENSIONS)
"""How many of the consistency scores, at their end, are the plain image's whitened length."""
_IMAGES_PER_BLOCK = 256
_TINY = 1e-12


def steadiness(centred: Floats) -> Floats:
    """Return N×3 scores of how alike each image's N×(1 + views)×d centred embeddings are.

    The first view is the plain image. The scores are the mean cosine between augmented views, their
    mean cosine to the plain image, and the log squared length of the mean embedding.
    """
    units = unit_rows(centred)
    plain, views, count = units[:, 0], units[:, 1:], centred.shape[1] - 1
    total = views.sum(axis=1, dtype=np.float64)
    pairs = (total**2).sum(axis=1) - np.square(views).sum(axis=(1, 2), dtype=np.float64)
    length = np.square(centred.mean(axis=1, dtype=np.float64)).sum(axis=1)
    return np.column_stack(
        [pairs / (count * (count - 1)), (plain * total).sum(axis=1) / count, np.log(length + _TINY)]
    )


def consistency_scores(embeddings: Floats) -> Floats:
    """Return N×15 scores of N×(1 + views)×d embeddings. Training on an image tends to raise each.

    `steadiness` is taken of the embeddings as they are, and in the whitened directions that tell
    images apart best and views least. Those stand in for the projection that the training's loss
    saw, and no linear map changes them. The last three scores are the plain image's whitened
    length.
    """
    centre = embeddings.mean(axis=(0, 1), dtype=np.float64)
    plain_centre = embeddings[:, 0].mean(axis=0, dtype=np.float64) - centre
    starts = range(0, len(embeddings), _IMAGES_PER_BLOCK)
    spread = max(float(np.abs(embeddings[:_IMAGES_PER_BLOCK] - centre).max()), _TINY)

    def blocks() -> Iterator[Floats]:
        for start in starts:
            block = embeddings[start : start + _IMAGES_PER_BLOCK]
            yield ((block - centre) / spread).astype(np.float32)

    total, between, plain = np.zeros((3, len(centre), len(centre)))
    for block in blocks():
        parts = (
            block.reshape(-1, len(centre)),
            block.mean(axis=1),
            block[:, 0] - plain_centre / spread,
        )
        for covariance, rows in zip((total, between, plain), parts, strict=True):
            # Whitening would magnify single precision's rounding, which differs between CPUs.
            exact = rows.astype(np.float64)
            covariance += exact.T @ exact
    whitening = whitening_matrix(total)
    steady = whitening @ np.linalg.eigh(whitening.T @ between @ whitening)[1][:, ::-1]
    steady = (steady[:, : max(_SUBSPACE_DIMENSIONS)] * len(embeddings) ** 0.5).astype(np.float32)
    principal = whitening_matrix(plain)[:, : max(_SUBSPACE_DIMENSIONS)] * len(embeddings) ** 0.5

    scores = []
    for block in blocks():
        projected = block @ steady
        squares = np.square((block[:, 0] - plain_centre / spread) @ principal)
        spaces = [block, *(projected[..., :width] for width in _SUBSPACE_DIMENSIONS)]
        lengths = [np.log(squares[:, :width].sum(axis=1) + _TINY) for width in _SUBSPACE_DIMENSIONS]
        scores.append(np.column_stack([*map(steadiness, spaces), *lengths]))
    return np.concatenate(scores)


def calibrate(scores: Floats, reference_scores: Floats) -> Floats:
    """Return for each image the part of the suspect's scores that the references do not explain.

    The suspect's N×s scores are regressed on the k references' N×k×s, and the standardised
    residuals are averaged. In a small pool so many predictors would explain everything, so there
    each score is regressed only on the references' scores of the same kind.
    """
    predictors = reference_scores.reshape(len(scores), -1)
    if len(scores) >= MIN_IMAGES_PER_PREDICTOR * predictors.shape[1]:
        return standardised_mean(residuals(scores, predictors))
    kinds = range(scores.shape[1])
    return standardised_mean(
        np.column_stack([residuals(scores[:, s], reference_scores[..., s]) for s in kinds])
    )


def consistency_test(calibrated: Floats, members: Indices, held_out: Indices) -> InferenceOutcome:
    """Test by ranks whether the members' calibrated scores exceed the held-out images'."""
    first, second = calibrated[members], calibrated[held_out]
    return build_outcome(first, second, normal_scores(first, second))
