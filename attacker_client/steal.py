"""A whole theft: buy answers, undo what defences can be undone, train a copy, and save it."""

import logging
import math
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from attacker_client.adaptive.regression import require_enough_for_pixel_features
from attacker_client.attacks import copies
from attacker_client.attacks.catalogue import find_attack
from attacker_client.data_free.loop import train_on_inventions
from attacker_client.queries.answer_store import AnswerStore, RemoteSource
from attacker_client.queries.purchase import Buyer, buy_answers
from attacker_client.queries.selection import Queries, choose_queries
from attacker_client.queries.victims import RemoteVictim, ServiceVictim, Victim
from attacker_client.settings import TheftSettings
from attacker_client.training_data import Teacher, training_data
from encoderguard.api.embeddings_client import EmbeddingsClient
from encoderguard.api.remote_client import RemoteClient
from encoderguard.api.remote_formats import endpoint_of
from encoderguard.api.routes import RemoteFormat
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

__all__ = ["Theft", "TheftSettings", "steal", "steal_from_url"]

logger = logging.getLogger(__name__)

_MAX_EPOCH_FACTOR = 10


@dataclass(frozen=True)
class Theft:
    """The outcome of a theft: where the copy is, and what it cost."""

    out: str
    """The folder that holds the copy and the paid answers."""
    identity: str
    """The hash that identifies the copy's encoder."""
    attack: str
    queries: int
    """The number of images sent and answered, with views, repeats and every account."""
    distinct_images: int
    """The number of distinct images that the queries were made from."""
    new_queries: int
    """The number of queries that this run paid for. The other answers were on disk."""
    cut_off: bool
    """Whether the accounts' budgets ended before the thief had all that it wanted."""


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
    if settings.tactics.compare_accounts and len(set(keys)) < len(keys):
        raise EncoderGuardError("--compare-accounts needs different keys, and one is given twice.")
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
    available = len(images) * tactics.queries_per_image(victim.account_count) if images else budget
    # The teacher's images lengthen an epoch as bought ones do.
    schedule = settings.schedule(round(min(budget, available) / tactics.stolen_share))
    # All that can be refused is refused before anything is paid.
    method, torch_device = find_attack(attack), resolve_device(run.device)
    check_classifier_output(out, force=run.force)
    settings.check(victim)
    queries = teacher = None
    if not method.is_data_free:
        if images is None:
            raise EncoderGuardError(f"The attack {attack} needs images to send. Give --queries.")
        queries = _prepare_queries(images, victim, settings, progress)
        teacher = Teacher.load(images, queries, tactics, run)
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
            purchase = buy_answers(buyer, queries, tactics, progress)
            # New answers change the data, so an earlier checkpoint could never be resumed.
            checkpoint = Checkpoint.in_folder(out, force=run.force or buyer.bought > 0)
            kept, answers = training_data(purchase, tactics, teacher, run)
            copy = copies.train(
                start,
                kept,
                method.undo(answers) if method.undo else answers,
                method,
                _lengthened(schedule, purchase.queries / tactics.stolen_share / len(answers)),
                seed=seed,
                checkpoint=checkpoint,
                progress=progress,
                fine_tune=settings.fine_tune,
            )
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


def _prepare_queries(
    images: ImageSet, victim: Victim, settings: TheftSettings, progress: Progress
) -> Queries:
    """Return the queries that the budget pays for, unless they are too few for the tactics."""
    tactics = settings.tactics
    wanted = tactics.images_within(settings.budget, victim.account_count)
    queries = choose_queries(images, wanted, victim.input_size, tactics, progress)
    tactics.require_directions_left(victim.dimension, queries.image_count)
    if tactics.regress_pixels is not None:
        require_enough_for_pixel_features(tactics.answers_to(queries.image_count))
    return queries


def _lengthened(schedule: Schedule, factor: float) -> Schedule:
    """Multiply the epochs, so that a tactic that leaves fewer answers loses no training steps."""
    factor = min(max(factor, 1), _MAX_EPOCH_FACTOR)
    return replace(schedule, epochs=math.floor(schedule.epochs * factor))


def _save(copy: TorchEncoder, classes: list[str] | None, out: Path) -> None:
    """Save the copy, as a classifier if it has `classes`."""
    if classes:  # The copy gives logits already, so its head changes nothing.
        weight, bias = np.eye(len(classes)), np.zeros(len(classes))
        head = Head(encoder_identity=copy.identity, classes=classes, weight=weight, bias=bias)
        Classifier(copy, head).save(out, force=True)
    else:
        save_bundle(copy, out, force=True)
