"""Measuring what a change to a classifier's probabilities costs its customers."""

import logging
from dataclasses import dataclass
from typing import Self

import numpy as np

from encoderguard.arrays import Floats, Indices
from encoderguard.classifiers.classifier import Classifier
from encoderguard.classifiers.head import accuracy
from encoderguard.defences.owner_sample import distinct_sample
from encoderguard.defences.utility import is_within
from encoderguard.errors import DataError
from encoderguard.images.image_set import ImageSet
from encoderguard.progress import Progress
from encoderguard.storage.records import Frozen

logger = logging.getLogger(__name__)


class ClassifierCost(Frozen):
    """How accurate a classifier's changed answers are, and how far they are from clean ones."""

    accuracy: float
    """The accuracy of the changed answers, in percent."""
    drop: float
    """The accuracy that the change loses, in percentage points."""
    l1: float
    """The mean over images of Σₖ |answerₖ − pₖ|, from 0 to 2."""


@dataclass(frozen=True)
class ClassifiedImages:
    """N images with a classifier's clean probabilities and the class that each should get."""

    images: ImageSet
    clean: Floats
    """The classifier's N×K probabilities, before any defence."""
    targets: Indices
    """Each image's class index. Without labels it is the top class, so any change is a loss."""
    is_labelled: bool = True

    @classmethod
    def sample_of(
        cls, classifier: Classifier, images: ImageSet, seed: int, progress: Progress
    ) -> Self:
        """Classify a sample of the owner's distinct images, on which to fit a defence.

        The images are in a random order, so any slice is a fair sample.
        """
        images = distinct_sample(images, seed)
        if not set(classifier.head.seen).isdisjoint(images.hashes()):
            logger.warning(
                f"The classifier was trained on images of {images.name}. It is surer of those, "
                "so a defence may cost customers more than is measured here. Give other images."
            )
        clean = classifier.classify(images, progress)
        try:
            return cls(images, clean, classifier.head.targets(images))
        except DataError as error:
            logger.warning(f"{error} Without labels, every changed top label counts as a loss.")
            return cls(images, clean, clean.argmax(axis=1), is_labelled=False)

    def select(self, rows: slice) -> Self:
        """Return a slice of the images, with their probabilities and targets."""
        parts = self.images.select(rows), self.clean[rows], self.targets[rows]
        return type(self)(*parts, self.is_labelled)

    def cost(self, answers: Floats) -> ClassifierCost:
        """Measure the cost of giving these N×K answers in place of the clean probabilities."""
        before, after = (accuracy(rows, self.targets) for rows in (self.clean, answers))
        l1 = np.abs(answers - self.clean).sum(axis=1).mean()
        return ClassifierCost(accuracy=after, drop=before - after, l1=l1)

    def allows(self, answers: Floats, max_drop: float) -> bool:
        """Return whether the accuracy lost, plus a standard error, is within `max_drop`."""
        before, after = (rows.argmax(axis=1) == self.targets for rows in (self.clean, answers))
        return is_within(100.0 * before - 100.0 * after, max_drop, margin=1)
