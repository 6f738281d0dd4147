"""The training of a copy on images and their embeddings: Algorithm 1 of Dziedzic et al. (2022)."""

from collections.abc import Callable

import torch
from torch import Tensor

from encoderguard.arrays import Floats, Indices
from encoderguard.encoders.architectures import build_network
from encoderguard.encoders.encoder import normalise
from encoderguard.encoders.spec import EncoderSpec
from encoderguard.encoders.torch_encoder import TorchEncoder
from encoderguard.images.image_set import ImageSet
from encoderguard.images.tensors import to_tensor
from encoderguard.progress import Progress, silent
from encoderguard.seeds import derive_seed
from encoderguard.training.checkpoint import Checkpoint, recipe_hash
from encoderguard.training.loop import Schedule, fit
from encoderguard.training.objectives import Objective, on_plain_images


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
    objective, recipe = on_plain_images(loss), loss.__name__
    fit_copy(
        copy, images, embeddings, objective, schedule, seed=seed, recipe=recipe, progress=progress
    )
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
    schedule: Schedule,
    *,
    seed: int,
    recipe: str,
    checkpoint: Checkpoint | None = None,
    progress: Progress = silent,
) -> None:
    """Train the copy's network in place, on the images and their N×d embeddings.

    `recipe` names the objective, so that a checkpoint is resumed only under the same one.
    """
    preprocessing, network, device = copy.spec.preprocessing, copy.network, copy.device
    pixels = preprocessing.prepare_all(images)
    answers = torch.from_numpy(embeddings).to(device)

    def batch_loss(batch: Indices, generator: torch.Generator) -> Tensor:
        return objective(
            lambda views: network(normalise(views, preprocessing)),
            to_tensor(pixels[batch], device),
            answers[torch.from_numpy(batch)],
            generator,
        )

    fit(
        network,
        batch_loss,
        len(pixels),
        schedule,
        seed=seed,
        recipe=recipe_hash(recipe, copy.spec, pixels, embeddings),
        checkpoint=checkpoint,
        progress=progress,
    )
