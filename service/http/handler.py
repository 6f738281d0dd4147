"""The path of a request: admit, read, reserve, embed, commit."""

import asyncio
import hashlib
from collections.abc import Callable, Coroutine
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from fastapi import Request, Response

from encoderguard.api.routes import Route
from encoderguard.api.schemas import ROUTE_CODE, ModelCard
from encoderguard.errors import ApiError
from service.billing import Billing
from service.ledger.interface import Account, Receipt
from service.scheduling.capacity import Capacity
from service.scheduling.pipeline import Pipeline
from service.scheduling.submission import Submission

STALL_SECONDS = 30


def hung_up() -> ApiError:
    """Nobody reads it. It is for the log, under the status that nginx uses."""
    return ApiError(499, "client_disconnected", "The caller hung up. Nothing was charged.")


async def read_body(request: Request, make_room: Callable[[int], None]) -> bytes:
    """`make_room` is given the size before that much is held, and may refuse it."""
    make_room(int(request.headers.get("content-length", 0)))
    chunks, size = [], 0
    while True:
        try:
            async with asyncio.timeout(STALL_SECONDS):
                message = await request.receive()
        except TimeoutError:
            stalled = f"No more of the body came for {STALL_SECONDS} s. Send the request again."
            raise ApiError(408, "body_stalled", stalled, headers={"Connection": "close"}) from None
        if message["type"] == "http.disconnect":
            raise hung_up()
        size += len(message["body"])
        make_room(size)
        chunks.append(message["body"])
        if not message.get("more_body"):
            return b"".join(chunks)


async def wait_for_hang_up(request: Request) -> None:
    """Only after the body has been read."""
    while (await request.receive())["type"] != "http.disconnect":
        pass


MAX_IDEMPOTENCY_KEY = 255

# Up to these sizes, hashing a body or writing an answer costs little more than waking a thread.
_INLINE_BYTES = 1 << 20
_INLINE_VALUES = 1 << 15


@dataclass(frozen=True)
class Queue:
    bytes: Capacity
    images: Capacity


class RequestHandler:
    def __init__(
        self, route: Route, model: ModelCard, queue: Queue, pipeline: Pipeline, billing: Billing
    ) -> None:
        self._route = route
        self._model = model
        self._queue = queue
        self._pipeline = pipeline
        self._billing = billing
        self._out_of_time = asyncio.Event()

    def give_up_after(self, seconds: float) -> None:
        """Requests that are unfinished by then are refused, and cost nothing."""
        asyncio.get_running_loop().call_later(seconds, self._out_of_time.set)

    async def answer(
        self, request: Request, read: Callable[[bytes], Submission], *, is_quick: bool = False
    ) -> Response:
        """`read` parses the route's kind of body, and `is_quick` if it looks at no image."""
        account: Account = request.state.caller
        if account.route not in (None, self._route):
            message = f"This account may use /v1/{account.route} alone."
            raise ApiError(403, ROUTE_CODE, message)
        slot, key = account.slot, _idempotency_key(request)

        def open_body(body: bytes) -> tuple[Submission, Receipt | None]:
            return read(body), self._receipt(account, key, body)

        with (
            self._queue.bytes.claim(slot) as claim_bytes,
            self._queue.images.claim(slot) as claim_images,
        ):
            claim_images(1)
            body = await read_body(request, claim_bytes)
            if is_quick and len(body) <= _INLINE_BYTES:
                submission, receipt = open_body(body)
            else:
                submission, receipt = await self._pipeline.in_thread(slot, partial(open_body, body))
            del body  # It may be large, and the wait long.
            count = request.state.images = len(submission.images)
            claim_images(count)
            async with self._billing.charging(slot, count, receipt):
                return await self._while_wanted(request, self._respond(account, submission))

    def _receipt(self, account: Account, key: str | None, body: bytes) -> Receipt | None:
        if not key:
            return None
        # Under another revision the answer is new, and so not free. So it is once exempt,
        # and on the other route.
        marks = "!" * account.exempt + "?" * (self._route == "classify")
        revised = f"{self._model.revision}{marks}:{key}".encode()
        return Receipt(hashlib.sha256(revised).hexdigest(), hashlib.sha256(body).hexdigest())

    async def _respond(self, account: Account, submission: Submission) -> Response:
        slot = account.slot
        embeddings = await self._pipeline.embed(slot, submission, account.exempt, self._route)
        is_finite = np.isfinite(embeddings).all(axis=1)
        if not is_finite.all():
            message = (
                f"The encoder returned NaN for image {is_finite.argmin()}. Nothing was charged."
            )
            raise ApiError(500, "encoder_failed", message, headers={"x-should-retry": "false"})
        if embeddings.size <= _INLINE_VALUES:
            return submission.respond(embeddings)
        return await self._pipeline.in_thread(slot, lambda: submission.respond(embeddings))

    async def _while_wanted(
        self, request: Request, work: Coroutine[Any, Any, Response]
    ) -> Response:
        answered = asyncio.create_task(work)
        gone = asyncio.create_task(wait_for_hang_up(request))
        stopped = asyncio.create_task(self._out_of_time.wait())
        tasks = (answered, gone, stopped)
        try:
            done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        finally:
            for task in tasks:
                task.cancel()
        response = answered.result() if answered in done else None
        if gone in done:
            raise hung_up()
        if response is None:
            message = "The service is stopping. Nothing was charged. Try again."
            raise ApiError(503, "stopping", message, headers={"Retry-After": "1"})
        return response


def _idempotency_key(request: Request) -> str | None:
    key = request.headers.get("idempotency-key")
    if key and len(key) > MAX_IDEMPOTENCY_KEY:
        message = f"Idempotency-Key is longer than {MAX_IDEMPOTENCY_KEY} characters."
        raise ApiError(400, "invalid_request", message, param="idempotency-key")
    return key
