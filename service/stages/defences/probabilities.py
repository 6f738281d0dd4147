"""The baseline defences for a classifier: random noise, Reverse Sigmoid, and the top label."""

import numpy as np
from scipy.special import expit, logit

from encoderguard.arrays import Floats
from encoderguard.errors import EncoderGuardError
from service.stages.defences.context import DefenceContext, hash_identity, parse_number
from service.stages.defences.keyed_noise import keyed_noise
from service.stages.stage import Batch

DEFAULT_GAMMA = 0.7
_MIN_PROBABILITY = 1e-9


def _one_hot(classes: np.ndarray, like: Floats) -> Floats:
    """Return N×K one-hot rows, with NaN wherever `like` has it, so that a failure is still seen."""
    rows: Floats = (np.arange(like.shape[1]) == classes[:, None]) + 0 * like
    return rows


class RandomNoise:
    """`random-noise:SHARE` moves some probability to another class (Mazeika et al., 2022)."""

    name = "random-noise"

    def __init__(self, value: str, context: DefenceContext) -> None:
        usage = "random-noise:SHARE takes a share of the probability"
        self._share, self._secret = parse_number(value, float, 0, 1, usage), context.secret()
        self.identity = hash_identity(self.name, self._share, self._secret)

    def __call__(self, batch: Batch) -> Floats:
        """Return the N×K probabilities. The account and the image decide which class gains."""
        rows, row_keys = batch.embeddings, map("{}:{}".format, batch.slots, batch.hashes)
        draws = keyed_noise(f"{self._secret}:classify", row_keys, rows.shape[1])
        np.put_along_axis(draws, rows.argmax(axis=1)[:, None], -np.inf, axis=1)
        return (1 - self._share) * rows + self._share * _one_hot(draws.argmax(axis=1), rows)


class ReverseSigmoid:
    """`reverse-sigmoid:BETA[,GAMMA]` is the Reverse Sigmoid defence (Lee et al., 2019)."""

    name = "reverse-sigmoid"

    def __init__(self, value: str, context: DefenceContext) -> None:
        beta, has_gamma, gamma = value.partition(",")
        usage = "reverse-sigmoid:BETA[,GAMMA] takes"
        self._beta = parse_number(beta, float, 0, 10, f"{usage} a BETA")
        self._gamma = (
            parse_number(gamma, float, 1e-3, 10, f"{usage} a GAMMA") if has_gamma else DEFAULT_GAMMA
        )
        self.identity = hash_identity(self.name, self._beta, self._gamma)

    def __call__(self, batch: Batch) -> Floats:
        """Return p − β(sigmoid(γ · logit p) − ½), clipped and renormalised, N×K."""
        rows = batch.embeddings.astype(float)
        logits = logit(rows.clip(_MIN_PROBABILITY, 1 - _MIN_PROBABILITY))
        perturbation = expit(self._gamma * logits) - 0.5
        changed = (rows - self._beta * perturbation).clip(_MIN_PROBABILITY, 1)
        answers: Floats = (changed / changed.sum(axis=1, keepdims=True)).astype(np.float32)
        return answers


class TopLabel:
    """`top-label` gives the likeliest class a probability of one, and the others zero."""

    name = "top-label"

    def __init__(self, value: str, context: DefenceContext) -> None:
        if value:
            raise EncoderGuardError(f"The defence top-label takes no value, and has {value!r}.")
        self.identity = hash_identity(self.name)

    def __call__(self, batch: Batch) -> Floats:
        """Return the one-hot probabilities, N×K."""
        return _one_hot(batch.embeddings.argmax(axis=1), batch.embeddings)
