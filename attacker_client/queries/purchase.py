"""The purchase of answers, until the thief's budget or its accounts' budgets are spent."""

import logging
import math
from dataclasses import dataclass, replace

import numpy as np

from attacker_client.adaptive.tactics import Tactics
from attacker_client.queries.answer_store import AnswerStore, PendingRequest
from attacker_client.queries.selection import Queries
from attacker_client.queries.victims import Victim
from encoderguard.arrays import Floats, Indices
from encoderguard.embeddings import require_finite, require_informative
from encoderguard.errors import ApiError, EncoderGuardError
from encoderguard.images.image_set import ImageSet
from encoderguard.progress import Progress, silent

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Purchase:
    """The views that were answered, and their answers: what a copy is trained on."""

    images: ImageSet
    answers: Floats
    """The mean answer to each of the images, as A×N×d. A is 1 unless A accounts are compared."""
    distinct_images: int
    """The number of distinct images that the views were made from."""
    queries: int
    """The number of queries that were answered, with repeats and those of every account."""
    cut_off: bool
    """Whether the accounts' budgets ended before every query was answered."""


@dataclass
class Buyer:
    """Sends queries through one or more accounts, and stores the answers so as to pay only once."""

    victim: Victim
    store: AnswerStore
    bought: int = 0
    """The number of queries that this run has paid for. Any other answers were on disk."""

    def buy(self, queries: Queries, progress: Progress = silent) -> list[str]:
        """Buy the answers that the store lacks, and return the names of the answered queries.

        An interrupted request is sent again first. The accounts then take equal shares, and those
        with budget left take what remains.
        """
        names, accounts = list(queries.rows), self.victim.account_count
        if request := self.store.pending:
            self._resume(request, queries)
        share = math.ceil(len(names) / accounts)
        for number in range(accounts):
            self._buy_as(number, names[number * share : (number + 1) * share], queries, progress)
        if accounts > 1:
            for number in range(accounts):
                self._buy_as(number, names, queries, progress)
        answered = [name for name in names if name in self.store]
        if len(answered) < len(names):
            progress("Querying", len(answered), len(answered))
        return answered

    def buy_with_each(self, queries: Queries, progress: Progress) -> list[dict[str, str]]:
        """Buy every query with every account, and map each one's answered queries to stored names.

        An account buys only the queries that the accounts before it have answers to.
        """
        accounts = range(self.victim.account_count)
        copies = {f"{name}@{n}": row for n in accounts for name, row in queries.rows.items()}
        if request := self.store.pending:
            self._resume(request, replace(queries, rows=queries.rows | copies))
        wanted, answered = list(queries.rows), []
        unknown = filter(self.store.has_unknown_account, wanted)
        if again := sum(self.store.name_for(query, 0) not in self.store for query in unknown):
            logger.warning(
                f"An earlier release did not note which account bought {again:,} stored answers. "
                "They are kept, and every account buys those images again for --compare-accounts."
            )
        for account in accounts:
            names = {query: self.store.name_for(query, account) for query in wanted}
            own = replace(queries, rows={names[query]: queries.rows[query] for query in wanted})
            self._buy_as(account, list(own.rows), own, progress)
            wanted = [query for query in wanted if names[query] in self.store]
            answered.append({query: names[query] for query in wanted})
            if len(wanted) < len(names):
                progress("Querying", len(wanted), len(wanted))
        return answered

    def affordable_queries(self, budget: int) -> int:
        """Return `budget`, capped at what is paid for already plus what the accounts have left."""
        remaining = map(self.victim.remaining, range(self.victim.account_count))
        paid = self.store.count + (len(request.hashes) if (request := self.store.pending) else 0)
        return min(budget, paid + sum(budget if each is None else each for each in remaining))

    def require_enough(self, answers: int) -> None:
        """Refuse to go on with fewer than two answers, which are too few to train on."""
        if answers < 2:
            raise EncoderGuardError(
                f"The account's budget at {self.victim.url} is spent, and {answers} answer(s) "
                "are too few to train on. Use a key with budget remaining."
            )

    def _resume(self, request: PendingRequest, queries: Queries) -> None:
        """Collect an interrupted request's answers if that is free, or else warn of the cost."""
        if not self.victim.repeats_are_free:
            logger.warning(
                f"A request for {len(request.hashes)} images got no answer, and {self.victim.url} "
                "may have charged for it. Those that this run needs may be paid for twice."
            )
            return
        has_account = (request.account or 0) < self.victim.account_count
        if has_account and queries.rows.keys() >= set(request.hashes):
            self._send(request, queries)
        if self.store.pending and any(name not in self.store for name in queries.rows):
            logger.warning("An interrupted request had images that this run lacks, and is dropped.")

    def _buy_as(self, account: int, names: list[str], queries: Queries, progress: Progress) -> None:
        size = self.victim.images_per_request(queries.pixels[0])
        names = [name for name in names if name not in self.store]
        done = sum(name in self.store for name in queries.rows)
        while names and size:
            request = self.store.note_request(names[:size], account)
            if (smaller_size := self._send(request, queries)) is None:
                names, done = names[size:], done + len(request.hashes)
            else:
                size = smaller_size
            progress("Querying", done, len(queries.rows))

    def _send(self, request: PendingRequest, queries: Queries) -> int | None:
        """Send a request and store its answers. If it is too large, return a size to try next."""
        try:
            answers = self.victim.buy(request, queries.pixels_to_send(request.hashes), self.store)
        except ApiError as refusal:
            smaller_size = self.victim.smaller_request(request, refusal)
            self.store.cancel_request()
            return smaller_size
        self.bought += len(answers)
        # Useless answers are refused at once, before more of them are paid for.
        require_finite(answers, f"The service at {self.victim.url}")
        return None


def buy_answers(buyer: Buyer, queries: Queries, tactics: Tactics, progress: Progress) -> Purchase:
    """Buy the answers to the queries, and average those to each view, or to each image's views."""
    if on_disk := sum(name in buyer.store for name in queries.rows):
        logger.info("%d answers are on disk already.", on_disk)
    if tactics.compare_accounts:
        by_account = buyer.buy_with_each(queries, progress)
    else:
        by_account = [{name: name for name in buyer.buy(queries, progress)}]
    answered = list(by_account[-1])
    rows: Indices = np.array([queries.rows[query] for query in answered], np.int64)
    if tactics.average_views:  # An image's first view is the image itself.
        rows = np.searchsorted(queries.originals, np.take(queries.originals, rows))
    views, view_of_answer = np.unique(rows, return_inverse=True)
    buyer.require_enough(len(views))
    means = []
    for names in by_account:
        answers = buyer.store.answers([names[query] for query in answered])
        if buyer.store.route == "embeddings":  # A classifier may well give every image one label.
            require_informative(answers, f"The service at {buyer.victim.url}")
        sums = np.zeros((len(views), answers.shape[1]), np.float32)
        np.add.at(sums, view_of_answer, answers)
        means.append(sums / np.bincount(view_of_answer).astype(np.float32)[:, None])
    return Purchase(
        ImageSet.from_array(queries.pixels).select(views),
        np.stack(means),
        distinct_images=len({queries.originals[view] for view in views}),
        queries=sum(map(len, by_account)),
        cut_off=len(answered) < len(queries.rows),
    )
