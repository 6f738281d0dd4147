"""DFMS (Sanyal et al., 2022): a GAN of synthetic shapes, pushed to cover the copy's classes."""

import torch
from torch import Tensor, nn
from torch.nn.functional import softplus

from attacker_client.data_free.generator import ImageGenerator, adam, descend
from attacker_client.data_free.shapes import draw_shapes
from encoderguard.encoders.torch_encoder import place
from encoderguard.training.objectives import Copy

_RATE = 1e-3
_DIVERSITY = 5
_FIRST_STEPS = 100


def diversity(logits: Tensor) -> Tensor:
    """The entropy of a batch's mean answer."""
    entropy: Tensor = torch.special.entr(logits.softmax(dim=1).mean(dim=0).clamp(min=1e-9)).sum()
    return entropy


class Dfms:
    """Half of its queries are the shapes themselves, and half are the generator's."""

    def __init__(self, size: int, device: torch.device) -> None:
        self._size, self._device, self._steps = size, device, 0
        critic = nn.Sequential(
            nn.Conv2d(3, 16, 3, 2, 1),
            nn.LeakyReLU(0.2),
            nn.Conv2d(16, 32, 3, 2, 1),
            nn.LeakyReLU(0.2),
            nn.Flatten(),
            nn.Linear(32 * (-(-size // 4)) ** 2, 1),
        )
        self._painter, self._critic = place(ImageGenerator(size), device), place(critic, device)
        self._painting, self._judging = adam(self._painter, _RATE), adam(self._critic, _RATE)

    def _draw(self, pairs: int, generator: torch.Generator) -> None:
        self._painted = self._painter(pairs, generator).sigmoid()
        self._shapes = draw_shapes(pairs, self._size, generator).to(self._device)

    def _contest(self, reward: Tensor | float) -> None:
        real, fake = (self._critic(2 * x - 1) for x in (self._shapes, self._painted.detach()))
        descend(self._judging, softplus(-real).mean() + softplus(fake).mean())
        descend(self._painting, softplus(-self._critic(2 * self._painted - 1)).mean() - reward)
        self._steps += 1

    def propose(self, pairs: int, generator: torch.Generator) -> Tensor:
        while self._steps < _FIRST_STEPS:  # The shapes are free.
            self._draw(pairs, generator)
            self._contest(0)
        self._draw(pairs, generator)
        return torch.cat([self._shapes, self._painted.detach()])

    def learn(self, images: Tensor, answers: Tensor, copy: Copy) -> None:
        self._contest(_DIVERSITY * diversity(copy(self._painted)))
