"""`emma` and `coverage`, which fit a defence to an encoder."""

import shlex
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from rich.table import Table

import encoderguard
from encoderguard.defences.emma.settings import DEFAULT_MAX_DROP, DEFAULT_TIES, AdapterSettings
from encoderguard.errors import EncoderGuardError
from encoderguard.storage.files import check_output_file
from encoderguard.terminal import options
from encoderguard.terminal.output import figure, show, table
from encoderguard.terminal.progress import showing_progress
from workbench.cli.classifiers import learn_matrix

if TYPE_CHECKING:
    from encoderguard.defences.emma.adapter_search import AdapterResult

MaxDrop = Annotated[
    float, typer.Option(min=0, max=100, metavar="POINTS", help="What customers may lose.")
]


def _remarks(found: "AdapterResult", aim: AdapterSettings, is_labelled: bool) -> list[str]:
    probe, knn = found.clean.probe - found.adapted.probe, found.clean.knn - found.adapted.knn
    remarks = []
    if not is_labelled:
        remarks.append("Without usable labels, clusters of the embeddings stood in for classes.")
    if max(probe, knn if aim.neighbours else 0) > aim.max_drop:
        remarks.append("These images lose more than --max-drop. Lower it, or give more images.")
    if not aim.neighbours and (knn > aim.max_drop or found.adapted.recall < 0.5):
        remarks.append("It spoils search. If your customers search, add --keep-neighbours.")
    return [*remarks, "An adaptive thief can undo an adapter. `audit` measures how far."]


def emma(
    encoder: options.ModelArgument,
    data: options.DataArgument,
    *,
    out: Annotated[Path, typer.Option(metavar="DIR", help="For the adapter or matrix.")],
    max_drop: MaxDrop = DEFAULT_MAX_DROP,
    keep_neighbours: Annotated[
        bool,
        typer.Option("--keep-neighbours", help="Hold kNN to --max-drop, and not the probe alone."),
    ] = False,
    adaptive: Annotated[
        bool, typer.Option("--adaptive", help="Train against a thief who whitens the answers.")
    ] = False,
    offset: Annotated[bool, typer.Option(help="Allow a long constant in every answer.")] = True,
    ties: Annotated[
        int | None,
        typer.Option(
            min=1, help=f"For a classifier: how many classes nearly tie. By default {DEFAULT_TIES}."
        ),
    ] = None,
    effort: options.Effort = 1.0,
    seed: options.Seed = 0,
    device: options.Device = "auto",
    force: options.Force = False,
    as_json: options.AsJson = False,
) -> None:
    """Learn a change that keeps answers useful to customers, and poor to train a copy on.

    For a classifier it is EMMA's transition matrix (Wu et al., 2024). For an encoder it is an
    adapter, which is our reconstruction. DATA is images like your customers', with labels if you
    have them.

    \b
    Example:
      encoderguard emma encoder photos --out adapter --max-drop 3 --keep-neighbours
    """
    aim = AdapterSettings(
        max_drop=max_drop, neighbours=keep_neighbours, adaptive=adaptive, offset=offset
    )
    from encoderguard.classifiers.head import find_head

    if find_head(encoder):
        if aim != AdapterSettings(max_drop=max_drop):
            raise EncoderGuardError(
                f"{encoder} is a classifier. Drop --keep-neighbours, --adaptive and --no-offset."
            )
        learn_matrix(
            encoder,
            data,
            out,
            max_drop=max_drop,
            ties=ties or DEFAULT_TIES,
            effort=effort,
            seed=seed,
            device=device,
            force=force,
            as_json=as_json,
        )
        return
    if ties:
        raise EncoderGuardError(f"--ties is for a classifier, and {encoder} is not one.")
    from encoderguard.defences.emma.adapter import ADAPTER_FILE
    from encoderguard.defences.emma.adapter_search import find_adapter
    from encoderguard.defences.owner_sample import OwnerSample

    check_output_file(out / ADAPTER_FILE, force=force)
    images = encoderguard.load_images(data)
    loaded = encoderguard.load_encoder(encoder, device=device)
    with showing_progress() as progress:
        owned = OwnerSample.of(loaded, images, seed, progress)
        found = find_adapter(owned, aim, effort, seed, loaded.device, progress)
    found.adapter.write(out / ADAPTER_FILE, mode=0o600)
    rows = [
        [name, figure(each.probe, 1), figure(each.knn, 1), figure(each.recall, 2)]
        for name, each in (("Clean", found.clean), ("Adapted", found.adapted))
    ]
    text: list[str | Table] = [
        f"On {found.images:,} images that neither the training nor the search saw:",
        table(["Answers", "Probe %", "kNN %", "Recall@10"], rows),
        *_remarks(found, aim, owned.is_labelled),
        f"Next: encoderguard {shlex.join(['serve', '--encoder', encoder, '--emma', str(out)])}",
    ]
    fields = {"out": str(out), "identity": found.adapter.identity, "labelled": owned.is_labelled}
    show(fields | found.model_dump(mode="json", exclude={"adapter"}), text, as_json=as_json)


def coverage(
    encoder: options.EncoderArgument,
    data: options.DataArgument,
    *,
    out: Annotated[Path, typer.Option(metavar="FILE", help="The buckets and their noise.")],
    queries: Annotated[
        int, typer.Option(min=1, help="How many a narrow customer can send and be spared.")
    ] = 10_000,
    seed: options.Seed = 0,
    device: options.Device = "auto",
    force: options.Force = False,
    as_json: options.AsJson = False,
) -> None:
    """Calibrate the coverage defence, which tells narrow customers from broad thieves.

    DATA is images from all your customers' tasks, with labels if you have them.

    \b
    Example:
      encoderguard coverage encoder photos --out coverage.json
    """
    from encoderguard.defences.coverage.calibration import calibrate
    from encoderguard.defences.owner_sample import OwnerSample

    check_output_file(out, force=force)
    images = encoderguard.load_images(data)
    with showing_progress() as progress:
        owned = OwnerSample.of(
            encoderguard.load_encoder(encoder, device=device), images, seed, progress
        )
    calibrated = calibrate(owned, queries, seed)
    (grid := calibrated.grid).write(out, mode=0o600)
    lines = [
        f"An account is spared until it fills {grid.spared:.0%} of {len(grid.centres)} buckets."
    ]
    if calibrated.broad_queries:
        lines.append(
            f"Images from all of {data} pass that after {calibrated.broad_queries:,} queries."
        )
    if not calibrated.separates:
        lines.append(
            f"So can a narrow customer within {queries:,}: these buckets do not tell the two "
            "apart. Give more images, or use it as a warning alone."
        )
    serving = ["serve", "--encoder", encoder, "--defence", f"coverage-warning:{out}"]
    lines.append(f"Next: encoderguard {shlex.join(serving)}")
    fields = {
        "out": str(out),
        "buckets": len(grid.centres),
        "spared": grid.spared,
        "broad_queries": calibrated.broad_queries,
        "separates": calibrated.separates,
    }
    show(fields, lines, as_json=as_json)
