"""The servers that a thief can buy from: EncoderGuard's service, or an API in another format."""

from collections.abc import Sequence
from typing import Protocol

import httpx

from attacker_client.queries.answer_store import AnswerStore, PendingRequest, RemoteSource
from encoderguard.api.embeddings_client import EmbeddingsClient, max_images_per_request
from encoderguard.api.remote_client import RemoteClient
from encoderguard.api.remote_formats import (
    ASSUMED_INPUT_SIZE,
    IMAGES_PER_REQUEST,
    TOO_MANY_IMAGES_STATUSES,
)
from encoderguard.api.schemas import QUOTA_CODE, ROUTE_CODE, ModelCard
from encoderguard.arrays import Floats, Pixels
from encoderguard.errors import ApiError, EncoderGuardError, UnreachableError


class Victim(Protocol):
    """One model at one server, and the thief's accounts there, which are numbered from 0."""

    url: str
    account_count: int
    source: ModelCard | RemoteSource
    """What tells this model's stored answers from another's."""
    input_size: int
    """The side of the largest image that is worth sending, in pixels."""
    dimension: int | None
    """The length of an embedding, if the server says so before anything is paid."""
    classes: list[str] | None
    """The classes of the server's classifier, if it has one."""
    repeats_are_free: bool
    """Whether a request that is sent again under its idempotency key is charged only once."""

    def images_per_request(self, image: Pixels) -> int:
        """Return how many images of the size of `image` (H×W×3) to put in one request."""

    def remaining(self, account: int) -> int | None:
        """Return how many queries an account has left, or None if no limit is known."""

    def buy(self, request: PendingRequest, pixels: Pixels, store: AnswerStore) -> Floats:
        """Send the N images of the store's pending request, and store and return their answers."""

    def smaller_request(self, request: PendingRequest, refusal: ApiError) -> int:
        """Return how many images to try after a refusal, which is 0 if the account is spent.

        Raise an error if fewer images would not help.
        """


class ServiceVictim:
    """A `Victim` that is EncoderGuard's service, which states its limits and each budget."""

    repeats_are_free = True

    def __init__(self, accounts: Sequence[EmbeddingsClient]) -> None:
        self._accounts, self.url, self.account_count = accounts, accounts[0].url, len(accounts)
        try:
            card = accounts[0].model()
        except ApiError as error:
            if error.status != 404:
                raise
            advice = "If the server is not EncoderGuard's, give its --format."
            raise EncoderGuardError(f"{error} {advice}") from error
        for account in accounts[1:]:
            account.usage()  # This fails on a wrong key.
        self.source: ModelCard | RemoteSource = card
        self.dimension: int | None = card.dimension
        self.input_size, self.classes, self._limits = card.input_size, card.classes, card.limits

    def images_per_request(self, image: Pixels) -> int:
        """Return as many images as the service's limits allow."""
        return max_images_per_request(image, self._limits)

    def remaining(self, account: int) -> int | None:
        """Ask the service how many queries an account has left."""
        return self._accounts[account].usage().remaining

    def buy(self, request: PendingRequest, pixels: Pixels, store: AnswerStore) -> Floats:
        """Buy and store the answers of the store's route, under the request's idempotency key."""
        client = self._accounts[request.account or 0]
        answers = client.ask(store.route, pixels, request.idempotency_key)
        store.save_answers(request, answers)
        return answers

    def smaller_request(self, request: PendingRequest, refusal: ApiError) -> int:
        """Return what the account has left, if the request exceeded its budget."""
        if refusal.code == ROUTE_CODE:
            raise EncoderGuardError(f"{refusal} Choose an --attack for that route.") from refusal
        if refusal.code != QUOTA_CODE:
            raise refusal
        return max(0, min(len(request.hashes) - 1, self.remaining(request.account or 0) or 0))


class RemoteVictim:
    """A `Victim` in another format. It has one route, and shows its limits only by refusing."""

    repeats_are_free = False
    input_size = ASSUMED_INPUT_SIZE
    dimension: int | None = None
    classes: list[str] | None = None

    def __init__(self, accounts: Sequence[RemoteClient], source: RemoteSource) -> None:
        self._accounts, self.url, self.account_count = accounts, source.url, len(accounts)
        self.source: ModelCard | RemoteSource = source
        self._images_per_request = IMAGES_PER_REQUEST

    def images_per_request(self, image: Pixels) -> int:
        """Return the usual number of images, halved as often as the API refused it as too many."""
        return self._images_per_request

    def remaining(self, account: int) -> int | None:
        """Return None, since no route tells."""
        return None

    def buy(self, request: PendingRequest, pixels: Pixels, store: AnswerStore) -> Floats:
        """Buy and store embeddings. The request stays pending only if it may have been charged."""
        client = self._accounts[request.account or 0]
        try:
            answers = client.embed(pixels)
        except ApiError as error:
            if error.status < 500:
                store.cancel_request()
            raise
        except UnreachableError as error:
            if isinstance(error.__cause__, httpx.ConnectError | httpx.ConnectTimeout):
                store.cancel_request()
            raise
        store.save_answers(request, answers, client.answering_model)
        return answers

    def smaller_request(self, request: PendingRequest, refusal: ApiError) -> int:
        """Return half as many images, if the request exceeded a budget or may be too large."""
        half = len(request.hashes) // 2
        if refusal.code != QUOTA_CODE:
            if refusal.status not in TOO_MANY_IMAGES_STATUSES or not half:
                raise refusal
            self._images_per_request = half
        return half
