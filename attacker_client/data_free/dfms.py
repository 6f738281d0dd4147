"""DFMS (Sanyal et al., 2022): a GAN of synthetic shapes, pushed to cover the copy's classes."""

import math

import torch
from torch import Tensor, nn
from torch.nn.functional import interpolate, softplus
from typing_extensions import override

from attacker_client.data_free.generator import ImageGenerator, gradient_step, new_optimiser
from attacker_client.data_free.loop import Inventor
from encoderguard.encoders.torch_encoder import move_to_device
from encoderguard.training.objectives import Copy

_LEARNING_RATE = 1e-3
_DIVERSITY_WEIGHT = 5
_PRETRAINING_STEPS = 100
_MAX_SHAPES = 6


def diversity(logits: Tensor) -> Tensor:
    """Return the entropy of the mean answer of a batch, from its N×K logits."""
    entropy: Tensor = torch.special.entr(logits.softmax(dim=1).mean(dim=0).clamp(min=1e-9)).sum()
    return entropy


class Dfms(Inventor):
    """The inventor of DFMS. Half of its images are random shapes, and half are its generator's."""

    def __init__(self, size: int, device: torch.device) -> None:
        self._size, self._device, self._steps = size, device, 0
        discriminator = nn.Sequential(
            nn.Conv2d(3, 16, 3, 2, 1),
            nn.LeakyReLU(0.2),
            nn.Conv2d(16, 32, 3, 2, 1),
            nn.LeakyReLU(0.2),
            nn.Flatten(),
            nn.Linear(32 * math.ceil(size / 4) ** 2, 1),
        )
        self._image_generator = move_to_device(ImageGenerator(size), device)
        self._discriminator = move_to_device(discriminator, device)
        self._generator_optimiser = new_optimiser(self._image_generator, _LEARNING_RATE)
        self._discriminator_optimiser = new_optimiser(self._discriminator, _LEARNING_RATE)

    def _draw_batch(self, pairs: int, generator: torch.Generator) -> None:
        self._generated = self._image_generator(pairs, generator).sigmoid()
        self._shapes = _draw_shapes(pairs, self._size, generator).to(self._device)

    def _realism(self, images: Tensor) -> Tensor:
        logits: Tensor = self._discriminator(2 * images - 1)
        return logits

    def _train_gan(self, reward: Tensor | float) -> None:
        """Take a step for the discriminator, and one for the generator, which seeks `reward`."""
        real, fake = self._realism(self._shapes), self._realism(self._generated.detach())
        gradient_step(self._discriminator_optimiser, softplus(-real).mean() + softplus(fake).mean())
        generator_loss = softplus(-self._realism(self._generated)).mean() - reward
        gradient_step(self._generator_optimiser, generator_loss)
        self._steps += 1

    @override
    def propose(self, pairs: int, generator: torch.Generator) -> Tensor:
        while self._steps < _PRETRAINING_STEPS:  # Training on shapes costs no queries.
            self._draw_batch(pairs, generator)
            self._train_gan(0)
        self._draw_batch(pairs, generator)
        return torch.cat([self._shapes, self._generated.detach()])

    @override
    def learn(self, images: Tensor, answers: Tensor, copy: Copy) -> None:
        self._train_gan(_DIVERSITY_WEIGHT * diversity(copy(self._generated)))


def _draw_shapes(count: int, size: int, generator: torch.Generator) -> Tensor:
    """Draw a few random shapes on each of `count` plain grounds, as N×3×H×W in [0, 1].

    Each shape is an ellipse or a rectangle, turned, shaded and textured.
    """

    def uniform(low: float, high: float, depth: int = 1) -> Tensor:
        return low + (high - low) * torch.rand(count, depth, 1, 1, generator=generator)

    def colour() -> Tensor:
        return uniform(-0.3, 1.3) + uniform(0, 0.5) * uniform(-1, 1, 3)

    def texture() -> Tensor:
        side = int(torch.randint(1, size + 1, (), generator=generator))
        coarse = torch.randn(count, 1, side, side, generator=generator)
        return uniform(0, 0.45).square() * interpolate(coarse, size, mode="bilinear")

    coordinates = torch.linspace(-1, 1, size)
    images, shape_counts = colour() + texture(), uniform(0, _MAX_SHAPES)
    for number in range(_MAX_SHAPES):
        x, y = coordinates - uniform(-0.6, 0.6), coordinates[:, None] - uniform(-0.6, 0.6)
        angle = uniform(-1, 1) ** 3 * math.pi / 4
        along = (x * angle.cos() + y * angle.sin()) / uniform(0.25, 0.95).square()
        across = (y * angle.cos() - x * angle.sin()) / uniform(0.25, 0.95).square()
        box, ellipse = torch.maximum(along.abs(), across.abs()), torch.hypot(along, across)
        distance = torch.where(uniform(0, 1) < 0.5, box, ellipse)
        cover = ((1 - distance) * 8).clamp(0, 1) * (number < shape_counts)
        images = torch.lerp(images.clamp(0, 1), (colour() + texture()).clamp(0, 1), cover)
    return images
