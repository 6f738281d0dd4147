"""MAZE (Kariyappa et al., 2021): a generator seeks images on which the copy is wrong."""

import torch
from torch import Tensor
from torch.nn import functional

from attacker_client.data_free.generator import ImageGenerator, adam, descend
from encoderguard.encoders.torch_encoder import place
from encoderguard.training.objectives import Copy

_RATE = 0.01
_STEP = 1
_SHARE_MEMORY = 0.9


class Maze:
    """The service gives no gradient, so each image is sent twice, a small step apart."""

    def __init__(self, size: int, device: torch.device) -> None:
        self._painter, self._size = place(ImageGenerator(size), device), size
        self._optimiser = adam(self._painter, _RATE)
        self._shares: Tensor | None = None

    def propose(self, pairs: int, generator: torch.Generator) -> Tensor:
        self._canvases: Tensor = self._painter(pairs, generator)
        # Coarse directions are fewer, so one of them says more, and they survive rounding.
        side = max(2, self._size // 3)
        coarse = torch.randn(pairs, 3, side, side, generator=generator).to(self._canvases.device)
        self._directions = functional.interpolate(coarse, self._size, mode="bilinear")
        moved = self._canvases + _STEP * self._directions
        return torch.cat([self._canvases, moved]).detach().sigmoid()

    def learn(self, images: Tensor, answers: Tensor, copy: Copy) -> None:
        with torch.no_grad():
            logs = copy(images).log_softmax(dim=1)
        latest = answers.mean(dim=0)
        self._shares = latest.lerp(latest if self._shares is None else self._shares, _SHARE_MEMORY)
        disagreement = functional.kl_div(logs, answers, reduction="none").sum(dim=1)
        # Ours: without it, a small budget goes on a few classes.
        rarity = -answers @ self._shares.clamp(min=1e-6).log()
        here, there = (disagreement + rarity).chunk(2)
        slopes = ((there - here) / _STEP)[:, None, None, None] * self._directions
        descend(self._optimiser, -(self._canvases * slopes).sum() / len(slopes))
