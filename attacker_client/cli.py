"""The `steal` command: its options, and what it prints."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from attacker_client.adaptive.tactics import DEFAULT_ATTACK, Alignment, Comparison, Tactics
from encoderguard.api.routes import RemoteFormat
from encoderguard.terminal import options
from encoderguard.terminal.output import show
from encoderguard.terminal.progress import run_with_progress

ATTACK_HELP = (
    "How the copy is trained. For an encoder: principal, neighbours, cont-steal, stolen-encoder, "
    "mse, infonce, or your own as MODULE:OBJECT. For a classifier: knockoff, top-label, invert, "
    "maze, dfms, or on-probabilities:MODULE:OBJECT."
)
Architecture = Annotated[
    str,
    typer.Option(
        "--arch", help="The copy's architecture, as for `train`, or an ENCODER to start from."
    ),
]
Epochs = Annotated[
    int | None,
    typer.Option(
        min=0, help="By default 30 (4 for maze, dfms and --fine-tune), and more for few queries."
    ),
]


def steal(
    *,
    url: Annotated[str, typer.Option(help="The address of the service to copy.")],
    key: Annotated[
        str | None,
        typer.Option(envvar="ENCODERGUARD_KEY", help="Your key for the server, if it needs one."),
    ] = None,
    form: Annotated[
        RemoteFormat, typer.Option("--format", help="The format of the server's API.")
    ] = "encoderguard",
    model: Annotated[
        str | None, typer.Option(metavar="NAME", help="The model to copy, of the server's models.")
    ] = None,
    queries: Annotated[
        str | None,
        typer.Option(metavar="DATA", help=f"{options.DATA_HELP} maze and dfms need none."),
    ] = None,
    budget: Annotated[int, typer.Option(min=2, help="The most images to send.")],
    out: Annotated[
        Path, typer.Option(metavar="DIR", help="The folder for the copy and its answers.")
    ],
    attack: Annotated[str, typer.Option(help=ATTACK_HELP)] = DEFAULT_ATTACK,
    architecture: Architecture = "tiny",
    input_size: options.InputSize = None,
    fine_tune: Annotated[
        bool, typer.Option("--fine-tune", help="Adapt the later layers of a pretrained --arch.")
    ] = False,
    other_key: Annotated[
        list[str] | None,
        typer.Option(
            envvar="ENCODERGUARD_OTHER_KEY", help="Another account's key, to share the queries."
        ),
    ] = None,
    compare_accounts: Annotated[
        Comparison | None,
        typer.Option(
            help="Buy each image with every account, and average the answers. drop also removes "
            "the directions in which they differ, and regress what the differences predict."
        ),
    ] = None,
    max_differences: Annotated[
        int | None, typer.Option(min=1, help="Use at most this many of those directions.")
    ] = None,
    views: Annotated[
        int, typer.Option(min=1, help="Send this many views of each image: itself, then crops.")
    ] = 1,
    average_views: Annotated[
        bool, typer.Option("--average-views", help="Train on the mean answer to an image's views.")
    ] = False,
    repeats: Annotated[
        int, typer.Option(min=1, help="Send each view this many times, and average the answers.")
    ] = 1,
    jitter: Annotated[
        int, typer.Option(min=0, max=255, help="The most by which a repeat changes a pixel value.")
    ] = Tactics.jitter,
    discard_noisy: Annotated[
        bool, typer.Option("--discard-noisy", help="Leave out answers unlike the first ones.")
    ] = False,
    regress_pixels: Annotated[
        int | None,
        typer.Option(min=0, help="Regress out pixel features, sparing this many leading axes."),
    ] = None,
    regress_curves: Annotated[
        int | None,
        typer.Option(min=1, help="Regress out smooth functions of this many leading components."),
    ] = None,
    drop_directions: Annotated[
        int, typer.Option(min=0, help="Remove this many of the answers' largest directions.")
    ] = 0,
    keep_directions: Annotated[
        int | None, typer.Option(min=1, help="Keep only this many of the largest directions left.")
    ] = None,
    whiten: Annotated[bool, typer.Option("--whiten", help="Whiten the answers.")] = False,
    teacher: Annotated[
        str | None,
        typer.Option(metavar="ENCODER", help="A public encoder, for the next three options."),
    ] = None,
    cse: Annotated[
        int, typer.Option(min=0, help="Remove this many directions of the suspicious answers.")
    ] = 0,
    teacher_share: Annotated[
        float, typer.Option(metavar="SHARE", help="Mix this much of the teacher into each answer.")
    ] = 0,
    stolen_share: Annotated[
        float,
        typer.Option(
            metavar="SHARE",
            help="Make the bought images this share of all. The teacher labels the others.",
        ),
    ] = 1,
    align: Annotated[
        Alignment | None,
        typer.Option(help="How the teacher is mapped to the answers. By default, by rotation."),
    ] = None,
    epochs: Epochs = None,
    batch_size: options.BatchSize = 128,
    learning_rate: Annotated[
        float | None,
        typer.Option(
            help="By default 0.01, 0.0003 from pretrained weights, and 0.0005 to fine-tune."
        ),
    ] = None,
    seed: options.Seed = 0,
    device: options.Device = "auto",
    force: options.Force = False,
    skip_unreadable: options.SkipUnreadable = False,
    as_json: options.AsJson = False,
) -> None:
    """Copy an encoder or a classifier through its API. Only for services that you own or may test.

    Run it again with the same --out to resume. No image is paid for twice, except with a warning:
    in another --format than encoderguard, an interrupted request must be bought again.

    \b
    Example:
      encoderguard steal --url http://127.0.0.1:8000 --key $KEY \\
        --queries sample --budget 2000 --out copy
    """
    from attacker_client.steal import TheftSettings, steal_from_url

    tactics = Tactics(
        views,
        repeats,
        jitter,
        discard_noisy,
        drop_directions,
        whiten,
        keep_directions,
        average_views=average_views,
        compare_accounts=compare_accounts,
        max_differences=max_differences,
        regress_pixels=regress_pixels,
        regress_curves=regress_curves,
        teacher=teacher,
        cse=cse,
        teacher_share=teacher_share,
        stolen_share=stolen_share,
        align=align,
    )
    settings = TheftSettings(
        budget,
        attack,
        architecture,
        input_size,
        tactics,
        epochs,
        batch_size,
        learning_rate,
        fine_tune,
    )
    keys = [each for each in (key, *(other_key or ())) if each is not None]
    with run_with_progress(seed, device, force, skip_unreadable) as run:
        result = steal_from_url(url, keys, queries, out, settings, run, form=form, model=model)
    text = (
        f"Trained a copy on {result.queries:,} answers ({result.new_queries:,} new) "
        f"to {result.distinct_images:,} images: {out}"
    )
    show(asdict(result), text, as_json=as_json)
