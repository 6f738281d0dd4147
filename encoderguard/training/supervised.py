"""Supervised training: an encoder learns to tell its images' classes apart."""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from encoderguard.arrays import Indices
from encoderguard.encoders.networks import seeded_initialisation
from encoderguard.encoders.torch_encoder import TorchEncoder, move_to_device
from encoderguard.errors import DataError
from encoderguard.images.augmentation import shift_and_flip
from encoderguard.images.image_set import ImageSet
from encoderguard.images.tensors import to_tensor
from encoderguard.seeds import derive_seed
from encoderguard.training.checkpoint import recipe_hash
from encoderguard.training.loop import TrainingRun, fit
from encoderguard.training.objectives import forward_of


def fit_supervised(encoder: TorchEncoder, images: ImageSet, training: TrainingRun) -> None:
    """Train the encoder's network in place, under a linear classifier that is then thrown away."""
    spec, device = encoder.spec, encoder.device
    classes, numbers = np.unique(images.require_labels(), return_inverse=True)
    if len(classes) < 2:
        raise DataError(f"{images.name} holds one class, and training needs at least two.")
    pixels = spec.preprocessing.prepare_all(images, training.progress)
    labels = torch.from_numpy(numbers).to(device)
    with seeded_initialisation(derive_seed(training.seed, "classifier")):
        # Standardising lets one learning rate serve embeddings of any length.
        standardise = nn.BatchNorm1d(spec.dimension, affine=False)
        head = nn.Sequential(standardise, nn.Linear(spec.dimension, len(classes)))
    model = move_to_device(nn.ModuleList([encoder.network, head]), device)

    def batch_loss(batch: Indices, generator: torch.Generator) -> Tensor:
        views = shift_and_flip(to_tensor(pixels[batch], device), generator)
        logits = head(forward_of(encoder)(views))
        return functional.cross_entropy(logits, labels[torch.from_numpy(batch)])

    fit(model, batch_loss, len(pixels), recipe_hash("supervised", spec, pixels, numbers), training)
