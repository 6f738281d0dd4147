"""Alternate optimisation: a defender learns from what a surrogate thief would learn from it."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeAlias

import torch
from torch import Tensor, nn
from torch.func import functional_call

from encoderguard.arrays import Indices, Pixels
from encoderguard.encoders.encoder import normalise
from encoderguard.encoders.torch_encoder import TorchEncoder
from encoderguard.images.tensors import to_tensor
from encoderguard.progress import Progress
from encoderguard.training.loop import BatchLoss, Schedule, fit
from encoderguard.training.objectives import Copy, Objective

Leak: TypeAlias = Callable[[Copy], Tensor]
"""How much a copy has learnt."""

_RATE = 5e-3
_EPSILON = 1e-8
_SECOND_MOMENT = 0.999
_SIZE_MEMORY = 0.95


class Surrogate:
    """A thief that trains with AdamW. `judged` names the part of it that a leak is given."""

    def __init__(self, copy: TorchEncoder, objective: Objective, judged: str = "") -> None:
        self.device = copy.device
        self._network, self._preprocessing = copy.network.train(), copy.spec.preprocessing
        self._objective, self._judged = objective, judged
        self._optimiser = torch.optim.AdamW(
            self._network.parameters(), _RATE, (0.9, _SECOND_MOMENT), weight_decay=0.05
        )

    def _loss(self, images: Tensor, answers: Tensor, generator: torch.Generator) -> Tensor:
        def copy(views: Tensor) -> Tensor:
            outputs: Tensor = self._network(normalise(views, self._preprocessing))
            return outputs

        return self._objective(copy, images, answers, generator)

    def step(self, images: Tensor, answers: Tensor, generator: torch.Generator) -> None:
        self._optimiser.zero_grad()
        self._loss(images, answers.detach(), generator).backward()
        self._optimiser.step()

    def after_virtual_step(
        self, images: Tensor, answers: Tensor, generator: torch.Generator
    ) -> Copy:
        """θ − η∇L, differentiable in the answers. Each weight's η is what AdamW would use now."""
        part = self._network.get_submodule(self._judged)
        weights = dict(part.named_parameters())
        loss = self._loss(images, answers, generator)
        gradients = torch.autograd.grad(loss, list(weights.values()), create_graph=True)
        stepped = {
            name: weight.detach() - self._rates(weight) * gradient
            for (name, weight), gradient in zip(weights.items(), gradients, strict=True)
        }
        return lambda views: functional_call(part, stepped, normalise(views, self._preprocessing))

    def _rates(self, weight: Tensor) -> Tensor | float:
        if not (state := self._optimiser.state.get(weight)):
            return _RATE
        squares: Tensor = state["exp_avg_sq"] / (1 - _SECOND_MOMENT ** float(state["step"]))
        return _RATE / (squares.sqrt() + _EPSILON)


@dataclass(frozen=True)
class Game:
    """Each function takes the rows of a batch, and the source of any randomness."""

    defender: nn.Module
    answers: BatchLoss
    """What the thief trains on."""
    harm: BatchLoss
    """To customers."""
    leak: Callable[[torch.Generator], Leak]


def alternate(
    game: Game,
    surrogate: Surrogate,
    pixels: Pixels,
    schedule: Schedule,
    *,
    warm_up_epochs: int,
    seed: int,
    progress: Progress,
) -> None:
    """Train the defender in place, once the surrogate has learnt from its first answers."""
    last: Indices | None = None
    usual_size = 0.0

    def real_step(batch: Indices, generator: torch.Generator) -> None:
        with torch.no_grad():
            answers = game.answers(batch, generator)
        surrogate.step(to_tensor(pixels[batch], surrogate.device), answers, generator)

    def defenders_loss(batch: Indices, generator: torch.Generator) -> Tensor:
        nonlocal last, usual_size
        if last is not None:  # The defender has moved since.
            real_step(last, generator)
        last = batch
        answers, images = game.answers(batch, generator), to_tensor(pixels[batch], surrogate.device)
        leak = game.leak(generator)(surrogate.after_virtual_step(images, answers, generator))
        (slope,) = torch.autograd.grad(leak, answers)
        # One step's effect is small, and shrinks as answers grow, so only its direction is used.
        size = float(slope.norm() * answers.detach().std(dim=0).norm() * len(batch) ** 0.5)
        usual_size = _SIZE_MEMORY * (usual_size or size) + (1 - _SIZE_MEMORY) * size
        return (answers * slope).sum() / max(usual_size, 1e-30) + game.harm(batch, generator)

    generator = torch.Generator().manual_seed(seed)
    for _ in range(warm_up_epochs):
        order = torch.randperm(len(pixels), generator=generator)
        for batch in order.tensor_split(max(1, len(pixels) // schedule.batch_size)):
            real_step(batch.numpy(), generator)
    fit(
        game.defender,
        defenders_loss,
        len(pixels),
        schedule,
        seed=seed,
        recipe="emma",
        progress=progress,
    )
