"""The baselines for a classifier: random noise, Reverse Sigmoid, and the top label alone."""

import numpy as np
from scipy.special import expit, logit

from encoderguard.arrays import Floats
from encoderguard.errors import EncoderGuardError
from service.stages.defences.context import DefenceContext, identity_of, number_in
from service.stages.defences.keyed_noise import keyed_noise
from service.stages.stage import Batch

DEFAULT_GAMMA = 0.7
_LEAST = 1e-9


def _one_hot(places: np.ndarray, like: Floats) -> Floats:
    """With NaN where `like` has any, so that an encoder's failure is still seen."""
    rows: Floats = (np.arange(like.shape[1]) == places[:, None]) + 0 * like
    return rows


class RandomNoise:
    """A share of the probability goes to one of the other classes (Mazeika et al., 2022)."""

    name = "random-noise"

    def __init__(self, value: str, context: DefenceContext) -> None:
        use = "random-noise:SHARE takes a share of the probability"
        self._share, self._secret = number_in(value, float, 0, 1, use), context.secret()
        self.identity = identity_of(self.name, self._share, self._secret)

    def __call__(self, batch: Batch) -> Floats:
        rows, names = batch.embeddings, map("{}:{}".format, batch.slots, batch.hashes)
        draws = keyed_noise(f"{self._secret}:classify", names, rows.shape[1])
        np.put_along_axis(draws, rows.argmax(axis=1)[:, None], -np.inf, axis=1)
        return (1 - self._share) * rows + self._share * _one_hot(draws.argmax(axis=1), rows)


class ReverseSigmoid:
    """p − β(sigmoid(γ · logit p) − ½), clipped and renormalised (Lee et al., 2019)."""

    name = "reverse-sigmoid"

    def __init__(self, value: str, context: DefenceContext) -> None:
        beta, has_gamma, gamma = value.partition(",")
        use = "reverse-sigmoid:BETA[,GAMMA] takes"
        self._beta = number_in(beta, float, 0, 10, f"{use} a BETA")
        self._gamma = (
            number_in(gamma, float, 1e-3, 10, f"{use} a GAMMA") if has_gamma else DEFAULT_GAMMA
        )
        self.identity = identity_of(self.name, self._beta, self._gamma)

    def __call__(self, batch: Batch) -> Floats:
        rows = batch.embeddings.astype(float)
        bent = expit(self._gamma * logit(rows.clip(_LEAST, 1 - _LEAST))) - 0.5
        changed = (rows - self._beta * bent).clip(_LEAST, 1)
        answers: Floats = (changed / changed.sum(axis=1, keepdims=True)).astype(np.float32)
        return answers


class TopLabel:
    name = "top-label"

    def __init__(self, value: str, context: DefenceContext) -> None:
        if value:
            raise EncoderGuardError(f"The defence top-label takes no value, and has {value!r}.")
        self.identity = identity_of(self.name)

    def __call__(self, batch: Batch) -> Floats:
        return _one_hot(batch.embeddings.argmax(axis=1), batch.embeddings)
