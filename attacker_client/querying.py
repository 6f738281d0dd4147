"""Buying answers, until the thief's budget or the accounts' ends."""

import logging
import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from attacker_client.answer_store import AnswerStore, Order
from attacker_client.queries import Queries
from encoderguard.api.embeddings_client import EmbeddingsClient, most_in_a_request
from encoderguard.api.wire import QUOTA_CODE, ModelCard
from encoderguard.arrays import Floats
from encoderguard.embeddings import require_finite, require_informative
from encoderguard.errors import ApiError, EncoderGuardError
from encoderguard.images.image_set import ImageSet
from encoderguard.progress import Progress

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Haul:
    images: ImageSet
    answers: Floats
    """For each view, the mean over its repeats."""
    distinct_images: int
    queries: int
    bought: int
    """How many of the queries this run sent. The rest were on disk."""
    cut_off: bool


def buy_answers(
    accounts: Sequence[EmbeddingsClient],
    model: ModelCard,
    queries: Queries,
    store: AnswerStore,
    progress: Progress,
) -> Haul:
    """The accounts take equal shares, and then those with budget left take what remains."""

    def wanted() -> list[str]:
        return [name for name in queries.rows if name not in store]

    on_disk = len(queries.rows) - len(wanted())
    if on_disk:
        logger.info("%d answers are on disk already.", on_disk)
    if order := store.open_order:
        if queries.rows.keys() >= set(order.hashes) and (order.account or 0) < len(accounts):
            _fill(accounts[order.account or 0], order, queries, store)
        else:
            logger.warning("An interrupted request had images that this run lacks, and is dropped.")

    def buy(number: int, names: list[str]) -> None:
        client, size = accounts[number], most_in_a_request(queries.pixels[0], model.limits)
        names = [name for name in names if name not in store]
        done = len(queries.rows) - len(wanted())
        while names and size:
            order = store.place(names[:size], number)
            if _fill(client, order, queries, store):
                names, done = names[size:], done + len(order.hashes)
            else:
                size = max(0, min(len(order.hashes) - 1, client.usage().remaining or 0))
            progress("Querying", done, len(queries.rows))

    share = math.ceil(len(queries.rows) / len(accounts))
    for number in range(len(accounts)):
        buy(number, list(queries.rows)[number * share : (number + 1) * share])
    if len(accounts) > 1:
        for number in range(len(accounts)):
            buy(number, wanted())

    answered = [name for name in queries.rows if name in store]
    if len(answered) < 2:
        raise EncoderGuardError(
            f"The account's budget at {accounts[0].url} is spent, and {len(answered)} answer(s) "
            "are too few to train on. Use a key with budget remaining."
        )
    if cut_off := len(answered) < len(queries.rows):
        progress("Querying", len(answered), len(answered))
        logger.info("The service cut us off: its budget ended after %d answers.", len(answered))
    answers = store.answers(answered)
    require_informative(answers, f"The service at {accounts[0].url}")
    views, places = np.unique([queries.rows[name] for name in answered], return_inverse=True)
    sums = np.zeros((len(views), answers.shape[1]), np.float32)
    np.add.at(sums, places, answers)
    return Haul(
        ImageSet.from_array(queries.pixels).select(views),
        sums / np.bincount(places).astype(np.float32)[:, None],
        distinct_images=len({queries.originals[view] for view in views}),
        queries=len(answered),
        bought=len(answered) - on_disk,
        cut_off=cut_off,
    )


def _fill(client: EmbeddingsClient, order: Order, queries: Queries, store: AnswerStore) -> bool:
    """False if the order does not fit the account's budget."""
    try:
        answers = client.embed(queries.by_name(order.hashes), idempotency_key=order.idempotency_key)
    except ApiError as error:
        if error.code != QUOTA_CODE:
            raise
        store.cancel()
        return False
    store.fill(order, answers)
    require_finite(answers, f"The service at {client.url}")  # Before paying for more of them.
    return True
