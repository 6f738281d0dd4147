"""Diluting bought answers with the embeddings of a public encoder, the teacher."""

import numpy as np

from attacker_client.adaptive.regression import fit_ridge
from attacker_client.adaptive.tactics import Alignment
from encoderguard.arrays import Floats


def aligned(public: Floats, answers: Floats, align: Alignment) -> Floats:
    """Map a teacher's M×f embeddings into the space of N×d answers, and return them as M×d.

    The map is fitted on the first N of the M rows, which are of the answers' images.

    "rotation" is orthogonal Procrustes, scaled to the answers' total variance. It keeps the
    teacher's geometry. "regression" is ridge regression, which comes closer to the answers, and so
    takes over more of a mark.
    """
    count = len(answers)
    if align == "regression":
        predicted = fit_ridge(public[:count], answers).predict(public)
        return np.asarray(predicted, np.float32).reshape(len(public), -1)
    centred, mean = public - public[:count].mean(axis=0, dtype=float), answers.mean(axis=0)
    left, strengths, right = np.linalg.svd(centred[:count].T @ (answers - mean), False)
    # A direction that the answers lack, such as one that a tactic removed, stays empty.
    shared = strengths > 1e-6 * strengths[0]
    rotated = centred @ left[:, shared] @ right[shared]
    scale = np.sqrt(answers.var(axis=0).sum() / rotated[:count].var(axis=0).sum())
    return np.asarray(mean + scale * rotated, np.float32)


def mixed_with_teacher(
    answers: Floats, public: Floats, share: float, align: Alignment = "rotation"
) -> Floats:
    """Return M×d targets from N×d answers and a teacher's M×f embeddings, of which N come first.

    The first N targets are the answers, with the weight `share` given to the teacher's aligned
    embeddings. Any other targets are the teacher's alone.
    """
    targets, count = aligned(public, answers, align), len(answers)
    targets[:count] = share * targets[:count] + (1 - share) * answers
    return targets
