"""The `compare` and `infer` commands, which run locally or at an arbitrator."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

import encoderguard
from arbitrator.dataset_inference.outcomes import MAX_REFERENCES, Settings
from encoderguard.errors import EncoderGuardError
from encoderguard.terminal import options
from encoderguard.terminal.output import show
from encoderguard.terminal.progress import showing_progress
from workbench.cli.shared_options import INFERENCE_DEFAULTS, ReferenceCount, ReferenceEpochs, Views
from workbench.cli.verdict_text import describe_inference, similarity_table

if TYPE_CHECKING:
    from arbitrator.client import ArbitratorClient
    from encoderguard.arrays import Floats

Url = Annotated[str | None, typer.Option(help="Upload everything, and run at this arbitrator.")]
Key = Annotated[
    str | None,
    typer.Option(envvar="ENCODERGUARD_KEY", help="Your key for the arbitrator at --url."),
]


def _client(url: str, key: str | None) -> "ArbitratorClient":
    from arbitrator.client import ArbitratorClient

    if key is None:
        raise EncoderGuardError("--url needs --key: your party's key at that arbitrator.")
    return ArbitratorClient(url, key)


def _is_embeddings(name: str) -> bool:
    return name.lower().endswith(".npy")


def _load_encoder_or_embeddings(name: str, device: str) -> "encoderguard.Encoder | Floats":
    from encoderguard.similarity.embedding_files import load_embeddings

    if _is_embeddings(name):
        return load_embeddings(Path(name))
    return encoderguard.load_encoder(name, device=device)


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
    as_json: options.AsJson = False,
) -> None:
    """Score how alike two encoders are.

    A .npy file holds N×d embeddings, of the same images in the same order.

    \b
    Example:
      encoderguard compare encoder copy --data 'sample[0:2000]'
    """
    files = sum(map(_is_embeddings, (first, second)))
    if files and url:
        raise EncoderGuardError("An arbitrator compares encoders. For .npy files, leave out --url.")
    if files == 1 and data is None:
        raise EncoderGuardError("Give --data: the images that the .npy file holds embeddings of.")
    images = None if files == 2 else encoderguard.load_images("sample" if data is None else data)
    with showing_progress() as progress:
        if url and images:
            a, b = (encoderguard.load_encoder(name, device=device) for name in (first, second))
            with _client(url, key) as client:
                similarity = client.compare(a, b, images, seed=seed, progress=progress)
        else:
            sides = (
                _load_encoder_or_embeddings(first, device),
                _load_encoder_or_embeddings(second, device),
            )
            similarity = encoderguard.compare(*sides, images, seed=seed, progress=progress)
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
    as_json: options.AsJson = False,
) -> None:
    """Test whether an encoder knows your training images.

    The p-values hold only if the two sets are a random split of one, which a blind check tries to
    refute. This gives no verdict.

    \b
    Example:
      encoderguard infer copy --members 'sample[0:2000]' --held-out 'sample[2000:4000]'
    """
    from arbitrator.dataset_inference import inference

    if len(reference or ()) > MAX_REFERENCES:
        raise EncoderGuardError(f"Give at most {MAX_REFERENCES} of --reference.")
    settings = Settings(views=views, references=reference_count, reference_epochs=reference_epochs)
    sides = encoderguard.load_images(members), encoderguard.load_images(held_out)
    encoder = encoderguard.load_encoder(suspect, device=device)
    references = [encoderguard.load_encoder(name, device=device) for name in reference or ()]
    with showing_progress() as progress:
        if url:
            with _client(url, key) as client:
                result = client.infer(
                    encoder, *sides, settings, references=references, seed=seed, progress=progress
                )
        else:
            result = inference.infer(
                encoder,
                *sides,
                settings,
                references=references,
                seed=seed,
                device=device,
                progress=progress,
            )
    show(result.model_dump(), describe_inference(result), as_json=as_json)
