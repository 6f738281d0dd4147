"""Steps whose results are kept, so that an audit goes on where it stopped."""

import logging
import math
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Generic, TypeVar

from encoderguard.storage.records import Frozen, Record

logger = logging.getLogger(__name__)

Result = TypeVar("Result", bound=Frozen, covariant=True)


class _Done(Record):
    description = "an audit's step"

    title: str
    result: dict[str, Any]


@dataclass(frozen=True)
class Step(Generic[Result]):
    title: str
    path: Path
    """Named for all that decides the result, so no other settings find it."""
    kind: type[Result]
    measure: Callable[[], Result]
    seconds: Callable[[], float]

    def result(self) -> Result:
        if not self.path.exists():
            _Done(title=self.title, result=self.measure().model_dump(mode="json")).write(self.path)
        return self.kind.model_validate(_Done.read(self.path).result)


def pending(steps: Sequence[Step[Frozen]]) -> list[Step[Frozen]]:
    return [step for step in steps if not step.path.exists()]


def run_steps(steps: Sequence[Step[Frozen]]) -> None:
    """The estimate is corrected by how long the steps so far really took."""
    waiting = pending(steps)
    guesses = [step.seconds() for step in waiting]
    started, prior = time.monotonic(), 0.1 * sum(guesses)
    for number, step in enumerate(waiting):
        pace = (time.monotonic() - started + prior) / (sum(guesses[:number]) + prior)
        place, left = len(steps) - len(waiting) + number + 1, pace * sum(guesses[number:])
        logger.info(f"Step {place} of {len(steps)}, about {duration(left)} left. {step.title}")
        step.result()


def duration(seconds: float) -> str:
    hours, minutes = divmod(math.ceil(seconds / 60), 60)
    return f"{hours} h {minutes} min" if hours else f"{minutes} min"
