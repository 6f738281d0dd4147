"""Thieves who train on answers that they have bought before, and those who know the scheme."""

from pathlib import Path

import numpy as np
import torch
from sklearn.linear_model import LinearRegression, RidgeCV

from benchmarks.cast import kept, thief_schedule
from encoderguard import Encoder, ImageSet, Schedule, load_encoder
from encoderguard.devices import resolve_device
from encoderguard.embeddings import principal_axes
from encoderguard.encoders.architectures import new_spec
from encoderguard.encoders.torch_encoder import TorchEncoder
from encoderguard.fingerprint.pixel_statistics import pixel_statistics, random_filters, thumbnails
from encoderguard.training.distillation import fit_copy, train_copy
from encoderguard.training.losses import mse
from encoderguard.training.objectives import on_plain_images

PRETRAINED = {
    "resnet18": ("hf:timm/resnet18.a1_in1k", 64),
    "dinov2-small": ("hf:facebook/dinov2-small", 70),
}
_FINE_TUNING = Schedule(epochs=2, batch_size=64, learning_rate=1e-3)
_PIXEL_FEATURES = 320  # Twice the mark's.


def pretrained_bundle(name: str, out: Path) -> Encoder:
    published, input_size = PRETRAINED[name]
    return kept(out / name, lambda: load_encoder(published).at_size(input_size))


def tiny_copy(images: ImageSet, answers: np.ndarray, seed: int) -> Encoder:
    spec, schedule = new_spec("tiny", images), thief_schedule(len(images))
    targets = answers.astype(np.float32)
    return train_copy(images, targets, spec, mse, schedule, seed=seed, device=resolve_device())


def with_new_head(backbone: TorchEncoder, images: ImageSet, answers: np.ndarray) -> TorchEncoder:
    """The best linear head there is: ridge regression, with a cross-validated penalty."""
    head = RidgeCV(np.logspace(-2, 4, 13)).fit(backbone.embed(images).astype(float), answers)
    spec = backbone.spec.model_copy(update={"head": "linear", "dimension": answers.shape[1]})
    added = {"head.weight": head.coef_, "head.bias": head.intercept_}
    tensors = dict(backbone.stored_tensors())
    tensors |= {key: torch.from_numpy(value).float() for key, value in added.items()}
    return TorchEncoder.from_tensors(spec, tensors, name="The copy", device=backbone.device)


def fine_tuned(copy: TorchEncoder, images: ImageSet, answers: np.ndarray, seed: int) -> Encoder:
    fit_copy(copy, images, answers, on_plain_images(mse), _FINE_TUNING, seed=seed, recipe="mse")
    return copy.as_trained()


def without_pixel_features(
    images: ImageSet, answers: np.ndarray, seed: int, *, spared: int = 0
) -> np.ndarray:
    """Regresses out the scheme's own kind of features, but along the `spared` leading axes."""
    filters = random_filters(np.random.default_rng(seed))
    statistics = pixel_statistics(thumbnails(np.stack(list(images))), filters)
    statistics /= statistics.std(axis=0) + 1e-3
    features = statistics @ principal_axes(statistics, _PIXEL_FEATURES)[1]
    centred = answers - answers.mean(axis=0)
    explained = LinearRegression().fit(features, centred).predict(features)
    axes = principal_axes(answers)[1][:, spared:]
    return answers - explained @ axes @ axes.T


def without_differences(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Two accounts' mean answer, less every direction in which they differ."""
    variances, axes = principal_axes(first - second)
    axes = axes[:, variances > 1e-6 * variances[0]]
    mean = (first + second) / 2
    return mean - (mean - mean.mean(axis=0)) @ axes @ axes.T


def whitening(copy: Encoder, images: ImageSet, seed: int) -> np.ndarray:
    """With a rotation after it, this is the linear map that keeps no angle at all."""
    variances, axes = principal_axes(copy.embed(images))
    rotation = np.linalg.qr(np.random.default_rng(seed).normal(size=(len(variances),) * 2))[0]
    return axes / np.sqrt(variances) @ rotation
