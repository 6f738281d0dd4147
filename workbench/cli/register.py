"""The `register` command."""

import shlex
from contextlib import nullcontext
from pathlib import Path
from typing import Annotated

import typer

from arbitrator.dataset_inference.outcomes import InferenceSettings
from arbitrator.schemas import DEFAULT_LEVEL, MAX_LEVEL, MAX_SHADOWS
from encoderguard.api.routes import RemoteFormat
from encoderguard.errors import EncoderGuardError
from encoderguard.fingerprint.settings import DEFAULT_SLOTS, MAX_SLOTS, QualityLimits
from encoderguard.terminal import options
from encoderguard.terminal.output import show
from encoderguard.terminal.progress import run_with_progress
from workbench.cli.api_arguments import UPSTREAM_KEY_VARIABLE, is_api, is_given_as_option
from workbench.cli.register_text import describe_registration
from workbench.cli.shared_options import (
    INFERENCE_DEFAULTS,
    ArbitratorUrl,
    ReferenceCount,
    ReferenceEpochs,
    Views,
)

_DEFAULT_LIMITS = QualityLimits()


def register(
    encoder: Annotated[
        str, typer.Argument(metavar="ENCODER", help=f"{options.ENCODER_HELP} Or your API's URL.")
    ],
    *,
    url: ArbitratorUrl,
    key: options.Key,
    out: Annotated[Path, typer.Option(metavar="FILE", help="The registration to write.")],
    enrolment: Annotated[
        Path | None, typer.Option(metavar="DIR", help="The folder that `enrol` wrote.")
    ] = None,
    data: Annotated[
        str | None,
        typer.Option(
            "--data", metavar="DATA", help="Without an enrolment: images like your customers'."
        ),
    ] = None,
    answers_only: Annotated[
        bool,
        typer.Option(
            "--answers-only", help="Commit the answers to the probes, and no weights, as for a URL."
        ),
    ] = False,
    upstream_format: Annotated[
        RemoteFormat | None, typer.Option(help="The URL's format. By default encoderguard.")
    ] = None,
    upstream_model: Annotated[
        str | None, typer.Option(metavar="NAME", help="The model to ask the URL for.")
    ] = None,
    upstream_key: Annotated[
        str | None,
        typer.Option(envvar=UPSTREAM_KEY_VARIABLE, metavar="KEY", help="Your key at the URL."),
    ] = None,
    texts: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE", help="Text queries, one a line. --min-recall holds for them too."
        ),
    ] = None,
    emma: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="The adapter that you will serve the encoder behind."),
    ] = None,
    members: Annotated[
        str | None, typer.Option(metavar="DATA", help="Your own split: the training images.")
    ] = None,
    held_out: Annotated[
        str | None, typer.Option(metavar="DATA", help="Your own split: images never trained on.")
    ] = None,
    views: Views = INFERENCE_DEFAULTS.views,
    reference_count: ReferenceCount = INFERENCE_DEFAULTS.references,
    reference_epochs: ReferenceEpochs = INFERENCE_DEFAULTS.reference_epochs,
    level: Annotated[
        float, typer.Option(help=f"The chance of a false verdict, {MAX_LEVEL} at most.")
    ] = DEFAULT_LEVEL,
    slots: Annotated[
        int, typer.Option(min=1, max=MAX_SLOTS, help="How many accounts can ever be traced.")
    ] = DEFAULT_SLOTS,
    min_cosine: Annotated[
        float, typer.Option(help="The mean cosine of marked to clean answers to keep.")
    ] = _DEFAULT_LIMITS.cosine,
    min_recall: Annotated[
        float, typer.Option(help="The share of each image's 10 nearest neighbours to keep.")
    ] = _DEFAULT_LIMITS.recall,
    embedding_only: Annotated[
        bool,
        typer.Option(
            "--embedding-only", help="Make a mark that needs no image, as for stored vectors."
        ),
    ] = False,
    shadow: Annotated[
        list[str] | None,
        typer.Option(
            metavar="ENCODER",
            help="A public backbone that a thief may build on. It is uploaded. "
            f"Repeat it, {MAX_SHADOWS} times at most.",
        ),
    ] = None,
    fingerprint: Annotated[bool, typer.Option(help="Fit a fingerprint, and get its key.")] = True,
    finish: options.Finish = None,
    seed: options.Seed = 0,
    device: options.Device = "auto",
    force: options.Force = False,
    skip_unreadable: options.SkipUnreadable = False,
    as_json: options.AsJson = False,
) -> None:
    """Before serving: commit your encoder or API to an arbitrator, and get its fingerprint.

    Give 1,000 images or more: with a few dozen, the mark is too weak to convict most copies.
    The registration's file is a secret. At most 4,000 images of each DATA are uploaded.
    --views and --reference-* are for your own split. After a failure, the same command finishes
    the registration, with any key that was issued.

    \b
    Example:
      encoderguard register encoder --data photos \\
        --url http://127.0.0.1:8001 --key $KEY --out registration.json
      encoderguard register http://127.0.0.1:7997 --upstream-format infinity \\
        --data photos --url http://127.0.0.1:8001 --key $KEY --out registration.json
    """
    from arbitrator.client import ArbitratorClient
    from encoderguard.classifiers.head import find_head
    from workbench.operations.model_api import ModelApi
    from workbench.operations.registration import register_encoder

    settings = InferenceSettings(
        views=views, references=reference_count, reference_epochs=reference_epochs
    )
    if not 0 < level <= MAX_LEVEL:
        raise EncoderGuardError(f"--level must be above 0 and at most {MAX_LEVEL}, not {level}.")
    if not (0 < min_cosine < 1 and 0 <= min_recall < 1):
        raise EncoderGuardError("--min-cosine and --min-recall must lie between 0 and 1.")
    limits = QualityLimits(cosine=min_cosine, recall=min_recall)
    if (limits, slots) != (_DEFAULT_LIMITS, DEFAULT_SLOTS) and not fingerprint:
        raise EncoderGuardError("--slots and --min-* are for a fingerprint. Drop --no-fingerprint.")
    if texts and not fingerprint:
        raise EncoderGuardError("--texts is for a fingerprint. Drop --no-fingerprint.")
    if (members is None) != (held_out is None):
        raise EncoderGuardError("A split of your own needs both --members and --held-out.")
    if (enrolment and data) or not (enrolment or data or members):
        raise EncoderGuardError("Give either --enrolment or, if you enrolled no images, --data.")
    if settings != INFERENCE_DEFAULTS and not members:
        raise EncoderGuardError(
            "--views and --reference-* are for --members. `enrol` fixed its own."
        )
    has_own_key = is_given_as_option(upstream_key, UPSTREAM_KEY_VARIABLE)
    upstream_options = {
        "--upstream-key": has_own_key,
        "--upstream-model": upstream_model,
        "--upstream-format": upstream_format,
    }
    is_url = is_api(encoder, "an ENCODER", upstream_options)
    form = upstream_format or "encoderguard"
    with (
        ModelApi(encoder, form, upstream_model, upstream_key)
        if is_url
        else nullcontext(encoder) as model,
        ArbitratorClient(url, key) as client,
        run_with_progress(seed, device, force, skip_unreadable) as run,
    ):
        registration = register_encoder(
            client,
            model,
            out,
            enrolment=enrolment,
            data=data,
            own_split=(members, held_out, settings) if members and held_out else None,
            emma=emma,
            level=level,
            limits=limits if fingerprint else None,
            slots=slots,
            answers_only=answers_only,
            texts=texts,
            shadows=shadow or (),
            embedding_only=embedding_only,
            finish=finish,
            run=run,
        )
    text = [f"Registered at level {level:g}: {out}", *describe_registration(registration)]
    if registration.mark:
        source = "--upstream" if is_url else "--classifier" if find_head(encoder) else "--encoder"
        to_serve = {
            source: encoder,
            "--upstream-format": upstream_format,
            "--upstream-model": upstream_model,
            "--registration": out,
            "--emma": emma,
        }
        words = [str(word) for pair in to_serve.items() if pair[1] for word in pair]
        words += ["--upstream-key", "KEY"] if has_own_key else []
        serving = shlex.join(["serve", *words])
        text += ["Keep the file secret, and back it up.", f"Next: encoderguard {serving}"]
    show(registration.public_fields(), text, as_json=as_json)
