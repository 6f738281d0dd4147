"""The game for an encoder: what counts as a leak and as harm."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from encoderguard.arrays import Floats, Indices, Pixels
from encoderguard.embeddings import half_whitened, principal_axes
from encoderguard.emma.aim import Aim
from encoderguard.emma.bilevel import Game, Leak
from encoderguard.emma.network import AdapterNetwork, offset_for
from encoderguard.images.tensors import to_tensor

_LEAKED_COMPONENTS = 32
_JUDGED_IMAGES = 256
_READER_IMAGES = 2048
_STEPS_FOR_A_READER = 8
_NEIGHBOUR_IMAGES = 512


@dataclass(frozen=True)
class Weights:
    """Of the harms, against a leak's of one."""

    reading: float
    neighbours: float


def _standardised(rows: Tensor) -> Tensor:
    return (rows - rows.mean(dim=0)) / (rows.var(dim=0) + 1e-4 * rows.var(dim=0).mean()).sqrt()


def _ridge(inputs: Tensor, targets: Tensor, penalty: float) -> Tensor:
    gram = inputs.T @ inputs / len(inputs)
    gram = gram + penalty * torch.eye(len(gram), device=gram.device)
    weights: Tensor = torch.linalg.solve(gram, inputs.T @ targets / len(inputs))
    return weights


def explained(features: Tensor, targets: Tensor) -> Tensor:
    """The share of the targets that a fresh linear map recovers, so a rotation hides nothing."""
    features, targets = _standardised(features), targets - targets.mean(dim=0)
    errors = features @ _ridge(features, targets, 0.3) - targets
    return 1 - errors.square().sum() / targets.square().sum()


def _nearness(rows: Tensor) -> Tensor:
    """For each row, the logarithm of a distribution over the others that favours the nearest."""
    unit = functional.normalize(rows)
    # From differences, since the cosines of rows that are nearly alike would round to one.
    unit = unit - unit.mean(dim=0)
    squares = unit.square().sum(dim=1)
    others = ~torch.eye(len(rows), dtype=torch.bool, device=rows.device)
    nearness = (2 * unit @ unit.T - squares)[others].view(len(rows), -1)
    return (3 * _standardised(nearness.T).T).log_softmax(dim=1)


class EncoderGame:
    def __init__(
        self, adapter: AdapterNetwork, pixels: Pixels, clean: Floats, weights: Weights, aim: Aim
    ) -> None:
        self._adapter, self._pixels, self._weights = adapter, pixels, weights
        self._device = adapter.mean.device
        self._clean = torch.from_numpy(clean).to(self._device)
        components = half_whitened(clean, *principal_axes(clean))
        components /= np.sqrt(np.square(components).sum(axis=1).mean())
        self._components = torch.from_numpy(components).float().to(self._device)
        self._steps, self._has_offset = 0, aim.offset
        answers = self._whitened if aim.adaptive else self._plain
        self.game = Game(adapter, answers, self._harm, self._leak)

    def _drawn(self, count: int, generator: torch.Generator) -> Tensor:
        return torch.randperm(len(self._clean), generator=generator)[:count]

    def _plain(self, batch: Indices, generator: torch.Generator) -> Tensor:
        answers: Tensor = self._adapter(self._clean[torch.from_numpy(batch)])
        return answers

    def _whitened(self, batch: Indices, generator: torch.Generator) -> Tensor:
        """The gradient passes through the whitening too, or mere size would seem to protect."""
        many = self._adapter(self._clean[self._drawn(_READER_IMAGES, generator)])
        covariance = torch.cov(many.T).reshape(many.shape[1], -1).double()
        floor = 1e-4 * covariance.diagonal().mean() * torch.eye(len(covariance), device=many.device)
        factor = torch.linalg.cholesky(covariance + floor).float()
        centred = self._plain(batch, generator) - many.mean(dim=0)
        white: Tensor = torch.linalg.solve_triangular(factor, centred.T, upper=False).T
        return white

    def _leak(self, generator: torch.Generator) -> Leak:
        rows = self._drawn(_JUDGED_IMAGES, generator)
        images = to_tensor(self._pixels[rows.numpy()], self._device)
        return lambda copy: explained(copy(images), self._components[rows, :_LEAKED_COMPONENTS])

    def _harm(self, batch: Indices, generator: torch.Generator) -> Tensor:
        if self._steps % _STEPS_FOR_A_READER == 0:
            self._fit_reader(self._drawn(_READER_IMAGES, generator))
        self._steps += 1
        rows = self._drawn(_NEIGHBOUR_IMAGES, generator)
        answers = self._adapter(self._clean[rows])
        errors = _standardised(answers) @ self._reader - self._components[rows]
        harm = self._weights.reading * (errors - errors.mean(dim=0)).square().sum(dim=1).mean()
        if self._weights.neighbours:
            if self._has_offset:  # Not for the surrogate, who could learn nothing with it.
                answers = answers + offset_for(answers.detach(), self._clean[rows])
            clean, adapted = _nearness(self._clean[rows]), _nearness(answers)
            lost = functional.kl_div(adapted, clean, reduction="batchmean", log_target=True)
            harm = harm + self._weights.neighbours * lost
        return harm

    @torch.no_grad()
    def _fit_reader(self, rows: Tensor) -> None:
        """A customer's linear map, from the answers back to the clean embedding."""
        answers = _standardised(self._adapter(self._clean[rows]))
        self._reader = _ridge(answers, self._components[rows], 1e-3)
