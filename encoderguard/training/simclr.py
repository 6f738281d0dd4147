"""SimCLR (Chen et al., 2020): an encoder learns to match two augmented views of each image."""

import torch
from torch import Tensor, nn

from encoderguard.arrays import Indices
from encoderguard.devices import resolve_device
from encoderguard.encoders.architectures import build_network, new_spec
from encoderguard.encoders.encoder import normalise
from encoderguard.encoders.networks import seeded_initialisation
from encoderguard.encoders.torch_encoder import TorchEncoder, move_to_device
from encoderguard.images.augmentation import Augmentation
from encoderguard.images.image_set import ImageSet
from encoderguard.images.tensors import to_tensor
from encoderguard.progress import Progress, silent
from encoderguard.seeds import derive_seed
from encoderguard.training.checkpoint import Checkpoint, recipe_hash
from encoderguard.training.loop import Schedule, TrainingRun, fit
from encoderguard.training.losses import info_nce

DEFAULT_TEMPERATURE = 0.2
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
    """Train a new encoder on unlabelled images with SimCLR, and return it.

        encoder = train_simclr(load_images("sample"), Schedule(epochs=10))

    The result is the backbone alone: the projection that the loss sees is thrown away.

    Args:
        images: The images to train on, two or more. Any labels are ignored.
        schedule: How long and how fast to train.
        architecture: "tiny", a ResNet such as "resnet18" or "resnet18-cifar", or a timm name.
        input_size: The side of the network's input, in pixels. By default it is the
            architecture's own, or that of the images if they are smaller.
        seed: Fixes the first weights, the order of the images and their augmentation.
        device: "auto", "cpu", "cuda" or "cuda:N". Using a GPU turns TF32 off and deterministic
            algorithms on, for the whole process.
        checkpoint: Where to keep the run's state, so that the same call resumes after a break.
        progress: Called with the name of a stage, the units of work done, and their total.
    """
    torch_device = resolve_device(device)
    spec = new_spec(architecture, images, input_size)
    network = build_network(spec, derive_seed(seed, "network"))
    encoder = TorchEncoder(spec, network, name=f"The trained {architecture}", device=torch_device)
    fit_simclr(encoder, images, TrainingRun(schedule, seed, progress, checkpoint))
    return encoder


def fit_simclr(
    encoder: TorchEncoder,
    images: ImageSet,
    training: TrainingRun,
    *,
    temperature: float = DEFAULT_TEMPERATURE,
) -> None:
    """Train the encoder's network in place with SimCLR, from whatever weights it has."""
    spec, network, device = encoder.spec, encoder.network, encoder.device
    pixels = spec.preprocessing.prepare_all(images, training.progress)
    with seeded_initialisation(derive_seed(training.seed, "projection")):
        model = move_to_device(nn.Sequential(network, _projection(spec.dimension)), device)
    augment = Augmentation()

    def batch_loss(batch: Indices, generator: torch.Generator) -> Tensor:
        originals = to_tensor(pixels[batch], device)
        views = augment(torch.cat([originals, originals]), generator)
        first, second = model(normalise(views, spec.preprocessing)).chunk(2)
        return info_nce(first, second, temperature)

    # Stored checkpoints of the default temperature know the loss by its name alone.
    loss = "simclr" if temperature == DEFAULT_TEMPERATURE else f"simclr at {temperature}"
    fit(model, batch_loss, len(pixels), recipe_hash(loss, spec, pixels), training)


def _projection(width: int) -> nn.Module:
    return nn.Sequential(
        nn.Linear(width, width, bias=False),
        nn.BatchNorm1d(width),
        nn.ReLU(inplace=True),
        nn.Linear(width, _PROJECTION_WIDTH),
    )
