"""Shadows: the copies that a thief would have made of unmarked answers, on public backbones."""

import numpy as np

from encoderguard.arrays import Floats
from encoderguard.embeddings import principal_axes
from encoderguard.fingerprint.detection.evidence import centred

_PENALTIES = np.logspace(-4, 1, 11)  # Relative to the mean variance of the backbone's components.


def shadow_answers(backbone: Floats, unmarked: Floats) -> Floats:
    """Predict N×d unmarked answers from a backbone's N×f embeddings, by ridge regression.

    Each row is predicted from all the others, since a thief's head has not seen the probes.
    """
    variances, axes = principal_axes(backbone)
    components = centred(backbone) @ axes / np.sqrt(variances * len(backbone))
    targets = centred(unmarked)
    coefficients, squares = components.T @ targets, np.square(components)

    def errors(penalty: float) -> Floats:
        kept = variances / (variances + penalty * variances.sum() / max(1, len(variances)))
        leverages = squares @ kept + 1 / len(backbone)
        fitted = components @ (kept[:, None] * coefficients)
        return np.asarray((targets - fitted) / np.maximum(1 - leverages, 1e-6)[:, None])

    return np.asarray(
        unmarked - min(map(errors, _PENALTIES), key=lambda each: np.square(each).sum())
    )
