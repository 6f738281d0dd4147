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
from encoderguard.errors import DataError, EncoderGuardError
from encoderguard.progress import Progress, silent
from encoderguard.seeds import derive_seed
from encoderguard.training.checkpoint import Checkpoint, recipe_hash

BatchLoss: TypeAlias = Callable[[Indices, torch.Generator], Tensor]
"""The loss on the examples at these indices, with any randomness from this generator."""

_WARM_UP_SHARE = 0.05
_SECONDS_BETWEEN_CHECKPOINTS = 5.0


@dataclass(frozen=True)
class Schedule:
    """AdamW, with a short linear warm-up and then cosine decay."""

    epochs: int
    batch_size: int = 128
    learning_rate: float = 3e-3
    weight_decay: float = 0.05

    def __post_init__(self) -> None:
        if not 0 < self.learning_rate < math.inf:
            raise EncoderGuardError(f"A learning rate must be above 0, not {self.learning_rate}.")
        if self.epochs < 0 or self.batch_size < 2:
            raise EncoderGuardError("Training needs 0 or more epochs, and batches of 2 or more.")

    def rate_at(self, share_done: float) -> float:
        warm_up = min(1.0, share_done / _WARM_UP_SHARE)
        return self.learning_rate * warm_up * (1 + math.cos(math.pi * share_done)) / 2


def fit(
    model: nn.Module,
    batch_loss: BatchLoss,
    examples: int,
    schedule: Schedule,
    *,
    seed: int,
    recipe: str,
    checkpoint: Checkpoint | None = None,
    progress: Progress = silent,
) -> None:
    """Train in place. A resumed run ends with the same weights as an unbroken one.

    `recipe` identifies the data and the loss, so that only the same run is ever resumed.
    """
    if examples < 2:
        raise DataError(f"Training needs at least 2 images, and there is {examples}.")
    recipe = recipe_hash(recipe, schedule, seed)
    optimiser = torch.optim.AdamW(
        model.parameters(), weight_decay=schedule.weight_decay, fused=True
    )
    first_epoch = checkpoint.restore(recipe, model, optimiser) if checkpoint else 0
    # Batches of nearly equal size: batch norm and contrastive losses fail on a last one of one.
    batches = min(math.ceil(examples / schedule.batch_size), examples // 2)
    steps = batches * schedule.epochs
    saved_at = -math.inf
    model.train()
    for epoch in range(first_epoch, schedule.epochs):
        generator = torch.Generator().manual_seed(derive_seed(seed, "epoch", epoch))
        order = torch.randperm(examples, generator=generator).numpy()
        for step, batch in enumerate(np.array_split(order, batches), start=epoch * batches):
            for group in optimiser.param_groups:
                group["lr"] = schedule.rate_at((step + 0.5) / steps)
            loss = batch_loss(batch, generator)
            if not loss.isfinite():
                raise EncoderGuardError(
                    f"Training diverged in epoch {epoch + 1}: the loss is {loss.item()}. "
                    "Lower --learning-rate."
                )
            optimiser.zero_grad()
            loss.backward()
            optimiser.step()
            progress("Training", step + 1, steps)
        if checkpoint and time.monotonic() - saved_at > _SECONDS_BETWEEN_CHECKPOINTS:
            checkpoint.save(recipe, model, optimiser, epoch + 1)
            saved_at = time.monotonic()
    model.eval()
