"""An audit's cached steps, which add an estimate of their time and a log line to `CachedStep`."""

import logging
import math
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from encoderguard.storage.records import Record
from workbench.runtime.steps import CachedStep, run_steps

logger = logging.getLogger(__name__)


class MeasurementRecord(Record):
    """A file in an audit's `steps/` folder."""

    description = "an audit's step"

    title: str
    result: dict[str, Any]
    """The fields of the model that the step measured."""


@dataclass(frozen=True, eq=False, kw_only=True)
class EstimatedStep(CachedStep[MeasurementRecord]):
    """A cached step that can estimate how long it will take."""

    estimate_seconds: Callable[[], float]

    def fields(self) -> dict[str, Any]:
        """Read the fields of what the step measured. The step must be done."""
        return self.result().result


def estimate_remaining(steps: Sequence[EstimatedStep]) -> dict[EstimatedStep, float]:
    """Return each step that is not done, with the seconds that it is estimated to take."""
    return {step: step.estimate_seconds() for step in steps if not step.is_done}


def run_with_estimates(steps: Sequence[EstimatedStep]) -> None:
    """Run the steps that are not done, in order, and log before each how much time is left.

    The estimate is corrected by how long the steps so far really took.
    """
    estimates = estimate_remaining(steps)
    started, total = time.monotonic(), sum(estimates.values())
    prior = 0.1 * total  # Counts as work that took as long as estimated, to steady the first steps.

    def log_start(step: EstimatedStep) -> None:
        remaining = [seconds for each, seconds in estimates.items() if not each.is_done]
        pace = (time.monotonic() - started + prior) / (total - sum(remaining) + prior)
        number, left = len(steps) - len(remaining) + 1, format_duration(pace * sum(remaining))
        logger.info(f"Step {number} of {len(steps)}, about {left} left. {step.title}")

    run_steps(steps, log_start)


def format_duration(seconds: float) -> str:
    """Write a duration in hours and minutes, rounded up, such as "1 h 5 min"."""
    hours, minutes = divmod(math.ceil(seconds / 60), 60)
    return f"{hours} h {minutes} min" if hours else f"{minutes} min"
