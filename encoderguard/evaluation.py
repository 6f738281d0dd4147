"""Measuring how useful embeddings are, by a linear probe and by nearest neighbours (kNN)."""

import logging
import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import StandardScaler

from encoderguard.arrays import Floats
from encoderguard.embeddings import require_informative, unit_rows
from encoderguard.encoders.encoder import Encoder
from encoderguard.errors import DataError
from encoderguard.images.image_set import ImageSet
from encoderguard.progress import Progress, as_stage, silent

logger = logging.getLogger(__name__)

_NEIGHBOURS = 20
_MAX_UNSEEN_SHARE = 0.1
_SPLIT_ADVICE = "Split a folder of classes by a step, as DATA[0::2] and DATA[1::2]."


@dataclass(frozen=True)
class Accuracy:
    """The test accuracies of a linear probe and of kNN on an encoder's embeddings, in percent."""

    linear_probe: float
    knn: float


def shared_labels(train: ImageSet, test: ImageSet) -> tuple[NDArray[np.str_], NDArray[np.str_]]:
    """Return both sets' labels, or refuse sets on which no probe could be trained and tested.

    The labels are returned as text, so that a folder named "3" and the label 3 are one class. Two
    sets that number their classes differently are compared by the classes' names.
    """
    train_labels, test_labels = (images.require_labels().astype(str) for images in (train, test))
    if train.label_names != test.label_names:
        train_names, test_names = np.array(train.class_names()), np.array(test.class_names())
        # Against bare numbers, which share no name with it, a set's own numbers are meant.
        if (train.label_names and test.label_names) or np.isin(test_names, train_names).any():
            train_labels, test_labels = train_names, test_names
    if len(set(train_labels)) < 2:
        raise DataError(f"{train.name} holds one class, and a probe needs at least two.")
    if set(train_labels).isdisjoint(test_labels):
        raise DataError(
            f"{train.name} and {test.name} share no label: "
            f"one has {train_labels[0]}, and the other {test_labels[0]}. {_SPLIT_ADVICE}"
        )
    return train_labels, test_labels


def check_labels(train: ImageSet, test: ImageSet) -> None:
    """Refuse unusable labels, and warn if many test images have a class that training lacks."""
    train_labels, test_labels = shared_labels(train, test)
    if (unseen := np.mean(~np.isin(test_labels, train_labels))) > _MAX_UNSEEN_SHARE:
        logger.warning(
            f"{unseen:.0%} of {test.name} has labels that {train.name} lacks, and will count as "
            f"wrong. {_SPLIT_ADVICE}"
        )


def evaluate(
    encoder: Encoder, train: ImageSet, test: ImageSet, progress: Progress = silent
) -> Accuracy:
    """Fit a linear probe and kNN to the embeddings of `train`, and score both on `test`."""
    check_labels(train, test)
    train_labels, test_labels = shared_labels(train, test)
    train_rows = encoder.embed(train, as_stage(progress, "Embedding the training images"))
    require_informative(train_rows, encoder.name)
    test_rows = encoder.embed(test, as_stage(progress, "Embedding the test images"))
    return Accuracy(
        linear_probe=probe_accuracy(train_rows, train_labels, test_rows, test_labels),
        knn=knn_accuracy(train_rows, train_labels, test_rows, test_labels),
    )


def probe_accuracy(
    train: Floats, train_labels: NDArray[Any], test: Floats, test_labels: NDArray[Any]
) -> float:
    """Return the test accuracy of a linear probe on N×d embeddings, in percent."""
    return 100 * float(np.mean(probe_predictions(train, train_labels, test) == test_labels))


def knn_accuracy(
    train: Floats, train_labels: NDArray[Any], test: Floats, test_labels: NDArray[Any]
) -> float:
    """Return the test accuracy of kNN on N×d embeddings, in percent."""
    return 100 * float(np.mean(knn_predictions(train, train_labels, test) == test_labels))


def fit_probe(train: Floats, labels: NDArray[Any]) -> Pipeline:
    """Fit a linear probe: logistic regression on standardised N×d embeddings, with C = 1."""
    model = make_pipeline(StandardScaler(), LogisticRegression(max_iter=1000))
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)
        return model.fit(train, labels)


def probe_predictions(train: Floats, labels: NDArray[Any], test: Floats) -> NDArray[Any]:
    """Label each test row by a linear probe that is fitted to the training rows."""
    if len(set(labels)) == 1:  # A small part of a sample can miss a rare class.
        return np.repeat(labels[:1], len(test))
    return np.asarray(fit_probe(train, labels).predict(test))


def knn_predictions(train: Floats, labels: NDArray[Any], test: Floats) -> NDArray[Any]:
    """Label each test row by a vote of its 20 nearest by cosine, weighted by inverse distance."""
    model = KNeighborsClassifier(
        min(_NEIGHBOURS, len(train)), weights="distance", algorithm="brute"
    )
    return np.asarray(model.fit(unit_rows(train), labels).predict(unit_rows(test)))


def two_fold_probe(embeddings: Floats, labels: NDArray[Any]) -> float | None:
    """Return a linear probe's accuracy in percent, by two-fold stratified cross-validation.

    The result is None unless each half holds at least two classes.
    """
    order = np.argsort(labels, kind="stable")
    halves = order[::2], order[1::2]
    if any(len(set(labels[half])) < 2 for half in halves):
        return None
    accuracies = [
        probe_accuracy(embeddings[train], labels[train], embeddings[test], labels[test])
        for train, test in (halves, halves[::-1])
    ]
    return float(np.mean(accuracies))
