"""CSE: clustering, selection and elimination (Shetty et al., 2024)."""

import numpy as np
from scipy.stats import rankdata
from sklearn.cluster import KMeans

from encoderguard.arrays import Floats, Indices
from encoderguard.embeddings import unit_rows
from encoderguard.errors import EncoderGuardError

_CLUSTERS = 20
_CLUSTER_SIZES = (20, 1000)  # Bounds on the mean size, which override the number of clusters.
_SELECTED_SHARE = 0.25


def without_suspicious_directions(
    answers: Floats, public: Floats, directions: int, seed: int
) -> Floats:
    """Project the leading singular vectors of the suspicious answers out of all N×d answers.

    `public` is a public encoder's N×f embeddings of the same images. The rows that are returned
    have a length of one.
    """
    answers = unit_rows(answers)
    suspicious = answers[suspicious_rows(answers, public, seed)]
    if directions >= min(suspicious.shape):
        raise EncoderGuardError(
            f"CSE selected {len(suspicious)} answers of {answers.shape[1]} dimensions, too few for "
            f"--cse {directions}. Lower it, or buy more images."
        )
    axes = np.linalg.svd(suspicious, full_matrices=False)[2][:directions]
    return unit_rows(answers - answers @ axes.T @ axes).astype(np.float32)


def suspicious_rows(answers: Floats, public: Floats, seed: int) -> Indices:
    """Return the rows of the pairs that are much more alike in the answers than in `public`.

    The N×d answers are clustered by k-means. In each cluster, the pairs are ranked by cosine in
    both spaces, and taken by the difference of their ranks until they cover a quarter of it.
    """
    answers, public, count = unit_rows(answers), unit_rows(public), len(answers)
    smallest, largest = _CLUSTER_SIZES
    clusters = max(1, count // largest, min(_CLUSTERS, count // smallest))
    labels = KMeans(clusters, random_state=seed % 2**32).fit_predict(answers)
    selected = np.zeros(count, bool)
    for rows in (np.flatnonzero(labels == label) for label in range(clusters)):
        pairs = np.triu_indices(len(rows), 1)
        answer_ranks, public_ranks = (
            rankdata((each[rows] @ each[rows].T)[pairs]) for each in (answers, public)
        )
        disagreement = np.full((len(rows), len(rows)), -np.inf)
        disagreement[pairs] = disagreement[pairs[::-1]] = answer_ranks - public_ranks
        order = np.argsort(-disagreement.max(axis=1, initial=-np.inf), kind="stable")
        selected[rows[order[: round(_SELECTED_SHARE * len(rows))]]] = True
    return np.flatnonzero(selected)
