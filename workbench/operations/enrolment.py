"""Enrolling an owner's images with an arbitrator, and the folder that the owner keeps."""

from pathlib import Path

from arbitrator.client import ArbitratorClient
from arbitrator.dataset_inference.outcomes import InferenceSettings
from arbitrator.schemas import Enrolment
from encoderguard.images.loader import load_images
from encoderguard.storage.files import check_output_file

ENROLMENT_FILE = "enrolment.json"
TRAINING_SET_FILE = "training-set.zip"


def enrol_images(
    client: ArbitratorClient, data: str, out: Path, settings: InferenceSettings, *, force: bool
) -> tuple[Enrolment, int]:
    """Have an arbitrator split some images, and save the enrolment and its training set in `out`.

    Return the enrolment, and the number of images that were sent.
    """
    record, training_set = out / ENROLMENT_FILE, out / TRAINING_SET_FILE
    for path in (record, training_set):
        check_output_file(path, force=force)
    images = load_images(data)
    enrolment = client.enrol(images, settings)
    # The record is written first, and must never lie beside another enrolment's images.
    training_set.unlink(missing_ok=True)
    enrolment.write(record)
    client.download_training_set(enrolment, training_set)
    return enrolment, len(images)


def read_enrolment(path: Path) -> Enrolment:
    """Read an enrolment from its file, or from the folder that holds the file."""
    return Enrolment.read(path / ENROLMENT_FILE if path.is_dir() else path)
