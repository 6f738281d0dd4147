"""A whole theft: buy answers, undo what defences can be undone, train a copy, and save it."""

import logging
import math
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from attacker_client.adaptive import embeddings
from attacker_client.adaptive.tactics import DEFAULT_ATTACK, Tactics
from attacker_client.attacks import copies
from attacker_client.attacks.catalogue import Attack, find_attack
from attacker_client.data_free.loop import train_on_inventions
from attacker_client.queries.answer_store import AnswerStore, RemoteSource
from attacker_client.queries.purchase import Buyer, Purchase, buy_answers
from attacker_client.queries.selection import choose_queries
from attacker_client.queries.victims import RemoteVictim, ServiceVictim, Victim
from encoderguard.api.embeddings_client import EmbeddingsClient
from encoderguard.api.remote_client import RemoteClient
from encoderguard.api.remote_formats import endpoint_of
from encoderguard.api.routes import RemoteFormat
from encoderguard.arrays import Floats
from encoderguard.classifiers.classifier import Classifier, check_classifier_output
from encoderguard.classifiers.head import Head
from encoderguard.devices import resolve_device
from encoderguard.encoders.bundle import save_bundle
from encoderguard.encoders.torch_encoder import TorchEncoder
from encoderguard.errors import EncoderGuardError
from encoderguard.images.image_set import ImageSet
from encoderguard.images.loader import load_images
from encoderguard.progress import Progress
from encoderguard.run_options import RunOptions
from encoderguard.storage.files import exclusive_use
from encoderguard.training.checkpoint import Checkpoint
from encoderguard.training.loop import Schedule, TrainingRun

logger = logging.getLogger(__name__)

_MAX_EPOCH_FACTOR = 10
# By default a copy trains until it has seen this many images, within the bounds on its epochs.
_IMAGES_TO_SEE = 180_000
_MIN_EPOCHS, _MAX_EPOCHS = 30, 120
_MIN_DATA_FREE_EPOCHS = 4
_MIN_DATA_FREE_BUDGET = 4
_LEARNING_RATE, _PRETRAINED_LEARNING_RATE = 0.01, 3e-4


@dataclass(frozen=True)
class Theft:
    """The outcome of a theft: where the copy is, and what it cost."""

    out: str
    """The folder that holds the copy and the paid answers."""
    identity: str
    """The hash that identifies the copy's encoder."""
    attack: str
    queries: int
    """The number of images sent and answered, views and repeats included. Each is charged."""
    distinct_images: int
    """The number of distinct images that the queries were made from."""
    new_queries: int
    """The number of queries that this run paid for. The other answers were on disk."""
    cut_off: bool
    """Whether the accounts' budgets ended before the thief had all that it wanted."""


@dataclass(frozen=True)
class TheftSettings:
    """What a thief chooses. The fields are the options of the `steal` command."""

    budget: int
    attack: str = DEFAULT_ATTACK
    architecture: str = "tiny"
    input_size: int | None = None
    tactics: Tactics = field(default_factory=Tactics)
    epochs: int | None = None
    batch_size: int = 128
    learning_rate: float | None = None
    fine_tune: bool = False
    """Whether `epochs` and `learning_rate` default to a short, fast schedule for pretrained weights.

    `architecture` must then name an ENCODER.
    """

    def schedule(self, queries: int) -> Schedule:
        """Return the schedule for training a copy on this many queries.

        Where `epochs` or `learning_rate` is None, a default is chosen: fewer queries get more
        epochs, and pretrained weights get a lower rate.
        """
        epochs, rate = self.epochs, self.learning_rate
        if epochs is None:
            is_data_free = find_attack(self.attack).is_data_free
            min_epochs = _MIN_DATA_FREE_EPOCHS if is_data_free else _MIN_EPOCHS
            epochs = min(_MAX_EPOCHS, max(min_epochs, _IMAGES_TO_SEE // queries))
        if rate is None:
            is_pretrained = copies.is_pretrained(self.architecture)
            rate = _PRETRAINED_LEARNING_RATE if is_pretrained else _LEARNING_RATE
        return Schedule(epochs, self.batch_size, rate)


def steal_from_url(
    url: str,
    keys: Sequence[str],
    data: str | None,
    out: Path,
    settings: TheftSettings,
    run: RunOptions,
    *,
    form: RemoteFormat = "encoderguard",
    model: str | None = None,
) -> Theft:
    """Copy a model at `url` with the accounts of `keys`, sending the images that `data` names.

    `form` is the format of the server's API, and `model` names one of its models. A server in
    another format than EncoderGuard's may need no key.
    """
    method = find_attack(settings.attack)
    is_data_free = method.is_data_free
    if form == "encoderguard" and not keys:
        raise EncoderGuardError("Give your --key, or the --format of a server that needs none.")
    if form != "encoderguard" and method.route != "embeddings":
        raise EncoderGuardError(
            f"The attack {settings.attack} copies a classifier, and the format {form} gives only "
            "embeddings. Choose another --attack."
        )
    if is_data_free and data is not None:
        logger.warning(
            f"The attack {settings.attack} invents its images, and leaves --queries unused."
        )
    images = (
        None
        if is_data_free or data is None
        else load_images(data, skip_unreadable=run.skip_unreadable)
    )
    with ExitStack() as stack:
        if form == "encoderguard":
            accounts = [stack.enter_context(EmbeddingsClient(url, k, model=model)) for k in keys]
            return steal(accounts, images, out, settings, run)
        endpoint = endpoint_of(url, form)
        keys_or_none: Sequence[str | None] = keys or [None]
        clients = [
            stack.enter_context(RemoteClient(endpoint, form, model, k)) for k in keys_or_none
        ]
        source = RemoteSource(url=str(endpoint), format=form, model=model)
        return _steal_from(RemoteVictim(clients, source), images, out, settings, run)


def steal(
    accounts: Sequence[EmbeddingsClient],
    images: ImageSet | None,
    out: Path,
    settings: TheftSettings,
    run: RunOptions,
) -> Theft:
    """Copy the model that the accounts reach into the folder `out`.

    `images` may be None for a data-free attack. A second call with the same `out` resumes the
    first. `run.force` replaces a finished copy, but answers that were paid for are always kept.
    """
    return _steal_from(ServiceVictim(accounts), images, out, settings, run)


def _steal_from(
    victim: Victim, images: ImageSet | None, out: Path, settings: TheftSettings, run: RunOptions
) -> Theft:
    budget, attack, tactics = settings.budget, settings.attack, settings.tactics
    seed, progress = run.seed, run.progress
    available = len(images) * tactics.views * tactics.repeats if images else budget
    schedule = settings.schedule(min(budget, available))
    # All that can be refused is refused before anything is paid.
    method, torch_device = find_attack(attack), resolve_device(run.device)
    check_classifier_output(out, force=run.force)
    _check_attack_options(attack, method, victim, tactics, budget, schedule.epochs)
    queries = None
    if not method.is_data_free:
        if images is None:
            raise EncoderGuardError(f"The attack {attack} needs images to send. Give --queries.")
        queries = choose_queries(images, budget, victim.input_size, tactics, progress)
        tactics.require_directions_left(victim.dimension, queries.originals[-1] + 1)
    # The examples decide the copy's input size. A data-free thief has only the service's to go by.
    blank = np.zeros((1, victim.input_size, victim.input_size, 3), np.uint8)
    examples = ImageSet.from_array(queries.pixels if queries else blank)
    start = copies.InitialCopy.of(
        settings.architecture, examples, settings.input_size, torch_device
    )

    with exclusive_use(out, "run"):
        store = AnswerStore(out / "answers", victim.source, method.route)
        buyer = Buyer(victim, store)
        if queries:
            purchase = buy_answers(buyer, queries, progress)
            # New answers change the data, so an earlier checkpoint could never be resumed.
            checkpoint = Checkpoint.in_folder(out, force=run.force or buyer.bought > 0)
            copy = _train_on(purchase, start, method, tactics, schedule, seed, checkpoint, progress)
            answered, distinct = purchase.queries, purchase.distinct_images
            cut_off = purchase.cut_off
        else:
            assert method.inventor
            copy = start.with_new_head(len(victim.classes or ()), seed)
            training = TrainingRun(schedule, seed, progress)
            replay = train_on_inventions(
                copy, method.inventor, method.objective, buyer, budget, training
            )
            copy = copy.with_current_weights()
            answered = distinct = len(replay.rows)
            cut_off = replay.cut_off
        if cut_off:
            logger.info("The service cut us off: the budget ended after %d answers.", answered)
        _save(copy, victim.classes if method.route == "classify" else None, out)
        if queries:  # A data-free theft has no checkpoint, so a file of that name is not its own.
            checkpoint.discard()
    return Theft(str(out), copy.identity, attack, answered, distinct, buyer.bought, cut_off)


def _check_attack_options(
    name: str, attack: Attack, victim: Victim, tactics: Tactics, budget: int, epochs: int
) -> None:
    """Refuse an attack on a classifier that does not suit the service or the other options."""
    if attack.route == "embeddings":
        return
    if not victim.classes:
        raise EncoderGuardError(f"The attack {name} copies a classifier, and the service has none.")
    if tactics.discard_noisy or tactics.drop or tactics.keep or tactics.whiten:
        raise EncoderGuardError(
            f"The attack {name} takes probabilities as they come. Leave out --discard-noisy, "
            "--drop-directions, --keep-directions and --whiten."
        )
    if attack.is_data_free and tactics.views * tactics.repeats > 1:
        raise EncoderGuardError(f"The attack {name} takes neither --views nor --repeats.")
    if attack.is_data_free and (budget < _MIN_DATA_FREE_BUDGET or not epochs):
        raise EncoderGuardError(
            f"The attack {name} needs a --budget of {_MIN_DATA_FREE_BUDGET} or more, and an epoch."
        )


def _train_on(
    purchase: Purchase,
    start: copies.InitialCopy,
    attack: Attack,
    tactics: Tactics,
    schedule: Schedule,
    seed: int,
    checkpoint: Checkpoint,
    progress: Progress,
) -> TorchEncoder:
    """Counter the service's defences with the tactics and the attack, then train a copy."""
    kept, answers = _undo_defences(purchase, tactics)
    # A tactic that leaves fewer answers gets more epochs, so that it loses no training steps.
    epoch_factor = min(_MAX_EPOCH_FACTOR, purchase.queries / len(answers))
    schedule = replace(schedule, epochs=math.floor(schedule.epochs * epoch_factor))
    if attack.undo:
        answers = attack.undo(answers)
    return copies.train(
        start, kept, answers, attack, schedule, seed=seed, checkpoint=checkpoint, progress=progress
    )


def _save(copy: TorchEncoder, classes: list[str] | None, out: Path) -> None:
    """Save the copy, as a classifier if it has `classes`."""
    if classes:  # The copy gives logits already, so its head changes nothing.
        weight, bias = np.eye(len(classes)), np.zeros(len(classes))
        head = Head(encoder_identity=copy.identity, classes=classes, weight=weight, bias=bias)
        Classifier(copy, head).save(out, force=True)
    else:
        save_bundle(copy, out, force=True)


def _undo_defences(purchase: Purchase, tactics: Tactics) -> tuple[ImageSet, Floats]:
    """Return the images that the tactics keep, and their answers as the tactics transform them."""
    images, answers = purchase.images, purchase.answers
    if tactics.discard_noisy:
        rows = np.flatnonzero(embeddings.resemble_first_answers(answers))
        logger.info("%d of %d answers look noisy.", len(answers) - len(rows), len(answers))
        images, answers = images.select(rows), answers[rows]
    if tactics.drop or tactics.keep:
        answers = embeddings.filter_directions(answers, tactics.drop, tactics.keep)
    return images, embeddings.whiten(answers) if tactics.whiten else answers
