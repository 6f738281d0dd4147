"""The one training loop."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
import torch
from torch import Tensor, nn

from encoderguard.arrays import Indices
from encoderguard.encoders.networks import seeded_dropout
from encoderguard.errors import DataError, EncoderGuardError
from encoderguard.progress import Progress
from encoderguard.seeds import derive_seed
from encoderguard.training.checkpoint import Checkpoint, recipe_hash

BatchLoss: TypeAlias = Callable[[Indices, torch.Generator], Tensor]
"""Returns the loss on the examples at some indices, drawing any randomness from the generator."""

_WARM_UP_SHARE = 0.05
_SECONDS_BETWEEN_CHECKPOINTS = 5.0


@dataclass(frozen=True)
class Schedule:
    """How long and how fast to train, as in `Schedule(epochs=100, batch_size=256)`.

    The optimiser is AdamW. Its learning rate rises linearly over the first 5% of the steps, and
    decays to zero along a cosine. Values that cannot be trained with raise `EncoderGuardError`.
    """

    epochs: int
    """The number of passes over the images. With 0, the weights stay as they are."""
    batch_size: int = 128
    """The number of images in a step, 2 or more. Batches are evened out, so they may be smaller."""
    learning_rate: float = 3e-3
    """The learning rate that the warm-up rises towards, and the decay starts from."""
    weight_decay: float = 0.05
    """AdamW's decoupled weight decay, which applies to every parameter."""

    def __post_init__(self) -> None:
        if not 0 < self.learning_rate < math.inf:
            raise EncoderGuardError(f"A learning rate must be above 0, not {self.learning_rate}.")
        if self.epochs < 0 or self.batch_size < 2:
            raise EncoderGuardError("Training needs 0 or more epochs, and batches of 2 or more.")

    def rate_at(self, share_done: float) -> float:
        """Return the learning rate when `share_done` of the steps, from 0 to 1, are done."""
        warm_up = min(1.0, share_done / _WARM_UP_SHARE)
        return self.learning_rate * warm_up * (1 + math.cos(math.pi * share_done)) / 2


@dataclass(frozen=True)
class TrainingRun:
    """How one training is carried out, whatever its model, data and loss."""

    schedule: Schedule
    seed: int
    """The seed of the examples' order, and of any other random draw that the training makes."""
    progress: Progress
    checkpoint: Checkpoint | None = None
    """Where the state is kept between epochs, if the run is to be resumable."""
    eval_mode: bool = False
    """Whether batch norm keeps its stored statistics, and dropout stays off."""


def fit(
    model: nn.Module, batch_loss: BatchLoss, examples: int, recipe: str, training: TrainingRun
) -> None:
    """Train the model in place, on batches of indices below `examples`.

    A resumed run ends with the same weights as an unbroken one. `recipe` identifies the data and
    the loss, so that only the same run is ever resumed.
    """
    if examples < 2:
        raise DataError(f"Training needs at least 2 images, and there is {examples}.")
    schedule, checkpoint = training.schedule, training.checkpoint
    recipe = recipe_hash(recipe, schedule, training.seed)
    optimiser = torch.optim.AdamW(
        model.parameters(), weight_decay=schedule.weight_decay, fused=True
    )
    first_epoch = checkpoint.restore(recipe, model, optimiser) if checkpoint else 0
    # The batches are of nearly equal size, since batch norm and contrastive losses would fail on
    # a last batch of one example.
    batches = min(math.ceil(examples / schedule.batch_size), examples // 2)
    steps = batches * schedule.epochs
    saved_at, device = -math.inf, next(model.parameters()).device
    model.train(not training.eval_mode)
    for epoch in range(first_epoch, schedule.epochs):
        generator = torch.Generator().manual_seed(derive_seed(training.seed, "epoch", epoch))
        order = torch.randperm(examples, generator=generator).numpy()
        for step, batch in enumerate(np.array_split(order, batches), start=epoch * batches):
            for group in optimiser.param_groups:
                group["lr"] = schedule.rate_at((step + 0.5) / steps)
            with seeded_dropout(derive_seed(training.seed, "dropout", step), device):
                loss = batch_loss(batch, generator)
            if not loss.isfinite():
                raise EncoderGuardError(
                    f"Training diverged in epoch {epoch + 1}: the loss is {loss.item()}. "
                    "Lower --learning-rate."
                )
            optimiser.zero_grad()
            loss.backward()
            optimiser.step()
            training.progress("Training", step + 1, steps)
        if checkpoint and time.monotonic() - saved_at > _SECONDS_BETWEEN_CHECKPOINTS:
            checkpoint.save(recipe, model, optimiser, epoch + 1)
            saved_at = time.monotonic()
    model.eval()
