"""Training targets from which a small copy learns more than from the answers themselves."""

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import eigsh
from sklearn.neighbors import kneighbors_graph

from encoderguard.arrays import Floats
from encoderguard.embeddings import half_whitened, principal_axes, unit_rows

_COMPONENTS = 64
_TIE_RATIO = 0.99
_NEIGHBOURS = 20
_MAX_DENSE_SIZE = 1000


def principal_targets(answers: Floats) -> Floats:
    """Return the leading principal components of the N×d answers, half whitened, as N×k.

    Each row has a mean square of one. A small copy would waste its capacity on the other
    components, and on the first few if they kept their size.
    """
    variances, axes = principal_axes(answers)
    # Whitened answers have no order among their directions, so ties stay together.
    kept = variances >= _TIE_RATIO * variances[:_COMPONENTS][-1]
    components = half_whitened(answers, variances[kept], axes[:, kept])
    targets: Floats = (unit_rows(components) * np.sqrt(kept.sum())).astype(np.float32)
    return targets


def neighbour_targets(answers: Floats) -> Floats:
    """Return the k smoothest functions on the graph of the answers' nearest neighbours, as N×k.

    Nothing else of the answers is used. So any defence that preserves a customer's search leaves
    this thief all that it needs.
    """
    count = len(answers)
    links = kneighbors_graph(unit_rows(answers), min(_NEIGHBOURS, 1 + count // 10))
    links = links + links.T
    scaling = sparse.diags(np.ravel(links.sum(axis=1)) ** -0.5)
    adjacency = scaling @ links @ scaling
    if count <= _MAX_DENSE_SIZE:
        eigenvalues, eigenvectors = np.linalg.eigh(adjacency.toarray())
    else:
        start = np.random.default_rng(0).normal(size=count)
        eigenvalues, eigenvectors = eigsh(adjacency, _COMPONENTS + 1, which="LA", v0=start)
    # The last eigenvector is left out, since it tells only how many links an image has.
    kept = slice(-1 - _COMPONENTS, -1)
    rows = unit_rows(eigenvectors[:, kept] * np.maximum(eigenvalues[kept], 0) ** 2)
    targets: Floats = (rows * np.sqrt(rows.shape[1])).astype(np.float32)
    return targets
