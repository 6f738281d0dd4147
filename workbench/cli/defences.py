"""The `emma` and `coverage` commands, which fit a defence to a model."""

import shlex
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from rich.table import Table

from encoderguard.defences.emma.settings import DEFAULT_MAX_DROP, DEFAULT_TIES, AdapterSettings
from encoderguard.terminal import options
from encoderguard.terminal.output import format_number, show, table
from encoderguard.terminal.progress import run_with_progress

if TYPE_CHECKING:
    from encoderguard.defences.emma.transition_search import TransitionResult
    from workbench.operations.defences import FittedAdapter

_OVER_MAX_DROP = "These images lose more than --max-drop. Lower it, or give more images."

MaxDrop = Annotated[
    float,
    typer.Option(
        min=0, max=100, metavar="POINTS", help="The points of accuracy that customers may lose."
    ),
]


def emma(
    encoder: options.ModelArgument,
    data: options.DataArgument,
    *,
    out: Annotated[
        Path, typer.Option(metavar="DIR", help="The folder to write the adapter or matrix to.")
    ],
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
    skip_unreadable: options.SkipUnreadable = False,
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
    from workbench.operations.defences import FittedAdapter, fit_emma

    settings = AdapterSettings(
        max_drop=max_drop, neighbours=keep_neighbours, adaptive=adaptive, offset=offset
    )
    with run_with_progress(seed, device, force, skip_unreadable) as run:
        result = fit_emma(encoder, data, out, settings, ties=ties, effort=effort, run=run)
    if isinstance(result, FittedAdapter):
        identity, flag = result.adapter.identity, "--encoder"
        description = _describe_adapter(result, settings)
    else:
        identity, flag = result.transition.identity, "--classifier"
        description = _describe_matrix(result, max_drop)
    text = [
        f"On {result.images:,} images that neither the training nor the search saw:",
        *description,
        f"Next: encoderguard {shlex.join(['serve', flag, encoder, '--emma', str(out)])}",
    ]
    figures = result.model_dump(mode="json", exclude={"adapter", "transition"})
    show({"out": str(out), "identity": identity} | figures, text, as_json=as_json)


def _describe_adapter(result: "FittedAdapter", settings: AdapterSettings) -> Iterator[str | Table]:
    clean, adapted = result.clean, result.adapted
    rows = [
        [name, f"{each.probe:.1f}", f"{each.knn:.1f}", f"{each.recall:.2f}"]
        for name, each in (("Clean", clean), ("Adapted", adapted))
    ]
    yield table(["Answers", "Probe %", "kNN %", "Recall@10"], rows)
    probe_drop, knn_drop = clean.probe - adapted.probe, clean.knn - adapted.knn
    if not result.labelled:
        yield "Without usable labels, clusters of the embeddings stood in for classes."
    if max(probe_drop, knn_drop if settings.neighbours else 0) > settings.max_drop:
        yield _OVER_MAX_DROP
    if not settings.neighbours and (knn_drop > settings.max_drop or adapted.recall < 0.5):
        yield "This adapter spoils search. If your customers search, add --keep-neighbours."
    yield "An adaptive thief can undo an adapter. `audit` measures how far."


def _describe_matrix(result: "TransitionResult", max_drop: float) -> Iterator[str | Table]:
    cost, measure = result.cost, "Accuracy %" if result.labelled else "Same top label %"
    rows = [
        ["Clean", format_number(cost.accuracy + cost.drop, 1), format_number(0, 2)],
        ["With the matrix", format_number(cost.accuracy, 1), format_number(cost.l1, 2)],
    ]
    yield table(["Answers", measure, "ℓ1 change"], rows)
    if cost.drop > max_drop:
        yield _OVER_MAX_DROP
    if result.ties > 1:
        yield (
            f"Classes nearly tie in groups of {result.ties}, so an answer no longer says how sure "
            "it is. --ties 1 keeps more of the confidence, and hinders thieves less."
        )
    yield "A thief who trains on the top label, or inverts the matrix, undoes it. See `audit`."


def coverage(
    encoder: options.EncoderArgument,
    data: options.DataArgument,
    *,
    out: Annotated[
        Path, typer.Option(metavar="FILE", help="The coverage file to write, for `serve`.")
    ],
    queries: Annotated[
        int, typer.Option(min=1, help="How many images a narrow customer can send without noise.")
    ] = 10_000,
    seed: options.Seed = 0,
    device: options.Device = "auto",
    force: options.Force = False,
    skip_unreadable: options.SkipUnreadable = False,
    as_json: options.AsJson = False,
) -> None:
    """Calibrate the coverage defence, which tells narrow customers from broad thieves.

    DATA is images from all your customers' tasks, with labels if you have them.

    \b
    Example:
      encoderguard coverage encoder photos --out coverage.json
    """
    from workbench.operations.defences import calibrate_coverage

    with run_with_progress(seed, device, force, skip_unreadable) as run:
        calibrated = calibrate_coverage(encoder, data, out, queries=queries, run=run)
    grid = calibrated.grid
    lines = [
        f"An account is spared until it fills {grid.spared:.0%} of {len(grid.centres)} buckets."
    ]
    if calibrated.broad_queries:
        lines.append(
            f"Images from all of {data} pass that after {calibrated.broad_queries:,} queries."
        )
    if not calibrated.separates:
        lines.append(
            f"A narrow customer can pass that share within {queries:,} queries, so these buckets "
            "do not tell one from a thief. Give more images, or use coverage as a warning alone."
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
