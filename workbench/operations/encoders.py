"""Making encoders and classifiers, and measuring them.

Images are named as `load_images` takes them, and encoders as `load_encoder` does.

Functions that need scikit-learn are reached through `encoderguard`, which imports them on first
use, so that `train` and `embed` do not wait for it.
"""

from dataclasses import asdict, dataclass
from pathlib import Path

import numpy as np

import encoderguard
from encoderguard.arrays import Floats
from encoderguard.classifiers.classifier import Classifier, check_classifier_output
from encoderguard.classifiers.head import find_head
from encoderguard.encoders.bundle import check_bundle_output, save_bundle
from encoderguard.encoders.loader import load_encoder
from encoderguard.errors import EncoderGuardError
from encoderguard.images.image_set import ImageSet
from encoderguard.images.loader import load_images
from encoderguard.run_options import RunOptions
from encoderguard.storage.files import atomic_write, check_output_file, exclusive_use
from encoderguard.training.checkpoint import Checkpoint
from encoderguard.training.loop import Schedule
from encoderguard.training.simclr import train_simclr


@dataclass(frozen=True)
class TrainedEncoder:
    """A newly trained bundle's identity and dimension, and the number of its training images."""

    identity: str
    dimension: int
    images: int


def train_encoder(
    data: str | Path,
    out: Path,
    schedule: Schedule,
    *,
    architecture: str = "tiny",
    input_size: int | None = None,
    run: RunOptions,
) -> TrainedEncoder:
    """Train a SimCLR encoder into the bundle `out`, resuming from any checkpoint there."""
    check_bundle_output(out, force=run.force)
    images = load_images(data, skip_unreadable=run.skip_unreadable)
    checkpoint = Checkpoint.in_folder(out, force=run.force)
    with exclusive_use(out, "run"):
        encoder = train_simclr(
            images,
            schedule,
            architecture=architecture,
            input_size=input_size,
            seed=run.seed,
            device=run.device,
            checkpoint=checkpoint,
            progress=run.progress,
        )
        save_bundle(encoder, out, force=True)
        checkpoint.discard()
    return TrainedEncoder(encoder.identity, encoder.spec.dimension, len(images))


def train_classifier(
    encoder: str | Path,
    data: str | Path,
    out: Path,
    fine_tuning: Schedule | None,
    *,
    run: RunOptions,
) -> tuple[Classifier, int]:
    """Fit a classifier into the folder `out`, and return it with the number of training images.

    Without a schedule for `fine_tuning`, the encoder is frozen and only the head is fitted.
    """
    check_classifier_output(out, force=run.force)
    images = _load_labelled(data, run)
    checkpoint = Checkpoint.in_folder(out, force=run.force)
    with exclusive_use(out, "run"):
        loaded = load_encoder(encoder, device=run.device)
        classifier = encoderguard.fit_classifier(
            loaded, images, fine_tuning, seed=run.seed, checkpoint=checkpoint, progress=run.progress
        )
        classifier.save(out, force=True)
        if fine_tuning:  # Otherwise a file of the checkpoint's name is not this run's.
            checkpoint.discard()
    return classifier, len(images)


def write_embeddings(encoder: str, data: str, out: Path, *, run: RunOptions) -> Floats:
    """Save an encoder's N×d embeddings of some images as the `.npy` file `out`, and return them."""
    check_output_file(out, force=run.force)
    images = load_images(data, skip_unreadable=run.skip_unreadable)
    embeddings = load_encoder(encoder, device=run.device).embed(images, run.progress)
    with atomic_write(out) as file:
        np.save(file, embeddings)
    return embeddings


def evaluate_model(
    model: str | Path, *, train: str | None, test: str, run: RunOptions
) -> dict[str, float]:
    """Measure an encoder or a classifier on labelled images, in percent.

    A classifier gets `accuracy`. Given `train`, either kind gets `linear_probe` and `knn`.
    """
    head = find_head(model)
    if train is None and not head:
        raise EncoderGuardError(f"{model} is no classifier, so give --train to fit a probe on.")
    train_images = None if train is None else _load_labelled(train, run)
    test_images, encoder = _load_labelled(test, run), load_encoder(model, device=run.device)
    figures = {}
    if head:
        figures["accuracy"] = Classifier(encoder, head).accuracy(test_images, run.progress)
    if train_images is not None:
        figures |= asdict(encoderguard.evaluate(encoder, train_images, test_images, run.progress))
    return figures


def _load_labelled(data: str | Path, run: RunOptions) -> ImageSet:
    return load_images(data, skip_unreadable=run.skip_unreadable).labelled()
