"""The `compare` and `infer` commands, which run locally or at an arbitrator."""

from contextlib import AbstractContextManager, nullcontext
from typing import TYPE_CHECKING, Annotated

import typer

from arbitrator.dataset_inference.outcomes import MAX_REFERENCES, InferenceSettings
from encoderguard.errors import EncoderGuardError
from encoderguard.terminal import options
from encoderguard.terminal.output import show
from encoderguard.terminal.progress import run_with_progress
from workbench.cli.shared_options import INFERENCE_DEFAULTS, ReferenceCount, ReferenceEpochs, Views
from workbench.cli.verdict_text import describe_inference, similarity_table

if TYPE_CHECKING:
    from arbitrator.client import ArbitratorClient

Url = Annotated[str | None, typer.Option(help="Upload everything, and run at this arbitrator.")]
Key = Annotated[
    str | None,
    typer.Option(envvar="ENCODERGUARD_KEY", help="Your key for the arbitrator at --url."),
]


def _client(url: str | None, key: str | None) -> AbstractContextManager["ArbitratorClient | None"]:
    """Open a client of the arbitrator at `--url`, or give None where the command runs locally."""
    if not url:
        return nullcontext()
    if key is None:
        raise EncoderGuardError("--url needs --key: your party's key at that arbitrator.")
    from arbitrator.client import ArbitratorClient

    return ArbitratorClient(url, key)


def compare(
    first: Annotated[
        str, typer.Argument(metavar="A", help="The victim: an ENCODER, or a .npy file.")
    ],
    second: Annotated[
        str, typer.Argument(metavar="B", help="The suspect: an ENCODER, or a .npy file.")
    ],
    *,
    data: Annotated[
        str | None,
        typer.Option("--data", metavar="DATA", help="The images to embed. By default `sample`."),
    ] = None,
    url: Url = None,
    key: Key = None,
    seed: options.Seed = 0,
    device: options.Device = "auto",
    skip_unreadable: options.SkipUnreadable = False,
    as_json: options.AsJson = False,
) -> None:
    """Score how alike two encoders are.

    A .npy file holds N×d embeddings, of the same images in the same order.

    \b
    Example:
      encoderguard compare encoder copy --data 'sample[0:2000]'
    """
    from workbench.operations.analysis import compare_encoders, is_embeddings_file

    if url and any(map(is_embeddings_file, (first, second))):
        raise EncoderGuardError("An arbitrator compares encoders. For .npy files, leave out --url.")
    with (
        _client(url, key) as client,
        run_with_progress(seed, device, skip_unreadable=skip_unreadable) as run,
    ):
        similarity = compare_encoders(first, second, data, client=client, run=run)
    show(similarity.model_dump(), similarity_table(similarity), as_json=as_json)


def infer(
    suspect: Annotated[str, typer.Argument(metavar="SUSPECT", help=options.ENCODER_HELP)],
    *,
    members: Annotated[str, typer.Option(metavar="DATA", help="The victim's training images.")],
    held_out: Annotated[
        str, typer.Option(metavar="DATA", help="Images of the same kind that the victim never saw.")
    ],
    reference: Annotated[
        list[str] | None,
        typer.Option(
            metavar="ENCODER",
            help="A reference encoder that knows nothing of the split, used instead of training "
            "any. Repeatable.",
        ),
    ] = None,
    views: Views = INFERENCE_DEFAULTS.views,
    reference_count: ReferenceCount = INFERENCE_DEFAULTS.references,
    reference_epochs: ReferenceEpochs = INFERENCE_DEFAULTS.reference_epochs,
    url: Url = None,
    key: Key = None,
    seed: options.Seed = 0,
    device: options.Device = "auto",
    skip_unreadable: options.SkipUnreadable = False,
    as_json: options.AsJson = False,
) -> None:
    """Test whether an encoder knows your training images.

    The p-values hold only if the two sets are a random split of one, which a blind check tries to
    refute. This gives no verdict.

    \b
    Example:
      encoderguard infer copy --members 'sample[0:2000]' --held-out 'sample[2000:4000]'
    """
    from workbench.operations.analysis import run_inference

    if len(reference or ()) > MAX_REFERENCES:
        raise EncoderGuardError(f"Give at most {MAX_REFERENCES} of --reference.")
    settings = InferenceSettings(
        views=views, references=reference_count, reference_epochs=reference_epochs
    )
    with (
        _client(url, key) as client,
        run_with_progress(seed, device, skip_unreadable=skip_unreadable) as run,
    ):
        result = run_inference(
            suspect, members, held_out, settings, references=reference or (), client=client, run=run
        )
    show(result.model_dump(), describe_inference(result), as_json=as_json)
