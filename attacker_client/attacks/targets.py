"""Targets that a small copy learns more from than from the answers themselves."""

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import eigsh
from sklearn.neighbors import kneighbors_graph

from encoderguard.arrays import Floats
from encoderguard.embeddings import half_whitened, principal_axes, unit_rows

_COMPONENTS = 64
_TIE = 0.99
_NEIGHBOURS = 20
_MOST_FOR_DENSE = 1000


def condense(answers: Floats) -> Floats:
    """The leading principal components, half whitened, with a mean square of one in each row.

    A small copy wastes itself on the rest, and on the first few if they keep their size.
    """
    variances, axes = principal_axes(answers)
    # Whitened answers have no order among their directions, so ties stay together.
    kept = variances >= _TIE * variances[:_COMPONENTS][-1]
    components = half_whitened(answers, variances[kept], axes[:, kept])
    targets: Floats = (unit_rows(components) * np.sqrt(kept.sum())).astype(np.float32)
    return targets


def from_neighbours(answers: Floats) -> Floats:
    """The smoothest functions on the graph of nearest neighbours, and nothing else of the answers.

    So whatever defence keeps a customer's search leaves this thief all that it uses.
    """
    count = len(answers)
    links = kneighbors_graph(unit_rows(answers), min(_NEIGHBOURS, 1 + count // 10))
    links = links + links.T
    scaling = sparse.diags(np.ravel(links.sum(axis=1)) ** -0.5)
    walk = scaling @ links @ scaling
    if count <= _MOST_FOR_DENSE:
        strengths, modes = np.linalg.eigh(walk.toarray())
    else:
        start = np.random.default_rng(0).normal(size=count)
        strengths, modes = eigsh(walk, _COMPONENTS + 1, which="LA", v0=start)
    kept = slice(-1 - _COMPONENTS, -1)  # The last tells only how many links an image has.
    rows = unit_rows(modes[:, kept] * np.maximum(strengths[kept], 0) ** 2)
    targets: Floats = (rows * np.sqrt(rows.shape[1])).astype(np.float32)
    return targets
