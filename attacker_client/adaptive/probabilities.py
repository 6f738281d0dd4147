"""Undoing a defence in a classifier's answers, before a copy is trained on them."""

import numpy as np
from scipy.optimize import linear_sum_assignment

from encoderguard.arrays import Floats

_LEAST_SPREAD = 1e-6  # Below it, what is left of an answer is float32's rounding.


def top_labels(answers: Floats) -> Floats:
    rows: Floats = np.eye(answers.shape[1], dtype=np.float32)[answers.argmax(axis=1)]
    return rows


def estimate_transition(answers: Floats) -> Floats:
    """Answers p · T lie between T's rows, and a sure answer is one of those rows.

    So the rows are the corners of the answers' hull, which successive projection finds (Araújo et
    al., 2001). Each is then given the class that it favours. A class with no corner gets zeros.
    """
    count = answers.shape[1]
    left, corners = answers.astype(float), []
    for _ in range(count):
        lengths = np.linalg.norm(left, axis=1)
        if lengths.max() < _LEAST_SPREAD:
            break
        corners.append(answers[farthest := lengths.argmax()])
        direction = left[farthest] / lengths[farthest]
        left -= np.outer(left @ direction, direction)
    found, classes = linear_sum_assignment(corners, maximize=True)
    matrix = np.zeros((count, count))
    matrix[classes] = np.array(corners)[found]
    return matrix


def inverted(answers: Floats) -> Floats:
    clean = (answers @ np.linalg.pinv(estimate_transition(answers))).clip(1e-12)
    rows: Floats = (clean / clean.sum(axis=1, keepdims=True)).astype(np.float32)
    return rows
