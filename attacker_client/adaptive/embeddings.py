"""Ways to undo a defence in an encoder's answers, before a copy is trained on them."""

import numpy as np
from numpy.typing import NDArray

from encoderguard.arrays import Floats
from encoderguard.embeddings import principal_axes
from encoderguard.errors import EncoderGuardError

_FIRST_ANSWERS = 100
_MAX_DEVIATIONS = 2


def resemble_first_answers(answers: Floats) -> NDArray[np.bool_]:
    """Return a mask of the N×d answers that lie about as near their mean as the first ones do.

    The mean is that of the first answers too, since noise that grows with an account's use has
    spared them.
    """
    distances = np.linalg.norm(answers - answers[:_FIRST_ANSWERS].mean(axis=0), axis=1)
    first = distances[:_FIRST_ANSWERS]
    is_similar: NDArray[np.bool_] = distances <= first.mean() + _MAX_DEVIATIONS * first.std()
    return is_similar


def filter_directions(answers: Floats, drop: int, keep: int | None) -> Floats:
    """Centre the N×d answers, and remove their `drop` largest principal directions.

    With `keep`, only that many of the next largest remain. The result is still N×d.
    """
    axes = principal_axes(answers)[1]
    if axes.shape[1] <= drop:
        raise EncoderGuardError(
            f"The answers vary in only {axes.shape[1]} directions. Lower --drop-directions."
        )
    kept = axes[:, drop:][:, :keep]
    rest: Floats = ((answers - answers.mean(axis=0)) @ kept @ kept.T).astype(np.float32)
    return rest


def whiten(answers: Floats) -> Floats:
    """Give the N×d answers a variance of one in every direction, in the service's coordinates."""
    variances, axes = principal_axes(answers)
    white: Floats = (answers - answers.mean(axis=0)) @ (axes / np.sqrt(variances)) @ axes.T
    return white.astype(np.float32)
