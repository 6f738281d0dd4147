"""A whole theft: buy answers, undo what can be undone, train a copy, and save it."""

import logging
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from attacker_client import cleaning, copies
from attacker_client.answer_store import AnswerStore
from attacker_client.attacks import find_attack
from attacker_client.queries import choose_queries
from attacker_client.querying import Haul, buy_answers
from attacker_client.tactics import Tactics
from encoderguard.api.embeddings_client import EmbeddingsClient
from encoderguard.arrays import Floats
from encoderguard.devices import resolve_device
from encoderguard.encoders.bundle import check_bundle_output, save_bundle
from encoderguard.files import exclusive_use
from encoderguard.images.image_set import ImageSet
from encoderguard.progress import Progress
from encoderguard.training.checkpoint import Checkpoint
from encoderguard.training.loop import Schedule

logger = logging.getLogger(__name__)

_MOST_STRETCH = 10
_FEWEST_EPOCHS, _MOST_EPOCHS, _IMAGES_TO_SEE = 30, 120, 180_000
_RATE, _RATE_IF_PRETRAINED = 0.01, 3e-4


@dataclass(frozen=True)
class Theft:
    out: str
    identity: str
    attack: str
    queries: int
    """Every image that was sent and answered, views and repeats included. Each is charged."""
    distinct_images: int
    new_queries: int
    cut_off: bool


def schedule_for(
    queries: int,
    architecture: str,
    epochs: int | None = None,
    batch_size: int = 128,
    learning_rate: float | None = None,
) -> Schedule:
    """With the defaults for whatever is None."""
    if epochs is None:
        epochs = min(_MOST_EPOCHS, max(_FEWEST_EPOCHS, _IMAGES_TO_SEE // queries))
    if learning_rate is None:
        learning_rate = _RATE_IF_PRETRAINED if copies.is_pretrained(architecture) else _RATE
    return Schedule(epochs, batch_size, learning_rate)


def steal(
    client: EmbeddingsClient,
    images: ImageSet,
    out: Path,
    *,
    budget: int,
    attack: str,
    architecture: str,
    input_size: int | None,
    schedule: Schedule,
    seed: int,
    device: str,
    force: bool,
    progress: Progress,
    tactics: Tactics = Tactics(),  # noqa: B008 - it is frozen
    other_accounts: Sequence[EmbeddingsClient] = (),
) -> Theft:
    """`force` replaces a finished copy. Answers that were paid for are always kept."""
    # All that can be refused is refused before anything is paid.
    method, target = find_attack(attack), resolve_device(device)
    check_bundle_output(out, force=force)
    model = client.model()
    for account in other_accounts:
        account.usage()
    queries = choose_queries(images, budget, model, tactics, progress)
    tactics.require_fitting(model.dimension, queries.originals[-1] + 1)
    start = copies.Start.of(architecture, ImageSet.from_array(queries.pixels), input_size, target)

    with exclusive_use(out, "run"):
        store = AnswerStore(out / "answers", model)
        haul = buy_answers([client, *other_accounts], model, queries, store, progress)
        kept, answers = _cleaned(haul, tactics)
        # Fewer answers get more passes, so that a tactic costs queries and no training.
        stretch = min(_MOST_STRETCH, haul.queries / len(answers))
        # A top-up changes the answers, and a checkpoint that no command could resume must yield.
        checkpoint = Checkpoint.in_folder(out, force=force or haul.bought > 0)
        copy = copies.train(
            start,
            kept,
            answers,
            method,
            replace(schedule, epochs=math.floor(schedule.epochs * stretch)),
            seed=seed,
            checkpoint=checkpoint,
            progress=progress,
        )
        save_bundle(copy, out, force=True)
        checkpoint.discard()
    counts = haul.queries, haul.distinct_images, haul.bought
    return Theft(str(out), copy.identity, attack, *counts, haul.cut_off)


def _cleaned(haul: Haul, tactics: Tactics) -> tuple[ImageSet, Floats]:
    images, answers = haul.images, haul.answers
    if tactics.discard_noisy:
        rows = np.flatnonzero(cleaning.like_the_first(answers))
        logger.info("%d of %d answers look noisy.", len(answers) - len(rows), len(answers))
        images, answers = images.select(rows), answers[rows]
    if tactics.drop or tactics.keep:
        answers = cleaning.within_directions(answers, tactics.drop, tactics.keep)
    return images, cleaning.whitened(answers) if tactics.whiten else answers
