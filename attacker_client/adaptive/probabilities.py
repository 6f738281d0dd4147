"""Ways to undo a defence in a classifier's answers, before a copy is trained on them."""

import numpy as np
from scipy.optimize import linear_sum_assignment

from encoderguard.arrays import Floats

_MIN_RESIDUAL = 1e-6  # A shorter residual is only float32's rounding.


def top_labels(answers: Floats) -> Floats:
    """Return a one-hot row for the top class of each of the N×K answers."""
    rows: Floats = np.eye(answers.shape[1], dtype=np.float32)[answers.argmax(axis=1)]
    return rows


def estimate_transition(answers: Floats) -> Floats:
    """Estimate the K×K matrix T from N×K answers of the form p · T.

    Such answers lie between T's rows, and a sure answer is one of those rows. So the rows are the
    corners of the answers' hull, which successive projection finds (Araújo et al., 2001). Each
    corner is then given the class that it favours. A class with no corner gets zeros.
    """
    class_count = answers.shape[1]
    residuals, corners = answers.astype(float), []
    for _ in range(class_count):
        lengths = np.linalg.norm(residuals, axis=1)
        if lengths.max() < _MIN_RESIDUAL:
            break
        corners.append(answers[farthest := lengths.argmax()])
        direction = residuals[farthest] / lengths[farthest]
        residuals -= np.outer(residuals @ direction, direction)
    found, classes = linear_sum_assignment(corners, maximize=True)
    matrix = np.zeros((class_count, class_count))
    matrix[classes] = np.array(corners)[found]
    return matrix


def invert_transition(answers: Floats) -> Floats:
    """Recover the N×K probabilities p from answers p · T, with an estimate of T."""
    clean = (answers @ np.linalg.pinv(estimate_transition(answers))).clip(1e-12)
    rows: Floats = (clean / clean.sum(axis=1, keepdims=True)).astype(np.float32)
    return rows
