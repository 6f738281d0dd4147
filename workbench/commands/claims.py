"""`enrol`, `register` and `claim`: an owner's three steps at an arbitrator."""

import shlex
from pathlib import Path
from typing import Annotated

import typer

import encoderguard
from arbitrator.ownership.results import Settings
from arbitrator.wire import DEFAULT_LEVEL, MAX_LEVEL, Enrolment, Registration
from encoderguard.errors import EncoderGuardError
from encoderguard.files import check_output_file
from encoderguard.terminal import options
from encoderguard.terminal.output import show
from encoderguard.terminal.progress import showing_progress
from workbench.commands.inference_options import DEFAULTS, ReferenceCount, ReferenceEpochs, Views
from workbench.tables import similarity_table, tests_table, verdict_sentence

Url = Annotated[str, typer.Option(help="The arbitrator.")]

ENROLMENT_FILE = "enrolment.json"
TRAINING_SET_FILE = "training-set.zip"
VERDICT_FILE = "verdict.json"


def enrol(
    data: options.DataArgument,
    *,
    url: Url,
    key: options.Key,
    out: Annotated[Path, typer.Option(metavar="DIR", help="For the enrolment and training set.")],
    views: Views = DEFAULTS.views,
    reference_count: ReferenceCount = DEFAULTS.references,
    reference_epochs: ReferenceEpochs = DEFAULTS.reference_epochs,
    force: options.Force = False,
    as_json: options.AsJson = False,
) -> None:
    """Before training: have an arbitrator split your images.

    Every image in DATA is uploaded. Never train on the half that is held out.

    \b
    Example:
      encoderguard enrol 'sample[0:4000]' --url http://127.0.0.1:8001 --key $KEY --out enrolment
    """
    from arbitrator.client import ArbitratorClient

    record, training_set = out / ENROLMENT_FILE, out / TRAINING_SET_FILE
    for path in (record, training_set):
        check_output_file(path, force=force)
    settings = Settings(views=views, references=reference_count, reference_epochs=reference_epochs)
    with ArbitratorClient(url, key) as client:
        enrolment = client.enrol(encoderguard.load_images(data), settings)
        # The record comes first, and must never lie beside another enrolment's images.
        training_set.unlink(missing_ok=True)
        enrolment.write(record)
        client.download_training_set(enrolment, training_set)
    fields = {
        "id": enrolment.id,
        "training_set": str(training_set),
        "training": len(enrolment.training),
        "held_out": len(enrolment.held_out),
    }
    text = [
        f"Enrolled: {fields['training']:,} images to train on, {fields['held_out']:,} held out.",
        f"Next: encoderguard train {shlex.quote(str(training_set))} --out encoder",
    ]
    show(fields, text, as_json=as_json)


def register(
    encoder: options.EncoderArgument,
    *,
    url: Url,
    key: options.Key,
    enrolment: Annotated[Path, typer.Option(metavar="DIR", help="What `enrol` wrote.")],
    out: Annotated[Path, typer.Option(metavar="FILE", help="The registration to write.")],
    level: Annotated[
        float, typer.Option(help=f"The chance of a false verdict, {MAX_LEVEL} at most.")
    ] = DEFAULT_LEVEL,
    force: options.Force = False,
    as_json: options.AsJson = False,
) -> None:
    """Before serving: commit your encoder to an arbitrator.

    \b
    Example:
      encoderguard register encoder --enrolment enrolment \\
        --url http://127.0.0.1:8001 --key $KEY --out registration.json
    """
    from arbitrator.client import ArbitratorClient

    if not 0 < level <= MAX_LEVEL:
        raise EncoderGuardError(f"--level must be above 0 and at most {MAX_LEVEL}, not {level}.")
    check_output_file(out, force=force)
    enrolled = Enrolment.read(enrolment / ENROLMENT_FILE if enrolment.is_dir() else enrolment)
    with ArbitratorClient(url, key) as client:
        registration = client.register(encoderguard.load_encoder(encoder), enrolled, level)
    registration.write(out, mode=0o600)
    text = [
        f"Registered at level {level:g}: {out}",
        "It can prove leaked weights, and copies that inherit what the encoder memorised.",
        "It can miss copies made from few queries or fine-tuned afterwards, and names no account.",
    ]
    show(registration.model_dump(mode="json"), text, as_json=as_json)


def claim(
    registration: Annotated[
        Path, typer.Argument(metavar="REGISTRATION", help="What `register` wrote.")
    ],
    suspect: Annotated[str, typer.Argument(metavar="SUSPECT", help=options.ENCODER_HELP)],
    *,
    url: Url,
    key: options.Key,
    out: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="For verdict.json. By default named for the claim."),
    ] = None,
    force: options.Force = False,
    as_json: options.AsJson = False,
) -> None:
    """Ask an arbitrator whether a suspect came from your encoder.

    The exit status is 0 for either verdict.

    \b
    Example:
      encoderguard claim registration.json copy --url http://127.0.0.1:8001 --key $KEY
    """
    from arbitrator.client import ArbitratorClient

    # Without --out the verdict gets a new folder, and so can overwrite nothing.
    check_output_file((out or Path()) / VERDICT_FILE, force=force or out is None)
    registered = Registration.read(registration)
    with ArbitratorClient(url, key) as client, showing_progress() as progress:
        verdict = client.claim(registered, encoderguard.load_encoder(suspect), progress)
    path = (out or Path(verdict.claim)) / VERDICT_FILE
    verdict.write(path)
    text = [tests_table(verdict.tests), "", *similarity_table(verdict.similarity), ""]
    show(
        verdict.model_dump(mode="json"),
        [*text, verdict_sentence(verdict), f"Wrote {path}"],
        as_json=as_json,
    )
