"""The baseline defences for embeddings: Gaussian noise, rounding and top-k."""

import math

import numpy as np

from encoderguard.arrays import Floats
from service.stages.defences.context import DefenceContext, hash_identity, parse_number
from service.stages.defences.keyed_noise import keyed_noise
from service.stages.stage import Batch


class Noise:
    """`noise:SHARE` adds Gaussian noise whose length is about SHARE of the clean embedding's."""

    name = "noise"

    def __init__(self, value: str, context: DefenceContext) -> None:
        usage = "noise:SHARE takes a share of the embedding's length"
        self._share, self._secret = parse_number(value, float, 1e-6, 1000, usage), context.secret()
        self.identity = hash_identity(self.name, self._share, self._secret)

    def __call__(self, batch: Batch) -> Floats:
        """Return the embeddings plus noise that the account and the image decide, N×d."""
        dimension = batch.embeddings.shape[1]
        row_keys = map("{}:{}".format, batch.slots, batch.hashes)
        lengths = np.linalg.norm(batch.clean, axis=1, keepdims=True)
        sigmas = lengths * np.float32(self._share / math.sqrt(dimension))
        noisy: Floats = batch.embeddings + sigmas * keyed_noise(self._secret, row_keys, dimension)
        return noisy


class Rounding:
    """`round:DECIMALS` rounds every value to that many decimal places."""

    name = "round"

    def __init__(self, value: str, context: DefenceContext) -> None:
        self._decimals = parse_number(value, int, -6, 9, "round:DECIMALS takes a whole number")
        self.identity = hash_identity(self.name, self._decimals)

    def __call__(self, batch: Batch) -> Floats:
        """Return the rounded embeddings, N×d."""
        # Adding zero turns −0 into 0. The sign of a zero would give a bit of the value away.
        return batch.embeddings.round(self._decimals) + 0


class TopK:
    """`top-k:K` keeps each embedding's K values of largest magnitude, and zeroes the rest."""

    name = "top-k"

    def __init__(self, value: str, context: DefenceContext) -> None:
        self._kept = parse_number(value, int, 1, context.dimension, "top-k:K takes a whole number")
        self.identity = hash_identity(self.name, self._kept)

    def __call__(self, batch: Batch) -> Floats:
        """Return the sparse embeddings, N×d."""
        answers = batch.embeddings.copy()
        dropped = np.abs(answers).argsort(axis=1, kind="stable")[:, : -self._kept]
        np.put_along_axis(answers, dropped, 0, axis=1)
        return answers
