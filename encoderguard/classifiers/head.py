"""A classifier's linear head and the names of its classes, as `classifier.json` stores them."""

import os
import zipfile
from functools import cached_property
from pathlib import Path
from typing import Self

import numpy as np
from pydantic import Field, model_validator
from scipy.special import softmax

from encoderguard.arrays import Floats, Indices
from encoderguard.encoders.bundle import HEAD_FILE, SPEC_FILE
from encoderguard.errors import DataError, EncoderError, reported_as
from encoderguard.images.image_set import ImageSet
from encoderguard.images.readers.containers import list_zip, read_whole
from encoderguard.storage.record_arrays import Array, require_shapes
from encoderguard.storage.records import Record, canonical_hash


class Head(Record):
    """A linear head from d dimensions to K classes: p = softmax(z · weight + bias)."""

    description = "a classifier's head"
    error_type = EncoderError

    encoder_identity: str
    classes: tuple[str, ...] = Field(min_length=2)
    weight: Array
    bias: Array
    seen: tuple[str, ...] = ()
    """The lowest hashes of the training images: a fair sample, by which to recognise that set."""

    @model_validator(mode="after")
    def _fits_together(self) -> Self:
        if len(set(self.classes)) < len(self.classes):
            raise ValueError("two classes have the same name")
        count, dimension = len(self.classes), len(np.atleast_2d(self.weight))
        require_shapes(self, {"weight": (dimension, count), "bias": (count,)})
        return self

    @cached_property
    def identity(self) -> str:
        """The SHA-256 that identifies the whole classifier. It covers the encoder's identity."""
        return canonical_hash(self.model_dump(mode="json", exclude={"seen"}))

    def probabilities(self, embeddings: Floats) -> Floats:
        """Return the class probabilities of N×d embeddings, as float32 N×K."""
        with np.errstate(invalid="ignore"):  # An encoder's NaN is reported with its image's number.
            logits = embeddings.astype(float) @ self.weight + self.bias
            probabilities: Floats = softmax(logits, axis=1).astype(np.float32)
        return probabilities

    def targets(self, images: ImageSet) -> Indices:
        """Return each image's label as an index into `classes`, or refuse an unknown label."""
        names, indices = images.class_names(), {name: n for n, name in enumerate(self.classes)}
        if unknown := set(names) - indices.keys():
            raise DataError(
                f"{images.name} has the label {min(unknown)!r}, which the classifier lacks. "
                f"Its {len(indices)} classes begin with {', '.join(map(repr, self.classes[:3]))}."
            )
        return np.array([indices[name] for name in names])


def find_head(place: str | os.PathLike[str]) -> Head | None:
    """Read the head in a bundle's folder or zip. Return None if `place` is not a classifier."""
    path = Path(os.path.expanduser(place))  # noqa: PTH111 - pathlib's raises on an unknown user
    if not zipfile.is_zipfile(path):
        has_both = all(os.path.lexists(path / name) for name in (SPEC_FILE, HEAD_FILE))
        return Head.read(path / HEAD_FILE) if has_both else None
    with reported_as(EncoderError, f"Cannot read {place}"):
        files = list_zip(path)
        beside = [each.with_name(HEAD_FILE) for each in files if each.name == SPEC_FILE]
        outermost = min(beside, key=lambda each: len(each.parts), default=None)
        if outermost is None or outermost not in files:
            return None
        return Head.parse(read_whole(files[outermost]), f"{HEAD_FILE} in {place}")


def accuracy(probabilities: Floats, targets: Indices) -> float:
    """Return how often the top class of N×K probabilities is the target, in percent."""
    return 100 * float(np.mean(probabilities.argmax(axis=1) == targets))
