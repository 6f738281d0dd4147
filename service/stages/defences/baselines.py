"""The baselines: Gaussian noise, rounding and top-k."""

import math

import numpy as np

from encoderguard.arrays import Floats
from service.stages.defences.context import DefenceContext, identity_of, number_in
from service.stages.defences.keyed_noise import keyed_noise
from service.stages.stage import Batch


class Noise:
    """About as long as a stated share of the clean embedding."""

    name = "noise"

    def __init__(self, value: str, context: DefenceContext) -> None:
        use = "noise:SHARE takes a share of the embedding's length"
        self._share, self._secret = number_in(value, float, 1e-6, 1000, use), context.secret()
        self.identity = identity_of(self.name, self._share, self._secret)

    def __call__(self, batch: Batch) -> Floats:
        dimension = batch.embeddings.shape[1]
        names = map("{}:{}".format, batch.slots, batch.hashes)
        lengths = np.linalg.norm(batch.clean, axis=1, keepdims=True)
        sigmas = lengths * np.float32(self._share / math.sqrt(dimension))
        noisy: Floats = batch.embeddings + sigmas * keyed_noise(self._secret, names, dimension)
        return noisy


class Rounding:
    name = "round"

    def __init__(self, value: str, context: DefenceContext) -> None:
        self._decimals = number_in(value, int, -6, 9, "round:DECIMALS takes a whole number")
        self.identity = identity_of(self.name, self._decimals)

    def __call__(self, batch: Batch) -> Floats:
        # Adding zero turns −0 into 0, whose sign would give a bit away.
        return batch.embeddings.round(self._decimals) + 0


class TopK:
    """The values of the largest size stay, and the rest are zero."""

    name = "top-k"

    def __init__(self, value: str, context: DefenceContext) -> None:
        self._kept = number_in(value, int, 1, context.dimension, "top-k:K takes a whole number")
        self.identity = identity_of(self.name, self._kept)

    def __call__(self, batch: Batch) -> Floats:
        answers = batch.embeddings.copy()
        dropped = np.abs(answers).argsort(axis=1, kind="stable")[:, : -self._kept]
        np.put_along_axis(answers, dropped, 0, axis=1)
        return answers
