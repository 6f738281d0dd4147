"""Fitting a linear head to an encoder, and fine-tuning the two together."""

import heapq

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from encoderguard.arrays import Floats, Indices
from encoderguard.classifiers.classifier import Classifier
from encoderguard.classifiers.head import Head
from encoderguard.embeddings import require_informative
from encoderguard.encoders.encoder import Encoder, normalise, warn_of_dropped_text_tower
from encoderguard.encoders.torch_encoder import TorchEncoder
from encoderguard.errors import DataError, EncoderError
from encoderguard.evaluation import fit_probe
from encoderguard.images.augmentation import shift_and_flip
from encoderguard.images.image_set import ImageSet
from encoderguard.images.tensors import to_tensor
from encoderguard.progress import Progress, silent
from encoderguard.training.checkpoint import Checkpoint, recipe_hash
from encoderguard.training.loop import Schedule, TrainingRun, fit

_SEEN_HASHES = 64  # How many of the training images' hashes a head keeps.


def fit_classifier(
    encoder: Encoder,
    images: ImageSet,
    fine_tuning: Schedule | None = None,
    *,
    seed: int = 0,
    checkpoint: Checkpoint | None = None,
    progress: Progress = silent,
) -> Classifier:
    """Fit a classifier to labelled images, with a linear probe on the embeddings as its head.

    With a `fine_tuning` schedule, the head and a copy of the encoder are then trained together.
    That copy has no text tower. `encoder` itself is left as it was.
    """
    labels = images.require_labels()
    _, examples, targets = np.unique(labels, return_index=True, return_inverse=True)
    classes = tuple(images.select(examples).class_names())
    if len(classes) < 2:
        raise DataError(f"{images.name} holds one class, and a classifier needs at least two.")
    if fine_tuning and not isinstance(encoder, TorchEncoder):
        raise EncoderError(f"{encoder.name} is an ONNX bundle, which cannot be fine-tuned.")
    embeddings = encoder.embed(images, progress)
    require_informative(embeddings, encoder.name)
    probe = _probe_as_module(embeddings, targets)
    if fine_tuning and isinstance(encoder, TorchEncoder):
        training = TrainingRun(fine_tuning, seed, progress, checkpoint)
        encoder = _fine_tune(encoder, probe, images, targets, training)
    weight, bias = _weight_and_bias(probe)
    seen = heapq.nsmallest(_SEEN_HASHES, set(images.hashes()))
    head = Head(
        encoder_identity=encoder.identity, classes=classes, weight=weight, bias=bias, seen=seen
    )
    return Classifier(encoder, head)


def _probe_as_module(embeddings: Floats, targets: Indices) -> nn.Sequential:
    """Fit a linear probe, and return it as a batch norm followed by a linear layer.

    The batch norm does the standardising, so it keeps up with embeddings that are being trained.
    """
    scaler, regression = fit_probe(embeddings, targets)
    weight, bias = regression.coef_, regression.intercept_
    if len(bias) == 1:  # scikit-learn gives two classes one logit.
        weight, bias = np.concatenate([-weight, weight]) / 2, np.concatenate([-bias, bias]) / 2
    variances = scaler.scale_**2
    norm = nn.BatchNorm1d(len(variances), eps=1e-4 * scaler.var_.mean(), affine=False)
    head = nn.Sequential(norm, nn.utils.skip_init(nn.Linear, len(variances), len(bias)))
    values = {
        "0.running_mean": scaler.mean_,
        "0.running_var": variances,
        "1.weight": weight * np.sqrt(1 + norm.eps / variances),
        "1.bias": bias,
    }
    head.load_state_dict(head.state_dict() | {k: torch.from_numpy(v) for k, v in values.items()})
    return head


def _weight_and_bias(head: nn.Sequential) -> tuple[Floats, Floats]:
    """Fold the head's batch norm into its linear layer, as a d×K weight and K biases."""
    mean, variance, _, weight, bias = (v.cpu().double().numpy() for v in head.state_dict().values())
    scaled = weight.T / np.sqrt(variance + head[0].eps)[:, None]
    return scaled, bias - mean @ scaled


def _fine_tune(
    encoder: TorchEncoder,
    head: nn.Module,
    images: ImageSet,
    targets: Indices,
    training: TrainingRun,
) -> TorchEncoder:
    """Train the head in place together with a copy of the encoder, and return that copy."""
    warn_of_dropped_text_tower(encoder, "Fine-tuning")
    tuned = encoder.with_current_weights()
    preprocessing, device = encoder.spec.preprocessing, encoder.device
    network = nn.Sequential(tuned.network, head.to(device))
    pixels = preprocessing.prepare_all(images, training.progress)

    def batch_loss(batch: Indices, generator: torch.Generator) -> Tensor:
        views = shift_and_flip(to_tensor(pixels[batch], device), generator)
        wanted = torch.from_numpy(targets[batch]).to(device)
        return functional.cross_entropy(network(normalise(views, preprocessing)), wanted)

    recipe = recipe_hash("classifier", encoder.identity, pixels, targets)
    fit(network, batch_loss, len(pixels), recipe, training)
    return tuned.with_current_weights()
