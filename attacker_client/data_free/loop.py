"""A data-free theft: invent images, buy their answers, and train the copy on all so far."""

import math
from collections.abc import Callable
from typing import Protocol, TypeAlias

import torch
from torch import Tensor

from attacker_client.data_free.replay import Replay
from attacker_client.queries.purchase import Buyer
from encoderguard.arrays import Indices
from encoderguard.encoders.architectures import seeded_initialisation
from encoderguard.encoders.encoder import normalise
from encoderguard.encoders.torch_encoder import TorchEncoder
from encoderguard.images.tensors import to_pixels, to_tensor
from encoderguard.progress import Progress
from encoderguard.seeds import derive_seed
from encoderguard.training.loop import Schedule, fit
from encoderguard.training.objectives import Copy, Objective

_PAIRS = 128
_FEWEST_PAIRS = 2
_BUYING_SHARE = 0.9  # Of the training, so that the last answers are learnt too.


class Inventor(Protocol):
    def propose(self, pairs: int, generator: torch.Generator) -> Tensor:
        """Twice so many images, N×3×H×W in [0, 1]."""

    def learn(self, images: Tensor, answers: Tensor, copy: Copy) -> None:
        """From the answers to its last proposal."""


NewInventor: TypeAlias = Callable[[int, torch.device], Inventor]
"""From the images' side."""


def train_on_inventions(
    copy: TorchEncoder,
    new_inventor: NewInventor,
    objective: Objective,
    buyer: Buyer,
    budget: int,
    schedule: Schedule,
    seed: int,
    progress: Progress,
) -> Replay:
    """In place."""
    preprocessing, device = copy.spec.preprocessing, copy.device
    replay = Replay(buyer, budget, preprocessing.input_size, copy.spec.dimension)
    pairs = replay.room // 2
    rounds = math.ceil(pairs / _PAIRS) if pairs >= _FEWEST_PAIRS else 0
    seed_of_inventor = derive_seed(seed, "inventor", len(replay.rows))
    with seeded_initialisation(seed_of_inventor):
        inventor = new_inventor(preprocessing.input_size, device)
    inventing = torch.Generator().manual_seed(seed_of_inventor)
    done, due = 0, 1.0

    def logits(images: Tensor) -> Tensor:
        outputs: Tensor = copy.network(normalise(images, preprocessing))
        return outputs

    def buy_up_to(last: float) -> None:
        nonlocal done
        while done < min(last, rounds) and replay.room:
            images = inventor.propose(pairs // rounds + (done < pairs % rounds), inventing)
            buyer.store.keep_inventions(sent := to_pixels(images))
            if (answers := replay.add(sent)) is not None:
                copy.network.eval()
                inventor.learn(images, torch.from_numpy(answers).to(device), logits)
                copy.network.train()
            done += 1

    def batch_loss(batch: Indices, generator: torch.Generator) -> Tensor:
        nonlocal due
        due += rounds * len(batch) / (_BUYING_SHARE * len(replay.pixels) * schedule.epochs)
        buy_up_to(due)
        rows = torch.randint(len(replay.rows), (len(batch),), generator=generator).numpy()
        answers = torch.from_numpy(replay.answers[rows]).to(device)
        return objective(logits, to_tensor(replay.pixels[rows], device), answers, generator)

    buy_up_to(due)
    buyer.require_enough(len(replay.rows))
    fit(
        copy.network,
        batch_loss,
        len(replay.pixels),
        schedule,
        seed=seed,
        recipe="inventions",
        progress=progress,
    )
    return replay
