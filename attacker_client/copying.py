"""Training a copy from images and the service's answers: Algorithm 1 of Dziedzic et al. (2022)."""

import torch
from torch import Tensor

from attacker_client.attacks import Attack
from attacker_client.querying import Haul
from encoderguard.arrays import Indices
from encoderguard.encoders.architectures import build_network
from encoderguard.encoders.encoder import normalise
from encoderguard.encoders.spec import EncoderSpec
from encoderguard.encoders.torch_encoder import TorchEncoder, place
from encoderguard.images.tensors import to_tensor
from encoderguard.progress import Progress
from encoderguard.seeds import derive_seed
from encoderguard.training.checkpoint import Checkpoint, recipe_hash
from encoderguard.training.loop import Schedule, fit


def train_copy(
    haul: Haul,
    backbone: EncoderSpec,
    attack: Attack,
    schedule: Schedule,
    *,
    seed: int,
    device: torch.device,
    checkpoint: Checkpoint,
    progress: Progress,
) -> TorchEncoder:
    """The backbone gets a linear head, so that any architecture can give the right dimension."""
    spec = backbone.model_copy(update={"head": "linear", "dimension": haul.answers.shape[1]})
    pixels = spec.preprocessing.prepare_all(haul.images)
    answers = torch.from_numpy(haul.answers).to(device)
    network = place(build_network(spec, derive_seed(seed, "copy")), device)
    with torch.no_grad():
        # Starting at the mean answer leaves every step for what differs between images.
        network.get_parameter("head.bias").copy_(answers.mean(dim=0))

    def batch_loss(batch: Indices, _: torch.Generator) -> Tensor:
        outputs = network(normalise(to_tensor(pixels[batch], device), spec.preprocessing))
        return attack(outputs, answers[torch.from_numpy(batch)])

    fit(
        network,
        batch_loss,
        len(pixels),
        schedule,
        seed=seed,
        recipe=recipe_hash(attack.__name__, spec, pixels, haul.answers),
        checkpoint=checkpoint,
        progress=progress,
    )
    return TorchEncoder(spec, network, name="The copy", device=device)
