"""The `launder` command, which hides an encoder's origin as a thief would."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

import encoderguard
from encoderguard.errors import DataError, reported_as
from encoderguard.terminal import options
from encoderguard.terminal.output import show
from encoderguard.terminal.progress import run_with_progress

if TYPE_CHECKING:
    from encoderguard.arrays import Floats


def _read_map(text: str) -> "Floats | int":
    """Parse `--linear-map` as a dimension, or else as the file of a d×k matrix."""
    import numpy as np

    from encoderguard.images.readers.numpy_files import map_npy

    if text.isdecimal() and int(text):
        return int(text)
    with reported_as(DataError, "--linear-map takes a dimension above 0, or a d×k matrix in .npy"):
        matrix = map_npy(Path(text)).astype(np.float64, casting="same_kind")
        if matrix.ndim != 2 or not matrix.size or not np.isfinite(matrix).all():
            raise ValueError(f"{text} has the shape {matrix.shape}, or values that are not finite")
    return matrix


def launder(
    encoder: options.EncoderArgument,
    *,
    out: Annotated[Path, typer.Option(metavar="DIR", help="The bundle to write.")],
    prune: Annotated[
        float, typer.Option(metavar="SHARE", help="Zero this share of each layer's weights.")
    ] = 0,
    fine_tune: Annotated[
        str | None, typer.Option(metavar="DATA", help="Fine-tune on these images, with SimCLR.")
    ] = None,
    supervised: Annotated[
        bool, typer.Option("--supervised", help="Fine-tune on the images' labels instead.")
    ] = False,
    epochs: options.Epochs = 25,
    batch_size: options.BatchSize = 128,
    learning_rate: options.LearningRate = 0.0006,
    fit_on: Annotated[
        str | None, typer.Option(metavar="DATA", help="The images to fit the next two options on.")
    ] = None,
    keep_components: Annotated[
        int | None, typer.Option(min=1, help="Keep only this many leading principal components.")
    ] = None,
    whiten: Annotated[
        bool, typer.Option("--whiten", help="Whiten the embedding, and rotate it at random.")
    ] = False,
    linear_map: Annotated[
        str | None,
        typer.Option(metavar="K|FILE", help="A random map to K dimensions, or a d×k .npy matrix."),
    ] = None,
    shuffle: Annotated[bool, typer.Option("--shuffle", help="Permute the dimensions.")] = False,
    pad: Annotated[int, typer.Option(min=0, help="Insert this many zeros at random places.")] = 0,
    scale: Annotated[float, typer.Option(help="Multiply every value by this.")] = 1,
    shift: Annotated[float, typer.Option(help="Add this to every value, after --scale.")] = 0,
    seed: options.Seed = 0,
    device: options.Device = "auto",
    force: options.Force = False,
    skip_unreadable: options.SkipUnreadable = False,
    as_json: options.AsJson = False,
) -> None:
    """Disguise an encoder as a thief would, to see what a claim survives.

    The steps that you name are taken in the order of the options below.

    \b
    Example:
      encoderguard launder copy --shuffle --pad 64 --scale 3 --shift 1 --out laundered
    """
    from attacker_client.laundering.recipe import Recipe
    from encoderguard.encoders.bundle import check_bundle_output
    from workbench.operations.conversion import launder_encoder

    check_bundle_output(out, force=force)
    schedule = encoderguard.Schedule(epochs, batch_size, learning_rate)
    images, fitting_images = (
        None if data is None else encoderguard.load_images(data, skip_unreadable=skip_unreadable)
        for data in (fine_tune, fit_on)
    )
    recipe = Recipe(
        prune=prune,
        fine_tune=None if images is None else (images, schedule),
        supervised=supervised,
        fit_on=fitting_images,
        keep_components=keep_components,
        whiten=whiten,
        linear_map=None if linear_map is None else _read_map(linear_map),
        shuffle=shuffle,
        pad=pad,
        scale=scale,
        shift=shift,
    )
    with run_with_progress(seed, device, force) as run:
        laundered = launder_encoder(encoder, out, recipe, run=run)
    dimension = laundered.spec.dimension
    fields = {"out": str(out), "identity": laundered.identity, "dimension": dimension}
    show(fields, f"Wrote {out}, of dimension {dimension}.", as_json=as_json)
