"""What changed answers cost a customer, and the strongest change within a stated cost."""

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

Change: TypeAlias = Callable[[Floats], Floats]
"""From clean embeddings to answers."""
_Reader: TypeAlias = Callable[[Floats, NDArray[Any], Floats], NDArray[Any]]
Setting = TypeVar("Setting")


class Utility(Frozen):
    probe: float
    knn: float
    """These two are in percent."""
    recall: float
    """Of each test image's 10 nearest, by the clean embeddings."""


@dataclass(frozen=True)
class CustomerTask:
    """A customer's, with clean embeddings."""

    train: Floats
    train_labels: NDArray[Any]
    test: Floats
    test_labels: NDArray[Any]

    @classmethod
    def of(cls, embeddings: Floats, labels: NDArray[Any], train: slice, test: slice) -> Self:
        return cls(embeddings[train], labels[train], embeddings[test], labels[test])

    def _hits(self, predict: _Reader, train: Floats, test: Floats) -> Floats:
        return np.where(predict(train, self.train_labels, test) == self.test_labels, 100.0, 0.0)

    def utility(self, train: Floats, test: Floats) -> Utility:
        """Of these answers to its images."""
        return Utility(
            probe=self._hits(probe_predictions, train, test).mean(),
            knn=self._hits(knn_predictions, train, test).mean(),
            recall=CostMeter(self.test).cost(test).recall,
        )

    @cached_property
    def _clean_hits(self) -> Callable[[_Reader], Floats]:
        return cache(lambda predict: self._hits(predict, self.train, self.test))

    def allows(self, change: Change, max_drop: float, *, neighbours: bool, margin: float) -> bool:
        train, test = np.split(change(np.concatenate([self.train, self.test])), [len(self.train)])
        for predict in (knn_predictions, probe_predictions) if neighbours else (probe_predictions,):
            lost = self._clean_hits(predict) - self._hits(predict, train, test)
            if not is_within(lost, max_drop, margin=margin):
                return False
        return True


def is_within(lost: Floats, max_drop: float, *, margin: float) -> bool:
    """Of each image's loss. `margin` is in standard errors, so that other images keep to it too."""
    return bool(lost.mean() + margin * lost.std() / math.sqrt(len(lost)) <= max_drop)


def strongest_allowed(
    ladder: Sequence[Setting], is_allowed: Callable[[Setting], bool], progress: Progress
) -> Setting | None:
    """The settings run from weak to strong. The strongest is tried first, and the rest halved."""
    low, high, place = 0, len(ladder), len(ladder) - 1
    steps = 1 + len(ladder).bit_length()
    for step in range(steps):
        progress("Searching", step, steps)
        if low < high:
            low, high = (place + 1, high) if is_allowed(ladder[place]) else (low, place)
            place = (low + high) // 2
    progress("Searching", steps, steps)
    return ladder[low - 1] if low else None
