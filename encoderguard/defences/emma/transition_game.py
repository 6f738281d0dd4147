"""The game for a classifier (Wu et al., 2024): where each class's probability is to be sent."""

import math

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from encoderguard.arrays import Floats, Indices
from encoderguard.defences.emma.bilevel import Game, Leak, Surrogate, alternate
from encoderguard.encoders.architectures import new_spec
from encoderguard.images.image_set import ImageSet
from encoderguard.images.tensors import to_tensor
from encoderguard.progress import Progress
from encoderguard.seeds import derive_seed
from encoderguard.training import objectives
from encoderguard.training.distillation import blank_copy
from encoderguard.training.loop import Schedule

IMAGES_TO_SEE = 9_000
_MOST_IMAGES, _MOST_EPOCHS = 3_000, 20
_JUDGED_IMAGES = 128
_LAMBDA = 0.05
_RATE = 0.2
_STRENGTH = 0.4
_LEAST = 1e-6


def onto_simplex(rows: Tensor) -> Tensor:
    """For each row, the nearest one of probabilities."""
    sums = rows.sort(dim=1, descending=True).values.cumsum(dim=1)
    shifts = (sums - 1) / torch.arange(1, rows.shape[1] + 1, device=rows.device)
    return (rows - shifts.amax(dim=1, keepdim=True)).clamp(min=0)


class _Flows(nn.Module):
    """T = (1 − s) I + s · flows. Their diagonal is zero, so s alone says how much is moved."""

    def __init__(self, classes: int) -> None:
        super().__init__()
        self.flows = nn.Parameter(torch.zeros(classes, classes))

    def projected(self) -> Tensor:
        self.flows.data.copy_(onto_simplex(self.flows.data.fill_diagonal_(-math.inf)))
        return self.flows

    def forward(self, probabilities: Tensor) -> Tensor:
        return torch.lerp(probabilities, probabilities @ self.projected(), _STRENGTH)


def learn_flows(
    images: ImageSet,
    probabilities: Floats,
    effort: float,
    seed: int,
    device: torch.device,
    progress: Progress,
) -> Floats:
    """Against a `tiny` surrogate that trains as KnockoffNets does. It takes no labels."""
    images, probabilities = images.select(slice(_MOST_IMAGES)), probabilities[:_MOST_IMAGES]
    spec = new_spec("tiny", images)
    pixels, clean = (
        spec.preprocessing.prepare_all(images),
        torch.from_numpy(probabilities).to(device),
    )
    defender, tops = _Flows(clean.shape[1]).to(device), clean.argmax(dim=1)

    def answers(batch: Indices, generator: torch.Generator) -> Tensor:
        changed: Tensor = defender(clean[torch.from_numpy(batch)])
        return changed

    def harm(batch: Indices, generator: torch.Generator) -> Tensor:
        logs = answers(batch, generator).clamp(min=_LEAST).log()
        return _LAMBDA / (1 - _LAMBDA) * functional.nll_loss(logs, tops[torch.from_numpy(batch)])

    def leak(generator: torch.Generator) -> Leak:
        rows = torch.randperm(len(pixels), generator=generator)[:_JUDGED_IMAGES]
        judged = to_tensor(pixels[rows.numpy()], device)
        return lambda copy: functional.nll_loss(
            (1 - copy(judged).softmax(dim=1)).clamp(min=_LEAST).log(), tops[rows]
        )

    copy = blank_copy(spec, np.zeros_like(probabilities), derive_seed(seed, "surrogate"), device)
    epochs = math.ceil(effort * min(_MOST_EPOCHS, IMAGES_TO_SEE / len(pixels)))
    alternate(
        Game(defender, answers, harm, leak),
        Surrogate(copy, objectives.knockoff),
        pixels,
        Schedule(epochs, learning_rate=_RATE, weight_decay=0),
        warm_up_epochs=epochs + 1,
        seed=seed,
        progress=progress,
    )
    flows: Floats = defender.projected().detach().cpu().numpy()
    return flows
