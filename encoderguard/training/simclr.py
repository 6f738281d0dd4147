"""SimCLR (Chen et al., 2020): two augmented views of an image must find each other."""

import torch
from torch import Tensor, nn

from encoderguard.arrays import Indices
from encoderguard.devices import resolve_device
from encoderguard.encoders.architectures import build_network, new_spec, seeded_initialisation
from encoderguard.encoders.encoder import normalise
from encoderguard.encoders.torch_encoder import TorchEncoder, place
from encoderguard.images.augmentation import Augmentation
from encoderguard.images.image_set import ImageSet
from encoderguard.images.tensors import to_tensor
from encoderguard.progress import Progress, silent
from encoderguard.seeds import derive_seed
from encoderguard.training.checkpoint import Checkpoint, recipe_hash
from encoderguard.training.loop import Schedule, fit
from encoderguard.training.losses import info_nce

TEMPERATURE = 0.2
_PROJECTION_WIDTH = 128


def train_simclr(
    images: ImageSet,
    schedule: Schedule,
    *,
    architecture: str = "tiny",
    input_size: int | None = None,
    seed: int = 0,
    device: str = "auto",
    checkpoint: Checkpoint | None = None,
    progress: Progress = silent,
) -> TorchEncoder:
    """The trained backbone. The projection that the loss sees is thrown away."""
    target = resolve_device(device)
    spec = new_spec(architecture, images, input_size)
    network = build_network(spec, derive_seed(seed, "network"))
    encoder = TorchEncoder(spec, network, name=f"The trained {architecture}", device=target)
    fit_simclr(encoder, images, schedule, seed=seed, checkpoint=checkpoint, progress=progress)
    return encoder


def fit_simclr(
    encoder: TorchEncoder,
    images: ImageSet,
    schedule: Schedule,
    *,
    seed: int,
    checkpoint: Checkpoint | None = None,
    progress: Progress = silent,
) -> None:
    """Train the encoder's network in place, from whatever weights it has."""
    spec, network, target = encoder.spec, encoder.network, encoder.device
    pixels = spec.preprocessing.prepare_all(images, progress)
    with seeded_initialisation(derive_seed(seed, "projection")):
        model = place(nn.Sequential(network, _projection(spec.dimension)), target)
    augment = Augmentation()

    def batch_loss(batch: Indices, generator: torch.Generator) -> Tensor:
        originals = to_tensor(pixels[batch], target)
        views = augment(torch.cat([originals, originals]), generator)
        first, second = model(normalise(views, spec.preprocessing)).chunk(2)
        return info_nce(first, second, TEMPERATURE)

    recipe = recipe_hash("simclr", spec, pixels)
    fit(
        model,
        batch_loss,
        len(pixels),
        schedule,
        seed=seed,
        recipe=recipe,
        checkpoint=checkpoint,
        progress=progress,
    )


def _projection(width: int) -> nn.Module:
    return nn.Sequential(
        nn.Linear(width, width, bias=False),
        nn.BatchNorm1d(width),
        nn.ReLU(inplace=True),
        nn.Linear(width, _PROJECTION_WIDTH),
    )
