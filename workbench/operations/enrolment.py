"""Enrolling an owner's images with an arbitrator, and the folder that the owner keeps."""

from functools import partial
from pathlib import Path

from arbitrator.client import ArbitratorClient
from arbitrator.dataset_inference.outcomes import InferenceSettings
from arbitrator.schemas import Enrolment, EnrolmentRequest
from encoderguard.images.loader import load_images
from encoderguard.storage.files import atomic_write, check_output_file
from encoderguard.storage.records import canonical_hash
from workbench.operations.pending import Pending, reporting_unknown_entry

ENROLMENT_FILE = "enrolment.json"
TRAINING_SET_FILE = "training-set.zip"

_RECORD_BYTES_PER_IMAGE = 32  # An image's position is in at most two of the enrolment's lists.


def enrol_images(
    client: ArbitratorClient,
    data: str,
    out: Path,
    settings: InferenceSettings,
    *,
    force: bool,
    skip_unreadable: bool = False,
    finish: Path | None = None,
) -> tuple[Enrolment, int]:
    """Have an arbitrator split some images, and save the enrolment and its training set in `out`.

    Return the enrolment, and the number of images that were sent. If an earlier run got its split
    and then failed, that enrolment is finished. `finish` names its file, if that is not in `out`.
    """
    record, training_set = out / ENROLMENT_FILE, out / TRAINING_SET_FILE
    for path in (record, training_set):
        check_output_file(path, force=force)
    images = load_images(data, skip_unreadable=skip_unreadable)
    inputs = canonical_hash([images.hashes(), settings.model_dump(mode="json")])
    pending = Pending(Enrolment, record, inputs, finish)
    with pending.until_written():
        if not (enrolment := pending.reply):
            request = EnrolmentRequest(dataset=client.upload_images(images), settings=settings)
            send = partial(client.post, "/v1/enrolments", request, Enrolment)
            enrolment = pending.ask(send, reply_bytes=_RECORD_BYTES_PER_IMAGE * len(images))
        # The record must never lie beside another enrolment's images, so neither file is replaced
        # until both are whole.
        with atomic_write(record) as file:
            file.write(enrolment.to_bytes())
            file.flush()
            with reporting_unknown_entry(client.url, enrolment.id):
                client.download_training_set(enrolment, training_set)
    return enrolment, len(images)


def read_enrolment(path: Path) -> Enrolment:
    """Read an enrolment from its file, or from the folder that holds the file."""
    return Enrolment.read(path / ENROLMENT_FILE if path.is_dir() else path)
