"""Objectives: what a thief minimises on one batch of images and their answers."""

from collections.abc import Callable
from typing import TypeAlias

import torch
from torch import Tensor

from encoderguard.encoders.encoder import normalise
from encoderguard.encoders.torch_encoder import TorchEncoder
from encoderguard.images.augmentation import shift_and_flip
from encoderguard.training import losses

Copy: TypeAlias = Callable[[Tensor], Tensor]
"""A copy as an objective calls it: from N×3×H×W images in [0, 1] to N×d outputs."""
Objective: TypeAlias = Callable[[Copy, Tensor, Tensor, torch.Generator], Tensor]
"""Returns one batch's loss, from the copy, the images, their answers and a random generator."""

_AUGMENTED_WEIGHT = 9


def forward_of(encoder: TorchEncoder) -> Copy:
    """Return the function that normalises images and runs the encoder's network, with gradients."""
    return lambda images: encoder.network(normalise(images, encoder.spec.preprocessing))


def on_plain_images(loss: Callable[[Tensor, Tensor], Tensor]) -> Objective:
    """Return the objective that applies `loss` to the copy's outputs, without augmentation."""
    return lambda copy, images, answers, _: loss(copy(images), answers)


def regression(copy: Copy, images: Tensor, answers: Tensor, generator: torch.Generator) -> Tensor:
    """Return the squared error of the copy on shifted and flipped images."""
    return losses.mse(copy(shift_and_flip(images, generator)), answers)


def cont_steal(copy: Copy, images: Tensor, answers: Tensor, generator: torch.Generator) -> Tensor:
    """Return Cont-Steal's loss, with the copy seeing another view than the service saw."""
    return losses.cont_steal(copy(shift_and_flip(images, generator)), answers)


def stolen_encoder(
    copy: Copy, images: Tensor, answers: Tensor, generator: torch.Generator
) -> Tensor:
    """Return StolenEncoder's loss (Liu et al., 2022), on each image and on one view of it.

    The paper's mean over several views is taken across the epochs, with one view in each.
    """
    plain, augmented = copy(torch.cat([images, shift_and_flip(images, generator)])).chunk(2)
    plain_loss = losses.unit_distance(plain, answers)
    return plain_loss + _AUGMENTED_WEIGHT * losses.unit_distance(augmented, answers)


def knockoff(copy: Copy, images: Tensor, answers: Tensor, generator: torch.Generator) -> Tensor:
    """Return KnockoffNets' cross-entropy of the copy's logits, on shifted and flipped images."""
    return losses.soft_cross_entropy(copy(shift_and_flip(images, generator)), answers)
