"""Working through steps. Any number of processes may do so at once, each taking what is free."""

import logging
import time
from collections.abc import Iterable, Sequence

from filelock import Timeout

from encoderguard.progress import Progress
from workbench.reproduce.lab import Lab
from workbench.reproduce.step import Step

logger = logging.getLogger(__name__)

_SECONDS_BETWEEN_LOOKS = 1


def in_order(steps: Iterable[Step]) -> list[Step]:
    """With all that they need, and each once."""
    return list({each.name: each for step in steps for each in step.with_all_needs()}.values())


def work_through(steps: Sequence[Step], labs: Sequence[Lab], progress: Progress) -> None:
    """A step whose process died is free again, so its error comes to light in another."""
    waiting = [(lab, step) for lab in labs for step in steps]
    total = len(waiting)
    while waiting := [(lab, step) for lab, step in waiting if not lab.is_done(step)]:
        progress("Steps", total - len(waiting), total)
        ready = ((lab, step) for lab, step in waiting if all(map(lab.is_done, step.needs)))
        if not any(_perform_if_free(lab, step) for lab, step in ready):
            time.sleep(_SECONDS_BETWEEN_LOOKS)
    progress("Steps", total, total)


def _perform_if_free(lab: Lab, step: Step) -> bool:
    lock = lab.lock(step)
    try:
        lock.acquire(blocking=False)
    except Timeout:
        return False
    try:
        if not lab.is_done(step):
            logger.info(f"Seed {lab.seed}: {step.title}.")
            lab.perform(step)
    finally:
        lock.release()
    return True
