"""EMMA's training loop, in which a defender and a surrogate thief take steps in turn.

The defender learns from what the surrogate would learn from its answers in one more step.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import TypeAlias

import torch
from torch import Tensor, nn
from torch.func import functional_call

from encoderguard.arrays import Indices, Pixels
from encoderguard.encoders.encoder import normalise
from encoderguard.encoders.torch_encoder import TorchEncoder
from encoderguard.images.tensors import to_tensor
from encoderguard.training.loop import BatchLoss, TrainingRun, fit
from encoderguard.training.objectives import Copy, Objective, forward_of

Leak: TypeAlias = Callable[[Copy], Tensor]
"""A function that measures how much a copy has learnt."""

# The surrogate's AdamW.
_LEARNING_RATE = 5e-3
_EPSILON = 1e-8
_BETA_2 = 0.999

_SIZE_DECAY = 0.95  # For the running mean of the size of the leak's gradient.


class Surrogate:
    """A simulated thief, which trains a copy with AdamW.

    `measured_part` names the submodule on which the leak is measured. By default it is the whole.
    """

    def __init__(self, copy: TorchEncoder, objective: Objective, measured_part: str = "") -> None:
        self.device = copy.device
        self._network, self._preprocessing = copy.network.train(), copy.spec.preprocessing
        self._loss, self._measured_part = partial(objective, forward_of(copy)), measured_part
        self._optimiser = torch.optim.AdamW(
            self._network.parameters(), _LEARNING_RATE, (0.9, _BETA_2), weight_decay=0.05
        )

    def step(self, images: Tensor, answers: Tensor, generator: torch.Generator) -> None:
        """Train the copy for one real step, on N×3×H×W images and the answers to them."""
        self._optimiser.zero_grad()
        self._loss(images, answers.detach(), generator).backward()
        self._optimiser.step()

    def after_virtual_step(
        self, images: Tensor, answers: Tensor, generator: torch.Generator
    ) -> Copy:
        """Return the measured part with the weights θ − η∇L, differentiable in the answers.

        The copy's own weights stay as they are. Each weight's η is what AdamW would use next.
        """
        part = self._network.get_submodule(self._measured_part)
        weights = dict(part.named_parameters())
        loss = self._loss(images, answers, generator)
        gradients = torch.autograd.grad(loss, list(weights.values()), create_graph=True)
        stepped = {
            name: weight.detach() - self._learning_rates(weight) * gradient
            for (name, weight), gradient in zip(weights.items(), gradients, strict=True)
        }
        return lambda views: functional_call(part, stepped, normalise(views, self._preprocessing))

    def _learning_rates(self, weight: Tensor) -> Tensor | float:
        if not (state := self._optimiser.state.get(weight)):
            return _LEARNING_RATE
        squares: Tensor = state["exp_avg_sq"] / (1 - _BETA_2 ** float(state["step"]))
        return _LEARNING_RATE / (squares.sqrt() + _EPSILON)


@dataclass(frozen=True)
class Game:
    """A defender, and the functions that say what it answers, what that costs and what it leaks.

    Each function takes a source of randomness, and the first two take a batch's indices too.
    """

    defender: nn.Module
    """The module that changes the answers, and is trained."""
    answers: BatchLoss
    """The function that gives the answers on which the surrogate trains."""
    harm: BatchLoss
    """The function that gives the loss to customers, which the defender keeps small."""
    leak: Callable[[torch.Generator], Leak]
    """The function that draws images and returns the `Leak` on them."""


def train_alternately(
    game: Game, surrogate: Surrogate, pixels: Pixels, training: TrainingRun, *, warm_up_epochs: int
) -> None:
    """Train the defender in place, once the surrogate has learnt from its first answers."""
    last_batch: Indices | None = None
    running_size = 0.0

    def real_step(batch: Indices, generator: torch.Generator) -> None:
        with torch.no_grad():
            answers = game.answers(batch, generator)
        surrogate.step(to_tensor(pixels[batch], surrogate.device), answers, generator)

    def loss(batch: Indices, generator: torch.Generator) -> Tensor:
        """Return the defender's loss on a batch: the leak after a virtual step, plus the harm."""
        nonlocal last_batch, running_size
        if last_batch is not None:  # The surrogate learns from the defender's new answers.
            real_step(last_batch, generator)
        last_batch = batch
        answers, images = game.answers(batch, generator), to_tensor(pixels[batch], surrogate.device)
        leak = game.leak(generator)(surrogate.after_virtual_step(images, answers, generator))
        (leak_gradient,) = torch.autograd.grad(leak, answers)
        # One step's effect is small, and shrinks as answers grow, so only its direction is used.
        size = float(leak_gradient.norm() * answers.detach().std(dim=0).norm() * len(batch) ** 0.5)
        running_size = _SIZE_DECAY * (running_size or size) + (1 - _SIZE_DECAY) * size
        scaled_leak = (answers * leak_gradient).sum() / max(running_size, 1e-30)
        return scaled_leak + game.harm(batch, generator)

    generator = torch.Generator().manual_seed(training.seed)
    for _ in range(warm_up_epochs):
        order = torch.randperm(len(pixels), generator=generator)
        for batch in order.tensor_split(max(1, len(pixels) // training.schedule.batch_size)):
            real_step(batch.numpy(), generator)
    fit(game.defender, loss, len(pixels), "emma", training)
