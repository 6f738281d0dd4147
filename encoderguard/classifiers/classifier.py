"""The `Classifier` class, and its stored form: an encoder's bundle plus `classifier.json`."""

import os
from dataclasses import dataclass
from pathlib import Path

from encoderguard.arrays import Floats
from encoderguard.classifiers.head import Head, accuracy, find_head
from encoderguard.encoders.bundle import HEAD_FILE, check_bundle_output, replace_bundle
from encoderguard.encoders.encoder import Encoder
from encoderguard.encoders.loader import load_encoder
from encoderguard.errors import EncoderError, require_same_identity
from encoderguard.images.image_set import ImageSet
from encoderguard.progress import Progress, silent
from encoderguard.storage.files import check_output_file


@dataclass(frozen=True)
class Classifier:
    """An encoder, and the linear head that turns its embeddings into class probabilities."""

    encoder: Encoder
    head: Head

    def __post_init__(self) -> None:
        made_for, advice = self.head.encoder_identity, "Run `classifier` for this one."
        require_same_identity(HEAD_FILE, "encoder", made_for, self.encoder.identity, advice)
        if len(self.head.weight) != self.encoder.spec.dimension:
            raise EncoderError(f"{HEAD_FILE} does not have the dimension of {self.encoder.name}.")

    def classify(self, images: ImageSet, progress: Progress = silent) -> Floats:
        """Return the images' probabilities as float32 N×K, in the order of `head.classes`."""
        return self.head.probabilities(self.encoder.embed(images, progress))

    def accuracy(self, images: ImageSet, progress: Progress = silent) -> float:
        """Return the top-1 accuracy on labelled images, in percent."""
        targets = self.head.targets(images)
        return accuracy(self.classify(images, progress), targets)

    def save(self, folder: str | os.PathLike[str], *, force: bool = False) -> None:
        """Write the classifier to a folder as a bundle. `force` replaces one that is there."""
        check_classifier_output(Path(folder), force=force)
        replace_bundle(self.encoder, Path(folder), self.head)


def check_classifier_output(folder: Path, *, force: bool) -> None:
    """Refuse a folder that a classifier cannot be saved to, before any work is done."""
    check_bundle_output(folder, force=force)
    check_output_file(folder / HEAD_FILE, force=force)


def load_classifier(place: str | os.PathLike[str], *, device: str = "auto") -> Classifier:
    """Load a classifier from the folder that `Classifier.save` wrote, or from a zip of it."""
    if (head := find_head(place)) is None:
        raise EncoderError(
            f"There is no classifier at {os.fspath(place)!r}, which has no {HEAD_FILE} in a "
            "bundle. `encoderguard classifier` makes one from an encoder."
        )
    return Classifier(load_encoder(place, device=device), head)
