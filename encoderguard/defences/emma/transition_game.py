"""Learning a classifier's flows, which say to which other classes each one's probability moves.

The leak and the harm are those of Wu et al. (2024).
"""

import math

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from encoderguard.arrays import Floats, Indices
from encoderguard.defences.emma.bilevel import Game, Leak, Surrogate, train_alternately
from encoderguard.encoders.architectures import new_spec
from encoderguard.images.image_set import ImageSet
from encoderguard.images.tensors import to_tensor
from encoderguard.progress import Progress
from encoderguard.seeds import derive_seed
from encoderguard.training import objectives
from encoderguard.training.distillation import blank_copy
from encoderguard.training.loop import Schedule, TrainingRun

IMAGES_TO_SEE = 9_000
"""How many images training goes through at an effort of 1, counting each once for each epoch."""
_MAX_IMAGES, _MAX_EPOCHS = 3_000, 20
_LEAK_IMAGES = 128
_LAMBDA = 0.05  # The harm has this weight, and the leak has the rest of one.
_LEARNING_RATE = 0.2
_STRENGTH = 0.4  # The s at which the flows are learnt. A search sets the s that is served.
_MIN_PROBABILITY = 1e-6  # Keeps a logarithm finite.


def onto_simplex(rows: Tensor) -> Tensor:
    """Project each row to the nearest row of probabilities, by Euclidean distance."""
    sums = rows.sort(dim=1, descending=True).values.cumsum(dim=1)
    shifts = (sums - 1) / torch.arange(1, rows.shape[1] + 1, device=rows.device)
    return (rows - shifts.amax(dim=1, keepdim=True)).clamp(min=0)


class _Flows(nn.Module):
    """The trainable transition matrix T = (1 − s) I + s · flows.

    The flows have a zero diagonal, so s alone says how much probability is moved.
    """

    def __init__(self, classes: int) -> None:
        super().__init__()
        self.flows = nn.Parameter(torch.zeros(classes, classes))

    def projected(self) -> Tensor:
        """Project the flows in place to probabilities with a zero diagonal, and return them."""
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
    """Learn K×K row-stochastic flows from N images and their N×K clean probabilities.

    The surrogate is a `tiny` copy that trains as KnockoffNets does. No labels are used, and
    `effort` multiplies the epochs.
    """
    images, probabilities = images.select(slice(_MAX_IMAGES)), probabilities[:_MAX_IMAGES]
    spec = new_spec("tiny", images)
    pixels = spec.preprocessing.prepare_all(images)
    clean = torch.from_numpy(probabilities).to(device)
    defender, top_classes = _Flows(clean.shape[1]).to(device), clean.argmax(dim=1)

    def answers(batch: Indices, generator: torch.Generator) -> Tensor:
        changed: Tensor = defender(clean[torch.from_numpy(batch)])
        return changed

    def harm(batch: Indices, generator: torch.Generator) -> Tensor:
        logs = answers(batch, generator).clamp(min=_MIN_PROBABILITY).log()
        loss = functional.nll_loss(logs, top_classes[torch.from_numpy(batch)])
        return _LAMBDA / (1 - _LAMBDA) * loss

    def leak(generator: torch.Generator) -> Leak:
        rows = torch.randperm(len(pixels), generator=generator)[:_LEAK_IMAGES]
        leak_images = to_tensor(pixels[rows.numpy()], device)
        return lambda copy: functional.nll_loss(
            (1 - copy(leak_images).softmax(dim=1)).clamp(min=_MIN_PROBABILITY).log(),
            top_classes[rows],
        )

    copy = blank_copy(spec, np.zeros_like(probabilities), derive_seed(seed, "surrogate"), device)
    game, surrogate = Game(defender, answers, harm, leak), Surrogate(copy, objectives.knockoff)
    epochs = math.ceil(effort * min(_MAX_EPOCHS, IMAGES_TO_SEE / len(pixels)))
    schedule = Schedule(epochs, learning_rate=_LEARNING_RATE, weight_decay=0)
    training = TrainingRun(schedule, seed, progress)
    train_alternately(game, surrogate, pixels, training, warm_up_epochs=epochs + 1)
    flows: Floats = defender.projected().detach().cpu().numpy()
    return flows
