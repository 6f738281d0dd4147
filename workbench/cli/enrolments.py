"""The `enrol` command, which has an arbitrator split an owner's images, and `delete-pool`."""

import re
import shlex
from pathlib import Path
from typing import Annotated

import typer

from arbitrator.dataset_inference.outcomes import InferenceSettings
from encoderguard.terminal import options
from encoderguard.terminal.output import show
from workbench.cli.shared_options import (
    INFERENCE_DEFAULTS,
    ArbitratorUrl,
    ReferenceCount,
    ReferenceEpochs,
    Views,
)


def enrol(
    data: options.DataArgument,
    *,
    url: ArbitratorUrl,
    key: options.Key,
    out: Annotated[
        Path,
        typer.Option(metavar="DIR", help="The folder to write the enrolment and training set to."),
    ],
    views: Views = INFERENCE_DEFAULTS.views,
    reference_count: ReferenceCount = INFERENCE_DEFAULTS.references,
    reference_epochs: ReferenceEpochs = INFERENCE_DEFAULTS.reference_epochs,
    finish: options.Finish = None,
    force: options.Force = False,
    skip_unreadable: options.SkipUnreadable = False,
    as_json: options.AsJson = False,
) -> None:
    """Before training: have an arbitrator split your images.

    Every image in DATA is uploaded. Never train on the half that is held out. After a failure,
    the same command finishes the enrolment.

    \b
    Example:
      encoderguard enrol 'sample[0:4000]' --url http://127.0.0.1:8001 --key $KEY --out enrolment
    """
    from arbitrator.client import ArbitratorClient
    from workbench.operations.enrolment import TRAINING_SET_FILE, enrol_images

    settings = InferenceSettings(
        views=views, references=reference_count, reference_epochs=reference_epochs
    )
    with ArbitratorClient(url, key) as client:
        enrolment, images = enrol_images(
            client, data, out, settings, force=force, skip_unreadable=skip_unreadable, finish=finish
        )
    training_set = out / TRAINING_SET_FILE
    training, tested = len(enrolment.training), len(enrolment.members) + len(enrolment.held_out)
    text = [f"Enrolled: {training:,} images to train on, {images - training:,} held out."]
    if tested < images - 1:
        text.append(f"A group of duplicates counts once, so the tests have {tested:,}.")
    text.append(f"Next: encoderguard train {shlex.quote(str(training_set))} --out encoder")
    fields = {
        "id": enrolment.id,
        "training_set": str(training_set),
        "training": training,
        "held_out": images - training,
        "tested": tested,
    }
    show(fields, text, as_json=as_json)


def delete_pool(
    pool: Annotated[
        str, typer.Argument(metavar="POOL", help="What `enrol` wrote, or a dataset's id.")
    ],
    *,
    url: ArbitratorUrl,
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
    from workbench.operations.enrolment import read_enrolment

    is_id = re.fullmatch(r"dataset_[0-9a-f]{24}", pool)
    with ArbitratorClient(url, key) as client:
        dataset = client.delete_dataset(pool if is_id else read_enrolment(Path(pool)).dataset)
    text = f"Deleted the {dataset.images:,} images of {dataset.id}."
    show(dataset.model_dump(mode="json"), text, as_json=as_json)
