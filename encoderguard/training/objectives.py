"""What a thief minimises on one batch of images and their answers."""

from collections.abc import Callable
from typing import TypeAlias

import torch
from torch import Tensor

from encoderguard.images.augmentation import shift_and_flip
from encoderguard.training import losses

Copy: TypeAlias = Callable[[Tensor], Tensor]
"""From N×3×H×W in [0, 1] to N×d."""
Objective: TypeAlias = Callable[[Copy, Tensor, Tensor, torch.Generator], Tensor]
"""From the copy, the images, their answers and the source of any randomness, to the loss."""

_AUGMENTED_WEIGHT = 9


def on_plain_images(loss: Callable[[Tensor, Tensor], Tensor]) -> Objective:
    return lambda copy, images, answers, _: loss(copy(images), answers)


def regression(copy: Copy, images: Tensor, answers: Tensor, generator: torch.Generator) -> Tensor:
    return losses.mse(copy(shift_and_flip(images, generator)), answers)


def cont_steal(copy: Copy, images: Tensor, answers: Tensor, generator: torch.Generator) -> Tensor:
    """The copy sees another view than the service saw."""
    return losses.cont_steal(copy(shift_and_flip(images, generator)), answers)


def stolen_encoder(
    copy: Copy, images: Tensor, answers: Tensor, generator: torch.Generator
) -> Tensor:
    """The paper's mean over views is taken across the epochs, with one view in each."""
    plain, augmented = copy(torch.cat([images, shift_and_flip(images, generator)])).chunk(2)
    distances = (losses.unit_distance(outputs, answers) for outputs in (plain, augmented))
    return next(distances) + _AUGMENTED_WEIGHT * next(distances)


def knockoff(copy: Copy, images: Tensor, answers: Tensor, generator: torch.Generator) -> Tensor:
    """The copy gives logits, and the answers are probabilities."""
    return losses.soft_cross_entropy(copy(shift_and_flip(images, generator)), answers)
