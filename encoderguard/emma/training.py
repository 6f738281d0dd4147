"""Training an adapter for an encoder, against a `tiny` surrogate."""

import math

import torch

from encoderguard.embeddings import has_unit_length
from encoderguard.emma.adapter import Adapter
from encoderguard.emma.aim import Aim
from encoderguard.emma.bilevel import Surrogate, alternate
from encoderguard.emma.game import EncoderGame, Weights
from encoderguard.emma.network import AdapterNetwork
from encoderguard.encoders.architectures import new_spec, seeded_initialisation
from encoderguard.owned import Owned
from encoderguard.progress import Progress
from encoderguard.seeds import derive_seed
from encoderguard.training import objectives
from encoderguard.training.distillation import blank_copy
from encoderguard.training.loop import Schedule

IMAGES_TO_SEE = 24_000
_MOST_EPOCHS = 20
_FOR_A_PROBE = Weights(reading=0.1, neighbours=0)
_FOR_SEARCH = Weights(reading=1, neighbours=0.3)


def train_adapter(
    owned: Owned,
    rows: slice,
    aim: Aim,
    effort: float,
    seed: int,
    device: torch.device,
    progress: Progress,
) -> Adapter:
    images, clean = owned.images.select(rows), owned.embeddings[rows]
    spec = new_spec("tiny", images)
    pixels = spec.preprocessing.prepare_all(images)
    with seeded_initialisation(derive_seed(seed, "adapter")):
        network = AdapterNetwork(clean, has_unit_length(clean)).to(device)
    game = EncoderGame(network, pixels, clean, _FOR_SEARCH if aim.neighbours else _FOR_A_PROBE, aim)
    first_answers = clean * (not aim.adaptive)  # Whitened ones have a mean of zero.
    copy = blank_copy(spec, first_answers, derive_seed(seed, "surrogate"), device)
    objective = objectives.regression if aim.adaptive else objectives.cont_steal
    epochs = math.ceil(effort * min(_MOST_EPOCHS, IMAGES_TO_SEE / len(clean)))
    alternate(
        game.game,
        Surrogate(copy, objective, judged="backbone"),
        pixels,
        Schedule(epochs, weight_decay=0),
        warm_up_epochs=math.ceil(epochs / 2),
        seed=seed,
        progress=progress,
    )
    return network.exported(owned.encoder_identity)
