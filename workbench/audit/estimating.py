"""How long an audit's steps will take, from a moment of each kind of work."""

import time
from collections.abc import Callable
from functools import cached_property

import numpy as np

from attacker_client.attacks import copies
from encoderguard.encoders.architectures import build_network
from encoderguard.encoders.encoder import Encoder
from encoderguard.encoders.torch_encoder import place
from encoderguard.images.image_set import ImageSet
from encoderguard.images.tensors import to_tensor

_TRAINED, _EMBEDDED = 64, 8
# What a step does beside that, in seconds for each image that it handles.
_FOR_A_PROBE, _FOR_A_REQUEST = 6e-4, 4e-4
# Against the training step of a bare network.
_THIEF, _SIMCLR, _EMMA, _INVENTOR = 1.2, 3, 8, 2


def _fastest(work: Callable[[], object]) -> float:
    def once() -> float:
        started = time.perf_counter()
        work()
        return time.perf_counter() - started

    return min(once() for _ in range(3))


class Estimator:
    def __init__(self, encoder: Encoder, architecture: str, queries: ImageSet, probed: int) -> None:
        self._encoder, self._architecture, self._queries = encoder, architecture, queries
        self._probed = probed

    def _training(self, architecture: str) -> float:
        device = self._encoder.device
        spec = copies.InitialCopy.of(architecture, self._queries, None, device).spec
        network, side = place(build_network(spec), device).train(), spec.preprocessing.input_size
        count = max(2, min(_TRAINED, _TRAINED * 64**2 // side**2))
        images = to_tensor(np.zeros((count, side, side, 3), np.uint8), device)

        def step() -> float:
            (loss := network(images).sum()).backward()
            return float(loss.item())

        return _fastest(step) / count

    @cached_property
    def _copying(self) -> float:
        return self._training(self._architecture)

    def embedding(self, images: int) -> float:
        side = self._encoder.spec.preprocessing.input_size
        pixels = np.zeros((_EMBEDDED, side, side, 3), np.uint8)
        return images * _fastest(lambda: self._encoder.embed_prepared(pixels)) / _EMBEDDED

    def probes(self, count: int) -> float:
        return count * self._probed * _FOR_A_PROBE

    def requests(self, images: int) -> float:
        return images * _FOR_A_REQUEST

    def customers(self, budget: int) -> float:
        return self.probes(1) + self.requests(self._probed + budget)

    def emma(self, images_seen: float) -> float:
        return images_seen * _EMMA * self._training("tiny")

    def adapter(self, images_seen: float) -> float:
        return self.emma(images_seen) + self.probes(3)

    def copying(self, budget: int, epochs: int) -> float:
        return budget * epochs * _THIEF * self._copying + self.requests(budget)

    def inventing(self, budget: int, epochs: int) -> float:
        generating = budget * _INVENTOR * self._copying
        return self.copying(budget, epochs) + generating + self.embedding(budget)

    def theft(self, budget: int, epochs: int) -> float:
        return self.copying(budget, epochs) + self.probes(1)

    def floor(self, budget: int, epochs: int) -> float:
        return budget * epochs * _SIMCLR * self._copying + self.probes(1)
