"""The `train`, `embed`, `evaluate` and `classifier` commands."""

import shlex
from pathlib import Path
from typing import Annotated

import typer

import encoderguard
from encoderguard.terminal import options
from encoderguard.terminal.output import show
from encoderguard.terminal.progress import run_with_progress

_FINE_TUNING_EPOCHS = 10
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
    skip_unreadable: options.SkipUnreadable = False,
    as_json: options.AsJson = False,
) -> None:
    """Train an encoder with SimCLR.

    Labels are not used. Run it again with the same arguments to resume.

    \b
    Example:
      encoderguard train 'sample[0:2000]' --out encoder --epochs 30
    """
    from workbench.operations.encoders import train_encoder

    schedule = encoderguard.Schedule(epochs, batch_size, learning_rate)
    with run_with_progress(seed, device, force, skip_unreadable) as run:
        trained = train_encoder(
            data, out, schedule, architecture=architecture, input_size=input_size, run=run
        )
    fields = {"out": str(out), "identity": trained.identity, "dimension": trained.dimension}
    show(fields, f"Trained {architecture} on {trained.images:,} images: {out}", as_json=as_json)


def embed(
    encoder: options.EncoderArgument,
    data: options.DataArgument,
    *,
    out: Annotated[
        Path,
        typer.Option(metavar="FILE.npy", help="The file to write: float32 N×d, in DATA's order."),
    ],
    seed: options.UnusedSeed = 0,
    device: options.Device = "auto",
    force: options.Force = False,
    skip_unreadable: options.SkipUnreadable = False,
    as_json: options.AsJson = False,
) -> None:
    """Write an encoder's embeddings of some images.

    \b
    Example:
      encoderguard embed encoder 'sample[0:100]' --out embeddings.npy
    """
    from workbench.operations.encoders import write_embeddings

    with run_with_progress(device=device, force=force, skip_unreadable=skip_unreadable) as run:
        embeddings = write_embeddings(encoder, data, out, run=run)
    count, dimension = embeddings.shape
    fields = {"out": str(out), "images": count, "dimension": dimension}
    show(fields, f"Wrote {count:,} embeddings of dimension {dimension}: {out}", as_json=as_json)


def evaluate(
    encoder: options.ModelArgument,
    *,
    train: Annotated[
        str | None,
        typer.Option(
            metavar="DATA", help="Labelled images to fit the probe on. A classifier needs none."
        ),
    ] = None,
    test: Annotated[str, typer.Option(metavar="DATA", help="Labelled images to score.")],
    seed: options.UnusedSeed = 0,
    device: options.Device = "auto",
    skip_unreadable: options.SkipUnreadable = False,
    as_json: options.AsJson = False,
) -> None:
    """Measure an encoder by a linear probe and by kNN, and a classifier by its accuracy.

    \b
    Example:
      encoderguard evaluate encoder --train 'sample[0:5000]' --test 'sample[-2000:]'
    """
    from workbench.operations.encoders import evaluate_model

    with run_with_progress(device=device, skip_unreadable=skip_unreadable) as run:
        figures = evaluate_model(encoder, train=train, test=test, run=run)
    lines = [f"{_MEASURES[name]}: {value:.1f}%" for name, value in figures.items()]
    show(figures, lines, as_json=as_json)


def classifier(
    encoder: options.EncoderArgument,
    data: options.DataArgument,
    *,
    out: Annotated[
        Path, typer.Option(metavar="DIR", help="The folder to write the classifier to.")
    ],
    fine_tune: Annotated[
        bool, typer.Option("--fine-tune", help="Train the encoder too, and not the head alone.")
    ] = False,
    epochs: Annotated[
        int | None,
        typer.Option(
            min=1,
            help=f"Epochs of fine-tuning, by default {_FINE_TUNING_EPOCHS}. Implies --fine-tune.",
        ),
    ] = None,
    batch_size: options.BatchSize = 128,
    learning_rate: options.LearningRate = 0.0003,
    seed: options.Seed = 0,
    device: options.Device = "auto",
    force: options.Force = False,
    skip_unreadable: options.SkipUnreadable = False,
    as_json: options.AsJson = False,
) -> None:
    """Fit a classifier on top of an encoder, from labelled images.

    Run it again with the same arguments to resume fine-tuning.

    \b
    Example:
      encoderguard classifier encoder 'sample[0:8000]' --out classifier
    """
    from workbench.operations.encoders import train_classifier

    schedule = encoderguard.Schedule(epochs or _FINE_TUNING_EPOCHS, batch_size, learning_rate)
    fine_tuning = schedule if fine_tune or epochs is not None else None
    with run_with_progress(seed, device, force, skip_unreadable) as run:
        fitted, images = train_classifier(encoder, data, out, fine_tuning, run=run)
    head, verb = fitted.head, "Fine-tuned" if fine_tuning else "Fitted"
    lines = [
        f"{verb} a classifier of {len(head.classes):,} classes on {images:,} images: {out}",
        f"Next: encoderguard {shlex.join(['evaluate', str(out), '--test', 'DATA'])}",
    ]
    fields = {"out": str(out), "identity": head.identity, "classes": head.classes}
    show(fields, lines, as_json=as_json)
