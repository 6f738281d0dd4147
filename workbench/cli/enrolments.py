"""`enrol`, by which an owner has an arbitrator split its images, and `delete-pool`."""

import re
import shlex
from pathlib import Path
from typing import Annotated, Any

import typer

import encoderguard
from arbitrator.dataset_inference.outcomes import Settings
from arbitrator.schemas import Enrolment
from encoderguard.storage.files import check_output_file
from encoderguard.terminal import options
from encoderguard.terminal.output import show
from workbench.cli.inference_options import DEFAULTS, ReferenceCount, ReferenceEpochs, Views

Url = Annotated[str, typer.Option(help="The arbitrator.")]

ENROLMENT_FILE = "enrolment.json"
TRAINING_SET_FILE = "training-set.zip"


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


def read_enrolment(path: Path) -> Enrolment:
    return Enrolment.read(path / ENROLMENT_FILE if path.is_dir() else path)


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
        dataset = client.delete_dataset(pool if is_id else read_enrolment(Path(pool)).dataset)
    text = f"Deleted the {dataset.images:,} images of {dataset.id}."
    show(dataset.model_dump(mode="json"), text, as_json=as_json)
