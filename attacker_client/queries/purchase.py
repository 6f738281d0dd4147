"""Buying answers, until the thief's budget or the accounts' ends."""

import logging
import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from attacker_client.queries.answer_store import AnswerStore, Order
from attacker_client.queries.selection import Queries
from encoderguard.api.embeddings_client import EmbeddingsClient, most_in_a_request
from encoderguard.api.schemas import QUOTA_CODE, ROUTE_CODE, ModelCard
from encoderguard.arrays import Floats
from encoderguard.embeddings import require_finite, require_informative
from encoderguard.errors import ApiError, EncoderGuardError
from encoderguard.images.image_set import ImageSet
from encoderguard.progress import Progress, silent

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Purchase:
    images: ImageSet
    answers: Floats
    """For each view, the mean over its repeats."""
    distinct_images: int
    queries: int
    cut_off: bool


@dataclass
class Buyer:
    accounts: Sequence[EmbeddingsClient]
    model: ModelCard
    store: AnswerStore
    bought: int = 0
    """How many queries this run has sent. The rest were on disk."""

    def buy(self, queries: Queries, progress: Progress = silent) -> list[str]:
        """Returns the names of those that have an answer.

        The accounts take equal shares, and then those with budget left take what remains.
        """
        names, order = list(queries.rows), self.store.open_order
        has_account = order and (order.account or 0) < len(self.accounts)
        if order and has_account and queries.rows.keys() >= set(order.hashes):
            self._fill(order, queries)
        if self.store.open_order and any(name not in self.store for name in names):
            logger.warning("An interrupted request had images that this run lacks, and is dropped.")
        share = math.ceil(len(names) / len(self.accounts))
        for number in range(len(self.accounts)):
            self._buy_as(number, names[number * share : (number + 1) * share], queries, progress)
        if len(self.accounts) > 1:
            for number in range(len(self.accounts)):
                self._buy_as(number, names, queries, progress)
        answered = [name for name in names if name in self.store]
        if len(answered) < len(names):
            progress("Querying", len(answered), len(answered))
        return answered

    def within_reach(self, budget: int) -> int:
        """No more than is paid for already, and what the accounts have left."""
        remaining = (account.usage().remaining for account in self.accounts)
        paid = self.store.count + (len(order.hashes) if (order := self.store.open_order) else 0)
        return min(budget, paid + sum(budget if each is None else each for each in remaining))

    def require_enough(self, answers: int) -> None:
        if answers < 2:
            raise EncoderGuardError(
                f"The account's budget at {self.accounts[0].url} is spent, and {answers} answer(s) "
                "are too few to train on. Use a key with budget remaining."
            )

    def _buy_as(self, account: int, names: list[str], queries: Queries, progress: Progress) -> None:
        size = most_in_a_request(queries.pixels[0], self.model.limits)
        names = [name for name in names if name not in self.store]
        done = sum(name in self.store for name in queries.rows)
        while names and size:
            order = self.store.place(names[:size], account)
            if self._fill(order, queries):
                names, done = names[size:], done + len(order.hashes)
            else:
                remaining = self.accounts[account].usage().remaining or 0
                size = max(0, min(len(order.hashes) - 1, remaining))
            progress("Querying", done, len(queries.rows))

    def _fill(self, order: Order, queries: Queries) -> bool:
        """False if the order does not fit the account's budget."""
        client, route = self.accounts[order.account or 0], self.store.route
        try:
            answers = client.ask(route, queries.by_name(order.hashes), order.idempotency_key)
        except ApiError as error:
            if error.code == ROUTE_CODE:
                raise EncoderGuardError(f"{error} Choose an --attack for that route.") from error
            if error.code != QUOTA_CODE:
                raise
            self.store.cancel()
            return False
        self.store.fill(order, answers)
        self.bought += len(answers)
        require_finite(answers, f"The service at {client.url}")  # Before paying for more of them.
        return True


def buy_answers(buyer: Buyer, queries: Queries, progress: Progress) -> Purchase:
    if on_disk := sum(name in buyer.store for name in queries.rows):
        logger.info("%d answers are on disk already.", on_disk)
    answered = buyer.buy(queries, progress)
    buyer.require_enough(len(answered))
    answers = buyer.store.answers(answered)
    if buyer.store.route == "embeddings":  # A classifier may well give every image one label.
        require_informative(answers, f"The service at {buyer.accounts[0].url}")
    views, places = np.unique([queries.rows[name] for name in answered], return_inverse=True)
    sums = np.zeros((len(views), answers.shape[1]), np.float32)
    np.add.at(sums, places, answers)
    return Purchase(
        ImageSet.from_array(queries.pixels).select(views),
        sums / np.bincount(places).astype(np.float32)[:, None],
        distinct_images=len({queries.originals[view] for view in views}),
        queries=len(answered),
        cut_off=len(answered) < len(queries.rows),
    )
