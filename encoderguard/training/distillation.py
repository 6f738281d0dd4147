"""The training of a copy on images and their embeddings: Algorithm 1 of Dziedzic et al. (2022)."""

from collections.abc import Callable

import torch
from torch import Tensor

from encoderguard.arrays import Floats, Indices
from encoderguard.encoders.architectures import build_network
from encoderguard.encoders.spec import EncoderSpec
from encoderguard.encoders.torch_encoder import TorchEncoder
from encoderguard.images.image_set import ImageSet
from encoderguard.images.tensors import to_tensor
from encoderguard.progress import Progress, silent
from encoderguard.seeds import derive_seed
from encoderguard.training.checkpoint import recipe_hash
from encoderguard.training.loop import Schedule, TrainingRun, fit
from encoderguard.training.objectives import Objective, forward_of, on_plain_images


def train_copy(
    images: ImageSet,
    embeddings: Floats,
    backbone: EncoderSpec,
    loss: Callable[[Tensor, Tensor], Tensor],
    schedule: Schedule,
    *,
    seed: int,
    device: torch.device,
    progress: Progress = silent,
) -> TorchEncoder:
    """Train a new copy to give the N×d embeddings of the images, without augmentation."""
    copy = blank_copy(backbone, embeddings, seed, device)
    training = TrainingRun(schedule, seed, progress)
    fit_copy(copy, images, embeddings, on_plain_images(loss), loss.__name__, training)
    return copy


def blank_copy(
    backbone: EncoderSpec, embeddings: Floats, seed: int, device: torch.device
) -> TorchEncoder:
    """Return an untrained copy, whose head has the mean of the N×d embeddings as its bias.

    The backbone gets a linear head, so that any architecture can give the right dimension.
    """
    spec = backbone.model_copy(update={"head": "linear", "dimension": embeddings.shape[1]})
    network = build_network(spec, derive_seed(seed, "copy"))
    with torch.no_grad():
        # Starting at the mean answer leaves every step for what differs between images.
        network.get_parameter("head.bias").copy_(torch.from_numpy(embeddings).mean(dim=0))
    return TorchEncoder(spec, network, name="The copy", device=device)


def fit_copy(
    copy: TorchEncoder,
    images: ImageSet,
    embeddings: Floats,
    objective: Objective,
    recipe: str,
    training: TrainingRun,
) -> None:
    """Train the copy's network in place, on the images and their N×d embeddings.

    `recipe` names the objective, so that a checkpoint is resumed only under the same one.
    """
    pixels = copy.spec.preprocessing.prepare_all(images)
    answers = torch.from_numpy(embeddings).to(copy.device)

    def batch_loss(batch: Indices, generator: torch.Generator) -> Tensor:
        originals = to_tensor(pixels[batch], copy.device)
        return objective(forward_of(copy), originals, answers[torch.from_numpy(batch)], generator)

    recipe = recipe_hash(recipe, copy.spec, pixels, embeddings)
    fit(copy.network, batch_loss, len(pixels), recipe, training)
