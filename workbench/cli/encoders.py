"""`train`, `embed` and `evaluate`."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

import encoderguard
from encoderguard.errors import EncoderGuardError
from encoderguard.storage.files import atomic_write, check_output_file, exclusive_use
from encoderguard.terminal import options
from encoderguard.terminal.output import show
from encoderguard.terminal.progress import showing_progress

_MEASURES = {"accuracy": "Accuracy", "linear_probe": "Linear probe", "knn": "kNN"}


def train(
    data: options.DataArgument,
    *,
    out: Annotated[Path, typer.Option(metavar="DIR", help="The bundle to write.")],
    architecture: options.Architecture = "tiny",
    input_size: options.InputSize = None,
    epochs: options.Epochs = 100,
    batch_size: options.BatchSize = 128,
    learning_rate: options.LearningRate = 0.003,
    seed: options.Seed = 0,
    device: options.Device = "auto",
    force: options.Force = False,
    as_json: options.AsJson = False,
) -> None:
    """Train an encoder with SimCLR.

    Labels are not used. Run it again with the same arguments to resume.

    \b
    Example:
      encoderguard train 'sample[0:2000]' --out encoder --epochs 30
    """
    from encoderguard.encoders.bundle import check_bundle_output
    from encoderguard.training.checkpoint import Checkpoint

    check_bundle_output(out, force=force)
    images = encoderguard.load_images(data)
    checkpoint = Checkpoint.in_folder(out, force=force)
    with exclusive_use(out, "run"), showing_progress() as progress:
        encoder = encoderguard.train_simclr(
            images,
            encoderguard.Schedule(epochs, batch_size, learning_rate),
            architecture=architecture,
            input_size=input_size,
            seed=seed,
            device=device,
            checkpoint=checkpoint,
            progress=progress,
        )
        encoderguard.save_bundle(encoder, out, force=True)
        checkpoint.discard()
    fields = {"out": str(out), "identity": encoder.identity, "dimension": encoder.spec.dimension}
    show(fields, f"Trained {architecture} on {len(images):,} images: {out}", as_json=as_json)


def embed(
    encoder: options.EncoderArgument,
    data: options.DataArgument,
    *,
    out: Annotated[Path, typer.Option(metavar="FILE.npy", help="float32 N×d, in DATA's order.")],
    seed: options.UnusedSeed = 0,
    device: options.Device = "auto",
    force: options.Force = False,
    as_json: options.AsJson = False,
) -> None:
    """Write an encoder's embeddings of some images.

    \b
    Example:
      encoderguard embed encoder 'sample[0:100]' --out embeddings.npy
    """
    import numpy as np

    check_output_file(out, force=force)
    images = encoderguard.load_images(data)
    with showing_progress() as progress:
        embeddings = encoderguard.load_encoder(encoder, device=device).embed(images, progress)
    with atomic_write(out) as file:
        np.save(file, embeddings)
    count, dimension = embeddings.shape
    fields = {"out": str(out), "images": count, "dimension": dimension}
    show(fields, f"Wrote {count:,} embeddings of dimension {dimension}: {out}", as_json=as_json)


def evaluate(
    encoder: options.ModelArgument,
    *,
    train: Annotated[
        str | None,
        typer.Option(metavar="DATA", help="Labelled images to fit on. A classifier needs none."),
    ] = None,
    test: Annotated[str, typer.Option(metavar="DATA", help="Labelled images to score.")],
    seed: options.UnusedSeed = 0,
    device: options.Device = "auto",
    as_json: options.AsJson = False,
) -> None:
    """Measure an encoder by a linear probe and by kNN, and a classifier by its accuracy.

    \b
    Example:
      encoderguard evaluate encoder --train 'sample[0:5000]' --test 'sample[-2000:]'
    """
    from encoderguard.classifiers.head import find_head

    head = find_head(encoder)
    if train is None and not head:
        raise EncoderGuardError(f"{encoder} is no classifier, so give --train to fit a probe on.")
    train_set = None if train is None else encoderguard.load_images(train)
    test_set = encoderguard.load_images(test)
    loaded, figures = encoderguard.load_encoder(encoder, device=device), {}
    with showing_progress() as progress:
        if head:
            figures["accuracy"] = encoderguard.Classifier(loaded, head).accuracy(test_set, progress)
        if train_set is not None:
            figures |= asdict(encoderguard.evaluate(loaded, train_set, test_set, progress))
    lines = [f"{_MEASURES[name]}: {value:.1f}%" for name, value in figures.items()]
    show(figures, lines, as_json=as_json)
