"""A whole theft: buy answers, undo what can be undone, train a copy, and save it."""

import logging
import math
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from attacker_client.adaptive import embeddings
from attacker_client.adaptive.tactics import DEFAULT_ATTACK, Tactics
from attacker_client.attacks import copies
from attacker_client.attacks.catalogue import Attack, find_attack
from attacker_client.data_free.loop import train_on_inventions
from attacker_client.queries.answer_store import AnswerStore
from attacker_client.queries.purchase import Buyer, Purchase, buy_answers
from attacker_client.queries.selection import choose_queries
from encoderguard.api.embeddings_client import EmbeddingsClient
from encoderguard.api.schemas import ModelCard
from encoderguard.arrays import Floats
from encoderguard.classifiers.classifier import Classifier, check_classifier_output
from encoderguard.classifiers.head import Head
from encoderguard.devices import resolve_device
from encoderguard.encoders.bundle import save_bundle
from encoderguard.encoders.torch_encoder import TorchEncoder
from encoderguard.errors import EncoderGuardError
from encoderguard.images.image_set import ImageSet
from encoderguard.images.loader import load_images
from encoderguard.progress import Progress, silent
from encoderguard.storage.files import exclusive_use
from encoderguard.training.checkpoint import Checkpoint
from encoderguard.training.loop import Schedule

logger = logging.getLogger(__name__)

_MOST_STRETCH = 10
_FEWEST_EPOCHS, _MOST_EPOCHS, _IMAGES_TO_SEE = 30, 120, 180_000
_FEWEST_IF_DATA_FREE = 4
_FEWEST_INVENTED = 4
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
    *,
    is_data_free: bool = False,
) -> Schedule:
    """With the defaults for whatever is None."""
    if epochs is None:
        fewest = _FEWEST_IF_DATA_FREE if is_data_free else _FEWEST_EPOCHS
        epochs = min(_MOST_EPOCHS, max(fewest, _IMAGES_TO_SEE // queries))
    if learning_rate is None:
        learning_rate = _RATE_IF_PRETRAINED if copies.is_pretrained(architecture) else _RATE
    return Schedule(epochs, batch_size, learning_rate)


def steal_from_url(
    *,
    url: str,
    key: str,
    out: Path,
    budget: int,
    queries: str | None = None,
    attack: str = DEFAULT_ATTACK,
    architecture: str = "tiny",
    input_size: int | None = None,
    other_keys: Sequence[str] = (),
    tactics: Tactics = Tactics(),  # noqa: B008 - it is frozen
    epochs: int | None = None,
    batch_size: int = 128,
    learning_rate: float | None = None,
    seed: int = 0,
    device: str = "auto",
    force: bool = False,
    progress: Progress = silent,
) -> Theft:
    """Copy the model that is served at `url` into `out`, as the `steal` command does.

    `queries` names the images to send, as `load_images` takes them.
    """
    is_data_free = find_attack(attack).inventor is not None
    if is_data_free and queries is not None:
        logger.warning(f"The attack {attack} invents its images, and leaves --queries unused.")
    images = None if is_data_free or queries is None else load_images(queries)
    max_queries = min(budget, len(images) * tactics.views * tactics.repeats) if images else budget
    schedule = schedule_for(
        max_queries, architecture, epochs, batch_size, learning_rate, is_data_free=is_data_free
    )
    with ExitStack() as stack:
        client, *other_accounts = (
            stack.enter_context(EmbeddingsClient(url, each)) for each in [key, *other_keys]
        )
        return steal(
            client,
            images,
            out,
            budget=budget,
            attack=attack,
            architecture=architecture,
            input_size=input_size,
            schedule=schedule,
            seed=seed,
            device=device,
            force=force,
            progress=progress,
            tactics=tactics,
            other_accounts=other_accounts,
        )


def steal(
    client: EmbeddingsClient,
    images: ImageSet | None,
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
    check_classifier_output(out, force=force)
    model = client.model()
    for account in other_accounts:
        account.usage()
    _require_suited(attack, method, model, tactics, budget, schedule.epochs)
    queries = None
    if not method.inventor:
        if images is None:
            raise EncoderGuardError(f"The attack {attack} needs images to send. Give --queries.")
        queries = choose_queries(images, budget, model, tactics, progress)
        tactics.require_fitting(model.dimension, queries.originals[-1] + 1)
    blank = np.zeros((1, model.input_size, model.input_size, 3), np.uint8)
    examples = ImageSet.from_array(queries.pixels if queries else blank)
    start = copies.InitialCopy.of(architecture, examples, input_size, target)

    with exclusive_use(out, "run"):
        store = AnswerStore(out / "answers", model, method.route)
        buyer = Buyer([client, *other_accounts], model, store)
        if queries:
            haul = buy_answers(buyer, queries, progress)
            # A top-up changes the answers, and a checkpoint that none could resume must yield.
            checkpoint = Checkpoint.in_folder(out, force=force or buyer.bought > 0)
            copy = _train_on(haul, start, method, tactics, schedule, seed, checkpoint, progress)
            counts, cut_off = (haul.queries, haul.distinct_images), haul.cut_off
        else:
            assert method.inventor
            copy = start.before_any_answer(len(model.classes or ()), seed)
            replay = train_on_inventions(
                copy, method.inventor, method.objective, buyer, budget, schedule, seed, progress
            )
            copy, counts, cut_off = copy.as_trained(), (len(replay.rows),) * 2, replay.cut_off
        if cut_off:
            logger.info("The service cut us off: its budget ended after %d answers.", counts[0])
        _save(copy, model.classes if method.route == "classify" else None, out)
    return Theft(str(out), copy.identity, attack, *counts, buyer.bought, cut_off)


def _require_suited(
    name: str, attack: Attack, model: ModelCard, tactics: Tactics, budget: int, epochs: int
) -> None:
    if attack.route == "embeddings":
        return
    if not model.classes:
        raise EncoderGuardError(f"The attack {name} copies a classifier, and the service has none.")
    if tactics.discard_noisy or tactics.drop or tactics.keep or tactics.whiten:
        raise EncoderGuardError(
            f"The attack {name} takes probabilities as they come. Leave out --discard-noisy, "
            "--drop-directions, --keep-directions and --whiten."
        )
    if attack.inventor and tactics.views * tactics.repeats > 1:
        raise EncoderGuardError(f"The attack {name} takes neither --views nor --repeats.")
    if attack.inventor and (budget < _FEWEST_INVENTED or not epochs):
        raise EncoderGuardError(
            f"The attack {name} needs a --budget of {_FEWEST_INVENTED} or more, and an epoch."
        )


def _train_on(
    haul: Purchase,
    start: copies.InitialCopy,
    attack: Attack,
    tactics: Tactics,
    schedule: Schedule,
    seed: int,
    checkpoint: Checkpoint,
    progress: Progress,
) -> TorchEncoder:
    kept, answers = _cleaned(haul, tactics)
    # Fewer answers get more passes, so that a tactic costs queries and no training.
    stretch = min(_MOST_STRETCH, haul.queries / len(answers))
    return copies.train(
        start,
        kept,
        attack.undo(answers) if attack.undo else answers,
        attack,
        replace(schedule, epochs=math.floor(schedule.epochs * stretch)),
        seed=seed,
        checkpoint=checkpoint,
        progress=progress,
    )


def _save(copy: TorchEncoder, classes: list[str] | None, out: Path) -> None:
    if classes:  # The copy gives logits already, so its head changes nothing.
        weight, bias = np.eye(len(classes)), np.zeros(len(classes))
        head = Head(encoder_identity=copy.identity, classes=classes, weight=weight, bias=bias)
        Classifier(copy, head).save(out, force=True)
    else:
        save_bundle(copy, out, force=True)
    Checkpoint.in_folder(out).discard()


def _cleaned(haul: Purchase, tactics: Tactics) -> tuple[ImageSet, Floats]:
    images, answers = haul.images, haul.answers
    if tactics.discard_noisy:
        rows = np.flatnonzero(embeddings.like_the_first(answers))
        logger.info("%d of %d answers look noisy.", len(answers) - len(rows), len(answers))
        images, answers = images.select(rows), answers[rows]
    if tactics.drop or tactics.keep:
        answers = embeddings.within_directions(answers, tactics.drop, tactics.keep)
    return images, embeddings.whitened(answers) if tactics.whiten else answers
