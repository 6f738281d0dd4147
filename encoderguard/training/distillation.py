"""Training a copy from images and their embeddings: Algorithm 1 of Dziedzic et al. (2022)."""

from collections.abc import Callable

import torch
from torch import Tensor

from encoderguard.arrays import Floats, Indices
from encoderguard.encoders.architectures import build_network
from encoderguard.encoders.encoder import normalise
from encoderguard.encoders.spec import EncoderSpec
from encoderguard.encoders.torch_encoder import TorchEncoder, place
from encoderguard.images.image_set import ImageSet
from encoderguard.images.tensors import to_tensor
from encoderguard.progress import Progress, silent
from encoderguard.seeds import derive_seed
from encoderguard.training.checkpoint import Checkpoint, recipe_hash
from encoderguard.training.loop import Schedule, fit


def train_copy(
    images: ImageSet,
    embeddings: Floats,
    backbone: EncoderSpec,
    loss: Callable[[Tensor, Tensor], Tensor],
    schedule: Schedule,
    *,
    seed: int,
    device: torch.device,
    checkpoint: Checkpoint | None = None,
    progress: Progress = silent,
) -> TorchEncoder:
    """The backbone gets a linear head, so that any architecture can give the right dimension."""
    spec = backbone.model_copy(update={"head": "linear", "dimension": embeddings.shape[1]})
    pixels = spec.preprocessing.prepare_all(images)
    answers = torch.from_numpy(embeddings).to(device)
    network = place(build_network(spec, derive_seed(seed, "copy")), device)
    with torch.no_grad():
        # Starting at the mean answer leaves every step for what differs between images.
        network.get_parameter("head.bias").copy_(answers.mean(dim=0))

    def batch_loss(batch: Indices, _: torch.Generator) -> Tensor:
        outputs = network(normalise(to_tensor(pixels[batch], device), spec.preprocessing))
        return loss(outputs, answers[torch.from_numpy(batch)])

    fit(
        network,
        batch_loss,
        len(pixels),
        schedule,
        seed=seed,
        recipe=recipe_hash(loss.__name__, spec, pixels, embeddings),
        checkpoint=checkpoint,
        progress=progress,
    )
    return TorchEncoder(spec, network, name="The copy", device=device)
