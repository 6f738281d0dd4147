"""`enrol` and `register`, by which an owner commits to an arbitrator, and `delete-pool`."""

import logging
import re
import shlex
from pathlib import Path
from typing import Annotated, Any

import typer

import encoderguard
from arbitrator.ownership.results import Settings
from arbitrator.wire import DEFAULT_LEVEL, MAX_LEVEL, Enrolment, Registration
from encoderguard.errors import EncoderGuardError
from encoderguard.files import check_output_file
from encoderguard.terminal import options
from encoderguard.terminal.output import show
from workbench.commands.inference_options import DEFAULTS, ReferenceCount, ReferenceEpochs, Views

logger = logging.getLogger(__name__)

Url = Annotated[str, typer.Option(help="The arbitrator.")]

ENROLMENT_FILE = "enrolment.json"
TRAINING_SET_FILE = "training-set.zip"
_MOST_SENT = 4000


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
        images = encoderguard.load_images(data)
        enrolment = client.enrol(images, settings)
        # The record comes first, and must never lie beside another enrolment's images.
        training_set.unlink(missing_ok=True)
        enrolment.write(record)
        client.download_training_set(enrolment, training_set)
    fields: dict[str, Any] = {
        "id": enrolment.id,
        "training_set": str(training_set),
        "training": len(enrolment.training),
        "held_out": len(images) - len(enrolment.training),
        "tested": len(enrolment.members) + len(enrolment.held_out),
    }
    text = [
        f"Enrolled: {fields['training']:,} images to train on, {fields['held_out']:,} held out.",
        f"Next: encoderguard train {shlex.quote(str(training_set))} --out encoder",
    ]
    if fields["tested"] < len(images) - 1:
        text.insert(
            1, f"A group of duplicates counts once, so the tests have {fields['tested']:,}."
        )
    show(fields, text, as_json=as_json)


def _read_enrolment(path: Path) -> Enrolment:
    return Enrolment.read(path / ENROLMENT_FILE if path.is_dir() else path)


def _images_to_send(data: str, what: str, seed: int) -> "encoderguard.ImageSet":
    images = encoderguard.load_images(data)
    sample = images.sample(_MOST_SENT, seed)
    logger.info(f"{len(sample):,} of the {len(images):,} {what} will go to the arbitrator.")
    return sample


def _what_it_proves(registration: Registration) -> list[str]:
    lines = ["It can show that a suspect is this very encoder, even shuffled or rescaled."]
    if registration.enrolment:
        lines += [
            "It can convict leaked weights, and copies that inherit what the encoder memorised.",
            "It can miss copies made from few queries or fine-tuned afterwards.",
        ]
    else:
        lines.append("It cannot convict a copy: that takes an enrolment from before training.")
    if registration.members:
        lines.append("Your own split is unverified, and gives supporting evidence only.")
    return [*lines, "It names no account."]


def register(
    encoder: options.EncoderArgument,
    *,
    url: Url,
    key: options.Key,
    out: Annotated[Path, typer.Option(metavar="FILE", help="The registration to write.")],
    enrolment: Annotated[
        Path | None, typer.Option(metavar="DIR", help="What `enrol` wrote.")
    ] = None,
    data: Annotated[
        str | None,
        typer.Option("--data", metavar="DATA", help="Without an enrolment: images to compare on."),
    ] = None,
    members: Annotated[
        str | None, typer.Option(metavar="DATA", help="Your own split: what it was trained on.")
    ] = None,
    held_out: Annotated[
        str | None, typer.Option(metavar="DATA", help="Your own split: what it never saw.")
    ] = None,
    views: Views = DEFAULTS.views,
    reference_count: ReferenceCount = DEFAULTS.references,
    reference_epochs: ReferenceEpochs = DEFAULTS.reference_epochs,
    level: Annotated[
        float, typer.Option(help=f"The chance of a false verdict, {MAX_LEVEL} at most.")
    ] = DEFAULT_LEVEL,
    seed: options.Seed = 0,
    force: options.Force = False,
    as_json: options.AsJson = False,
) -> None:
    """Before serving: commit your encoder to an arbitrator.

    At most 4,000 images of each DATA are uploaded. --views and --reference-* are for your split.

    \b
    Example:
      encoderguard register encoder --enrolment enrolment \\
        --url http://127.0.0.1:8001 --key $KEY --out registration.json
    """
    from arbitrator.client import ArbitratorClient

    settings = Settings(views=views, references=reference_count, reference_epochs=reference_epochs)
    if not 0 < level <= MAX_LEVEL:
        raise EncoderGuardError(f"--level must be above 0 and at most {MAX_LEVEL}, not {level}.")
    if (members is None) != (held_out is None):
        raise EncoderGuardError("A split of your own needs both --members and --held-out.")
    if (enrolment and data) or not (enrolment or data or members):
        raise EncoderGuardError("Give either --enrolment or, if you enrolled no images, --data.")
    if settings != DEFAULTS and not members:
        raise EncoderGuardError(
            "--views and --reference-* are for --members. `enrol` fixed its own."
        )
    check_output_file(out, force=force)
    enrolled = _read_enrolment(enrolment) if enrolment else None
    probes = _images_to_send(data, "images", seed) if data else None
    own_split = None
    if members and held_out:
        sent = _images_to_send(members, "members", seed)
        own_split = sent, _images_to_send(held_out, "held-out images", seed), settings
    with ArbitratorClient(url, key) as client:
        registration = client.register(
            encoderguard.load_encoder(encoder), enrolled, level, probes=probes, own_split=own_split
        )
    registration.write(out, mode=0o600)
    text = [f"Registered at level {level:g}: {out}", *_what_it_proves(registration)]
    show(registration.model_dump(mode="json"), text, as_json=as_json)


def delete_pool(
    pool: Annotated[
        str, typer.Argument(metavar="POOL", help="What `enrol` wrote, or a dataset's id.")
    ],
    *,
    url: Url,
    key: options.Key,
    as_json: options.AsJson = False,
) -> None:
    """Delete your images at an arbitrator, for good.

    No claim can rest on them afterwards. Verdicts stay valid, and the enrolment is still counted.

    \b
    Example:
      encoderguard delete-pool enrolment --url http://127.0.0.1:8001 --key $KEY
    """
    from arbitrator.client import ArbitratorClient

    is_id = re.fullmatch(r"dataset_[0-9a-f]{24}", pool)
    with ArbitratorClient(url, key) as client:
        dataset = client.delete_dataset(pool if is_id else _read_enrolment(Path(pool)).dataset)
    text = f"Deleted the {dataset.images:,} images of {dataset.id}."
    show(dataset.model_dump(mode="json"), text, as_json=as_json)
