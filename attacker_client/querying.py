"""Buying answers, until the thief's budget or the account's ends."""

import logging
from dataclasses import dataclass

import numpy as np

from attacker_client.answer_store import AnswerStore, Order
from encoderguard.api.embeddings_client import EmbeddingsClient
from encoderguard.api.wire import QUOTA_CODE, Limits, ModelCard
from encoderguard.arrays import Floats, Pixels
from encoderguard.embeddings import require_finite, require_informative
from encoderguard.errors import ApiError, DataError, EncoderGuardError
from encoderguard.images.decoding import pixel_hash
from encoderguard.images.image_set import ImageSet
from encoderguard.images.preprocessing import Preprocessing, fitting_size
from encoderguard.images.scratch import scratch_array
from encoderguard.progress import Progress

logger = logging.getLogger(__name__)

_NPY_HEADER_BYTES = 256


@dataclass(frozen=True)
class Queries:
    """Distinct images, as they are sent. `rows` finds one in `pixels` by its hash."""

    pixels: Pixels
    rows: dict[str, int]

    def by_hash(self, hashes: list[str]) -> Pixels:
        return self.pixels[[self.rows[image_hash] for image_hash in hashes]]


@dataclass(frozen=True)
class Haul:
    images: ImageSet
    answers: Floats
    bought: int
    """How many of the answers this run fetched. The rest were on disk."""
    cut_off: bool


def choose_queries(images: ImageSet, budget: int, model: ModelCard, progress: Progress) -> Queries:
    """The first `budget` distinct images, all decoded before anything is paid."""
    preprocessing = Preprocessing.square(fitting_size(images, model.input_size))
    size, most = preprocessing.input_size, min(budget, len(images))
    pixels = scratch_array((most, size, size, 3), np.uint8)
    rows: dict[str, int] = {}
    for image in map(preprocessing.prepare, images):
        pixels[rows.setdefault(pixel_hash(image), len(rows))] = image
        progress("Reading images", len(rows), most)
        if len(rows) == most:
            break
    if len(rows) < 2:
        raise DataError(f"{images.name} has one distinct image, and a copy needs at least two.")
    if len(rows) < budget:
        logger.info("%s has only %d distinct images, fewer than --budget.", images.name, len(rows))
    return Queries(pixels, rows)


def buy_answers(
    client: EmbeddingsClient,
    model: ModelCard,
    queries: Queries,
    store: AnswerStore,
    progress: Progress,
) -> Haul:
    batch_size = _most_in_a_request(queries.pixels[0], model.limits)
    wanted = [image_hash for image_hash in queries.rows if image_hash not in store]
    on_disk = len(queries.rows) - len(wanted)
    if on_disk:
        logger.info("%d answers are on disk already.", on_disk)
    order = store.open_order
    if order and not queries.rows.keys() >= set(order.hashes):
        logger.warning("An interrupted request had images that this run lacks, and is dropped.")
        order = None
    while wanted and batch_size:
        order = order or store.place(wanted[:batch_size])
        if not _fill(client, order, queries, store):
            batch_size = max(0, min(len(order.hashes) - 1, client.usage().remaining or 0))
        order = None
        wanted = [image_hash for image_hash in wanted if image_hash not in store]
        progress("Querying", len(queries.rows) - len(wanted), len(queries.rows))

    answered = [image_hash for image_hash in queries.rows if image_hash in store]
    if len(answered) < 2:
        raise EncoderGuardError(
            f"The account's budget at {client.url} is spent, and {len(answered)} answer(s) are too "
            "few to train on. Use a key with budget remaining."
        )
    if wanted:
        progress("Querying", len(answered), len(answered))
        logger.info("The service cut us off: its budget ended after %d answers.", len(answered))
    answers = store.answers(answered)
    require_informative(answers, f"The service at {client.url}")
    images = ImageSet.from_array(queries.pixels).select([queries.rows[key] for key in answered])
    return Haul(images, answers, bought=len(answered) - on_disk, cut_off=bool(wanted))


def _most_in_a_request(image: Pixels, limits: Limits) -> int:
    bounds = [limits.max_images, (limits.max_body_bytes - _NPY_HEADER_BYTES) // image.nbytes]
    if limits.max_request_pixels:
        bounds.append(limits.max_request_pixels // (image.shape[0] * image.shape[1]))
    return max(1, min(bounds))


def _fill(client: EmbeddingsClient, order: Order, queries: Queries, store: AnswerStore) -> bool:
    """False if the order does not fit the account's budget."""
    try:
        answers = client.embed(queries.by_hash(order.hashes), idempotency_key=order.idempotency_key)
    except ApiError as error:
        if error.code != QUOTA_CODE:
            raise
        store.cancel()
        return False
    store.fill(order, answers)
    require_finite(answers, f"The service at {client.url}")  # Before paying for more of them.
    return True
