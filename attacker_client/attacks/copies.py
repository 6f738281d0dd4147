"""A copy's network: the weights that it starts from, and its training under one attack."""

import os
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from torch import nn

from attacker_client.adaptive.regression import fit_ridge
from attacker_client.attacks.catalogue import Attack
from attacker_client.laundering.torch_encoders import map_output
from attacker_client.laundering.transforms import OutputMap
from encoderguard.arrays import Floats
from encoderguard.encoders.architectures import ARCHITECTURES, new_spec
from encoderguard.encoders.loader import load_encoder
from encoderguard.encoders.spec import EncoderSpec
from encoderguard.encoders.torch_encoder import TorchEncoder
from encoderguard.errors import EncoderError
from encoderguard.images.image_set import ImageSet
from encoderguard.progress import Progress, as_stage
from encoderguard.training.checkpoint import Checkpoint
from encoderguard.training.distillation import blank_copy, fit_copy
from encoderguard.training.loop import Schedule, TrainingRun

_FROZEN_SHARE = 1 / 15  # Of a network's weights. In a ResNet-18, it is all up to the third stage.


def is_pretrained(architecture: str) -> bool:
    """Tell whether `--arch` names an encoder to start from, and not a bare architecture.

    An architecture's name wins over a folder of the same name.
    """
    if architecture.startswith(("hf:", ".", "/", "~")):
        return True
    return architecture not in ARCHITECTURES and os.path.lexists(architecture)


@dataclass(frozen=True)
class InitialCopy:
    """A copy before its training: an architecture, and any pretrained weights to start from."""

    spec: EncoderSpec
    device: torch.device
    pretrained: TorchEncoder | None = None

    @classmethod
    def of(
        cls, architecture: str, images: ImageSet, input_size: int | None, device: torch.device
    ) -> Self:
        """Resolve `--arch`, and load its weights if it names an encoder.

        Without `input_size`, a bare architecture takes its input size from the images, if they are
        smaller than its own.
        """
        if not is_pretrained(architecture):
            return cls(new_spec(architecture, images, input_size), device)
        encoder = load_encoder(architecture, device=str(device))
        if not isinstance(encoder, TorchEncoder):
            raise EncoderError(f"{architecture} is an ONNX bundle, which cannot be trained.")
        if input_size:
            encoder = encoder.at_size(input_size)
        return cls(encoder.spec, device, encoder)

    def with_new_head(self, dimension: int, seed: int) -> TorchEncoder:
        """Return a copy with `dimension` outputs, for a thief that has no answers yet."""
        if not self.pretrained:
            return blank_copy(self.spec, np.zeros((1, dimension), np.float32), seed, self.device)
        zeros = np.zeros((self.spec.dimension, dimension))
        return map_output(self.pretrained, OutputMap.linear(zeros))


def train(
    start: InitialCopy,
    images: ImageSet,
    answers: Floats,
    attack: Attack,
    schedule: Schedule,
    *,
    seed: int,
    checkpoint: Checkpoint | None,
    progress: Progress,
    fine_tune: bool = False,
) -> TorchEncoder:
    """Train a copy on the images and their N×d answers, and return it.

    With `fine_tune`, the first layers and batch norm's statistics stay as they were pretrained.
    """
    targets = attack.targets(answers) if attack.targets and schedule.epochs else answers
    if start.pretrained:
        # With a random head, the first steps would undo what the backbone knows.
        features = start.pretrained.embed(images, as_stage(progress, "Fitting the head"))
        copy = map_output(start.pretrained, _ridge_regression(features, targets))
    else:
        # The head's bias starts at the mean of these rows.
        first_outputs = targets if attack.starts_at_mean else targets * 0
        copy = blank_copy(start.spec, first_outputs, seed, start.device)
    recipe = attack.recipe + (start.pretrained.identity if start.pretrained else "")
    if fine_tune:
        _freeze_first_layers(copy.network)
        recipe += ", fine-tuned"
    training = TrainingRun(schedule, seed, progress, checkpoint, eval_mode=fine_tune)
    fit_copy(copy, images, targets, attack.objective, recipe, training)
    copy = copy.with_current_weights()
    return copy if targets is answers else _refit_head(copy, images, answers, progress)


def _freeze_first_layers(network: nn.Module) -> None:
    """Stop the first layers from training. They hold few weights, and take much of the time."""
    parameters = list(network.parameters())
    counts = np.cumsum([each.numel() for each in parameters])
    for parameter in parameters[: np.sum(counts <= _FROZEN_SHARE * counts[-1])]:
        parameter.requires_grad_(False)


def _ridge_regression(features: Floats, targets: Floats) -> OutputMap:
    ridge = fit_ridge(features, targets)
    return OutputMap(np.atleast_2d(ridge.coef_).T, np.atleast_1d(ridge.intercept_))


def _refit_head(
    copy: TorchEncoder, images: ImageSet, answers: Floats, progress: Progress
) -> TorchEncoder:
    """Return the copy with its last layer replaced by one that is fitted to the answers."""
    *body, (name, head) = copy.network.named_children()
    assert isinstance(head, nn.Linear)
    headless = TorchEncoder(
        copy.spec.model_copy(update={"dimension": head.in_features}),
        nn.Sequential(*(layer for _, layer in body)),
        name=copy.name,
        device=copy.device,
    )
    features = headless.embed(images, as_stage(progress, "Fitting the head"))
    new_head = _ridge_regression(features, answers)
    tensors = dict(copy.stored_tensors()) | {
        f"{name}.weight": torch.from_numpy(new_head.matrix.T).float(),
        f"{name}.bias": torch.from_numpy(new_head.offset).float(),
    }
    spec = copy.spec.model_copy(update={"dimension": new_head.dimension})
    return TorchEncoder.from_tensors(spec, tensors, name=copy.name, device=copy.device)
