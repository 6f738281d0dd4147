"""`classifier`, and what `emma` does with one."""

import shlex
from pathlib import Path
from typing import Annotated

import typer
from rich.table import Table

import encoderguard
from encoderguard.storage.files import check_output_file, exclusive_use
from encoderguard.terminal import options
from encoderguard.terminal.output import figure, show, table
from encoderguard.terminal.progress import showing_progress

_EPOCHS = 10


def classifier(
    encoder: options.EncoderArgument,
    data: options.DataArgument,
    *,
    out: Annotated[Path, typer.Option(metavar="DIR", help="For the encoder with its head.")],
    fine_tune: Annotated[
        bool, typer.Option("--fine-tune", help="Train the encoder too, and not the head alone.")
    ] = False,
    epochs: Annotated[
        int | None,
        typer.Option(min=1, help=f"Of --fine-tune, which it implies. By default {_EPOCHS}."),
    ] = None,
    batch_size: options.BatchSize = 128,
    learning_rate: options.LearningRate = 0.0003,
    seed: options.Seed = 0,
    device: options.Device = "auto",
    force: options.Force = False,
    as_json: options.AsJson = False,
) -> None:
    """Fit a classifier on top of an encoder, from labelled images.

    Run it again with the same arguments to resume fine-tuning.

    \b
    Example:
      encoderguard classifier encoder 'sample[0:8000]' --out classifier
    """
    from encoderguard.classifiers.classifier import check_classifier_output
    from encoderguard.training.checkpoint import Checkpoint

    check_classifier_output(out, force=force)
    is_tuned = fine_tune or epochs is not None
    schedule = encoderguard.Schedule(epochs or _EPOCHS, batch_size, learning_rate)
    images, checkpoint = encoderguard.load_images(data), Checkpoint.in_folder(out, force=force)
    with exclusive_use(out, "run"), showing_progress() as progress:
        fitted = encoderguard.fit_classifier(
            encoderguard.load_encoder(encoder, device=device),
            images,
            schedule if is_tuned else None,
            seed=seed,
            checkpoint=checkpoint,
            progress=progress,
        )
        fitted.save(out, force=True)
        checkpoint.discard()
    head, done = fitted.head, "Fine-tuned" if is_tuned else "Fitted"
    lines = [
        f"{done} a classifier of {len(head.classes):,} classes on {len(images):,} images: {out}",
        f"Next: encoderguard {shlex.join(['evaluate', str(out), '--test', 'DATA'])}",
    ]
    show(
        {"out": str(out), "identity": head.identity, "classes": head.classes},
        lines,
        as_json=as_json,
    )


def learn_matrix(
    place: str,
    data: str,
    out: Path,
    *,
    max_drop: float,
    ties: int,
    effort: float,
    seed: int,
    device: str,
    force: bool,
    as_json: bool,
) -> None:
    from encoderguard.defences.emma.transition import TRANSITION_FILE
    from encoderguard.defences.emma.transition_search import find_transition

    check_output_file(out / TRANSITION_FILE, force=force)
    images, loaded = (
        encoderguard.load_images(data),
        encoderguard.load_classifier(place, device=device),
    )
    with showing_progress() as progress:
        found = find_transition(loaded, images, max_drop, ties, effort, seed, progress)
    found.transition.write(out / TRANSITION_FILE, mode=0o600)
    cost, measure = found.cost, "Accuracy %" if found.labelled else "Same top label %"
    rows = [
        ["Clean", figure(cost.accuracy + cost.drop, 1), figure(0, 2)],
        ["With the matrix", figure(cost.accuracy, 1), figure(cost.l1, 2)],
    ]
    text: list[str | Table] = [
        f"On {found.images:,} images that neither the training nor the search saw:",
        table(["Answers", measure, "ℓ1 change"], rows),
    ]
    if cost.drop > max_drop:
        text.append("These images lose more than --max-drop. Lower it, or give more images.")
    if found.ties > 1:
        text.append(
            f"Classes nearly tie in groups of {found.ties}, so an answer no longer says how sure "
            "it is. --ties 1 keeps more of that, and stops less."
        )
    text += [
        "A thief who trains on the top label, or inverts the matrix, undoes it. See `audit`.",
        f"Next: encoderguard {shlex.join(['serve', '--classifier', place, '--emma', str(out)])}",
    ]
    fields = {"out": str(out), "identity": found.transition.identity}
    show(fields | found.model_dump(mode="json", exclude={"transition"}), text, as_json=as_json)
