"""The loop of a data-free theft: invent images, buy their answers, and train on all so far."""

import math
from collections.abc import Callable
from typing import Protocol, TypeAlias

import torch
from torch import Tensor

from attacker_client.data_free.replay_buffer import ReplayBuffer
from attacker_client.queries.purchase import Buyer
from encoderguard.arrays import Indices
from encoderguard.encoders.networks import seeded_initialisation
from encoderguard.encoders.torch_encoder import TorchEncoder
from encoderguard.images.tensors import to_pixels, to_tensor
from encoderguard.seeds import derive_seed
from encoderguard.training.loop import TrainingRun, fit
from encoderguard.training.objectives import Copy, Objective, forward_of

_PAIRS_PER_ROUND = 128
_MIN_PAIRS = 2
# Buying ends after this share of the training, so that the last answers are learnt too.
_BUYING_SHARE = 0.9


class Inventor(Protocol):
    """A source of invented images, which learns from the service's answers to them."""

    def propose(self, pairs: int, generator: torch.Generator) -> Tensor:
        """Return 2 × `pairs` images to send, as N×3×H×W in [0, 1]."""

    def learn(self, images: Tensor, answers: Tensor, copy: Copy) -> None:
        """Learn from the N×K answers to the images that `propose` last returned."""


NewInventor: TypeAlias = Callable[[int, torch.device], Inventor]
"""Builds an inventor from the side of its square images, in pixels, and a device."""


def train_on_inventions(
    copy: TorchEncoder,
    new_inventor: NewInventor,
    objective: Objective,
    buyer: Buyer,
    budget: int,
    training: TrainingRun,
) -> ReplayBuffer:
    """Train the copy in place on invented images, and return those with their answers.

    The images are invented and bought in rounds, which are spread over the training.
    """
    size, device, epochs = copy.spec.preprocessing.input_size, copy.device, training.schedule.epochs
    replay = ReplayBuffer(buyer, budget, size, copy.spec.dimension)
    pairs = replay.remaining // 2
    rounds = math.ceil(pairs / _PAIRS_PER_ROUND) if pairs >= _MIN_PAIRS else 0
    inventor_seed = derive_seed(training.seed, "inventor", len(replay.rows))
    with seeded_initialisation(inventor_seed):
        inventor = new_inventor(size, device)
    inventor_random = torch.Generator().manual_seed(inventor_seed)
    rounds_done, rounds_due = 0, 1.0

    def buy_up_to(last_round: float) -> None:
        nonlocal rounds_done
        while rounds_done < min(last_round, rounds) and replay.remaining:
            extra_pair = 1 if rounds_done < pairs % rounds else 0
            images = inventor.propose(pairs // rounds + extra_pair, inventor_random)
            buyer.store.save_inventions(sent := to_pixels(images))
            if (answers := replay.add(sent)) is not None:
                copy.network.eval()
                inventor.learn(images, torch.from_numpy(answers).to(device), forward_of(copy))
                copy.network.train()
            rounds_done += 1

    def batch_loss(batch: Indices, generator: torch.Generator) -> Tensor:
        nonlocal rounds_due
        rounds_due += rounds * len(batch) / (_BUYING_SHARE * len(replay.pixels) * epochs)
        buy_up_to(rounds_due)
        rows = torch.randint(len(replay.rows), (len(batch),), generator=generator).numpy()
        answers = torch.from_numpy(replay.answers[rows]).to(device)
        return objective(
            forward_of(copy), to_tensor(replay.pixels[rows], device), answers, generator
        )

    buy_up_to(rounds_due)
    buyer.require_enough(len(replay.rows))
    fit(copy.network, batch_loss, len(replay.pixels), "inventions", training)
    return replay
