"""The targets of the default attack."""

import numpy as np

from encoderguard.arrays import Floats
from encoderguard.embeddings import principal_axes, unit_rows

_COMPONENTS = 64
_TIE = 0.99


def condense(answers: Floats) -> Floats:
    """The leading principal components, half whitened, with a mean square of one in each row.

    A small copy wastes itself on the rest, and on the first few if they keep their size.
    """
    variances, axes = principal_axes(answers)
    # Whitened answers have no order among their directions, so ties stay together.
    kept = variances >= _TIE * variances[:_COMPONENTS][-1]
    components = (answers - answers.mean(axis=0)) @ (axes * variances**-0.25)[:, kept]
    targets: Floats = (unit_rows(components) * np.sqrt(kept.sum())).astype(np.float32)
    return targets
