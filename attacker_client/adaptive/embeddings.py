"""Undoing a defence in the answers, before a copy is trained on them."""

import numpy as np
from numpy.typing import NDArray

from encoderguard.arrays import Floats
from encoderguard.embeddings import principal_axes
from encoderguard.errors import EncoderGuardError

_FIRST_ANSWERS = 100
_MOST_SPREADS = 2


def like_the_first(answers: Floats) -> NDArray[np.bool_]:
    """Noise that grows with an account's use has spared its first answers."""
    distances = np.linalg.norm(answers - answers[:_FIRST_ANSWERS].mean(axis=0), axis=1)
    first = distances[:_FIRST_ANSWERS]
    is_like: NDArray[np.bool_] = distances <= first.mean() + _MOST_SPREADS * first.std()
    return is_like


def within_directions(answers: Floats, drop: int, keep: int | None) -> Floats:
    """Centred, without the `drop` largest principal directions, and with only the next `keep`."""
    axes = principal_axes(answers)[1]
    if axes.shape[1] <= drop:
        raise EncoderGuardError(
            f"The answers vary in only {axes.shape[1]} directions. Lower --drop-directions."
        )
    kept = axes[:, drop:][:, :keep]
    rest: Floats = ((answers - answers.mean(axis=0)) @ kept @ kept.T).astype(np.float32)
    return rest


def whitened(answers: Floats) -> Floats:
    """With a variance of one in every direction, and still in the service's coordinates."""
    variances, axes = principal_axes(answers)
    white: Floats = (answers - answers.mean(axis=0)) @ (axes / np.sqrt(variances)) @ axes.T
    return white.astype(np.float32)
