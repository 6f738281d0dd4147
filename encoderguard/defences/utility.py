"""Measuring what changed embeddings cost customers, and finding the strongest change allowed."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any, Self, TypeAlias, TypeVar

import numpy as np
from numpy.typing import NDArray

from encoderguard.arrays import Floats
from encoderguard.evaluation import knn_predictions, probe_predictions
from encoderguard.fingerprint.strength import CostMeter
from encoderguard.progress import Progress
from encoderguard.storage.records import Frozen

EmbeddingTransform: TypeAlias = Callable[[Floats], Floats]
"""A function from N×d clean embeddings to the answers that customers would get."""
_Predictor: TypeAlias = Callable[[Floats, NDArray[Any], Floats], NDArray[Any]]
Setting = TypeVar("Setting")


class Utility(Frozen):
    """How well answers serve a customer who classifies or searches with them."""

    probe: float
    """The accuracy of a linear probe, in percent."""
    knn: float
    """The accuracy of a vote of the nearest neighbours, in percent."""
    recall: float
    """The mean share of a test image's 10 nearest clean neighbours that the answers keep."""


@dataclass(frozen=True)
class CustomerTask:
    """A customer's classification task, as clean embeddings and labels to train and test on."""

    train: Floats
    train_labels: NDArray[Any]
    test: Floats
    test_labels: NDArray[Any]

    @classmethod
    def of(cls, embeddings: Floats, labels: NDArray[Any], train: slice, test: slice) -> Self:
        """Make a task from two slices of the same N×d embeddings and their labels."""
        return cls(embeddings[train], labels[train], embeddings[test], labels[test])

    def _hits(self, predict: _Predictor, train: Floats, test: Floats) -> Floats:
        """Return 100 for each test image that is classified correctly, and 0 for the others."""
        return np.where(predict(train, self.train_labels, test) == self.test_labels, 100.0, 0.0)

    def utility(self, train: Floats, test: Floats) -> Utility:
        """Measure the utility of these answers to the task's training and test images."""
        return Utility(
            probe=self._hits(probe_predictions, train, test).mean(),
            knn=self._hits(knn_predictions, train, test).mean(),
            recall=CostMeter(self.test).cost(test).recall,
        )

    @cached_property
    def _clean_hits(self) -> Callable[[_Predictor], Floats]:
        return cache(lambda predict: self._hits(predict, self.train, self.test))

    def allows(
        self, change: EmbeddingTransform, max_drop: float, *, neighbours: bool, margin: float
    ) -> bool:
        """Return whether a change costs a linear probe at most `max_drop` points of accuracy.

        With `neighbours`, kNN is held to that too. `margin` is in standard errors.
        """
        train, test = np.split(change(np.concatenate([self.train, self.test])), [len(self.train)])
        for predict in (knn_predictions, probe_predictions) if neighbours else (probe_predictions,):
            lost = self._clean_hits(predict) - self._hits(predict, train, test)
            if not is_within(lost, max_drop, margin=margin):
                return False
        return True


def is_within(lost: Floats, max_drop: float, *, margin: float) -> bool:
    """Return whether the images' mean loss, plus `margin` standard errors, is within `max_drop`.

    The margin is there so that other images keep to the limit too.
    """
    return bool(lost.mean() + margin * lost.std() / math.sqrt(len(lost)) <= max_drop)


def strongest_allowed(
    settings: Sequence[Setting], is_allowed: Callable[[Setting], bool], progress: Progress
) -> Setting | None:
    """Return the strongest setting that is allowed, or None if none is.

    `settings` run from weak to strong. The strongest is tried first, and the rest by bisection.
    """
    low, high, index = 0, len(settings), len(settings) - 1
    steps = 1 + len(settings).bit_length()
    for step in range(steps):
        progress("Searching", step, steps)
        if low < high:
            low, high = (index + 1, high) if is_allowed(settings[index]) else (low, index)
            index = (low + high) // 2
    progress("Searching", steps, steps)
    return settings[low - 1] if low else None
