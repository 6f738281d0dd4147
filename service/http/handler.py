"""The path of a request: admit it, read it, reserve its images, compute the answer, and charge."""

import asyncio
import hashlib
from collections.abc import Callable, Coroutine
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
from fastapi import Request, Response

from encoderguard.api.routes import Route
from encoderguard.api.schemas import ROUTE_CODE, ModelCard
from encoderguard.errors import ApiError
from encoderguard.fingerprint.mark import Mark
from encoderguard.images.preprocessing import Preprocessing
from service.billing import Billing
from service.http.npy_format import parse_npy_request
from service.http.openai_format import parse_json_request
from service.http.request_body import disconnected_error, read_body, wait_for_disconnect
from service.ledger.interface import Account, Receipt
from service.scheduling.capacity import QueueCapacity
from service.scheduling.pipeline import ParsedRequest, Pipeline

MAX_IDEMPOTENCY_KEY_LENGTH = 255

# Up to these sizes, a body is hashed and a response is written on the event loop, since that costs
# little more than waking a thread.
_MAX_INLINE_BYTES = 1 << 20
_MAX_INLINE_VALUES = 1 << 15


@dataclass(frozen=True)
class RequestHandler:
    """Answers the requests to one route, /v1/embeddings or /v1/classify, in either format.

    Middleware has already authenticated the caller, whose account is `request.state.caller`.
    """

    route: Route
    preprocessing: Preprocessing
    pipeline: Pipeline
    model: ModelCard
    queue: QueueCapacity
    billing: Billing
    mark: Mark | None = None
    """The mark that this route's answers carry, if any."""
    _drain_ended: asyncio.Event = field(default_factory=asyncio.Event, init=False)

    async def answer_json(self, request: Request) -> Response:
        """Answer a request in OpenAI's format."""
        parse = partial(parse_json_request, model=self.model, route=self.route)
        return await self._answer(request, parse, may_parse_inline=False)

    async def answer_npy(self, request: Request) -> Response:
        """Answer a request whose body is a `.npy` array."""
        parse = partial(parse_npy_request, model=self.model, preprocessing=self.preprocessing)
        # Parsing an array looks at no image, so a small one needs no thread.
        return await self._answer(request, parse, may_parse_inline=True)

    def give_up_after(self, seconds: float) -> None:
        """Refuse the requests that are unfinished after `seconds`, and charge them nothing."""
        asyncio.get_running_loop().call_later(seconds, self._drain_ended.set)

    async def _answer(
        self, request: Request, parse: Callable[[bytes], ParsedRequest], *, may_parse_inline: bool
    ) -> Response:
        account: Account = request.state.caller
        if account.route not in (None, self.route):
            message = f"This account may use /v1/{account.route} alone."
            raise ApiError(403, ROUTE_CODE, message)
        slot, idempotency_key = account.slot, _idempotency_key(request)

        def parse_and_hash(body: bytes) -> tuple[ParsedRequest, Receipt]:
            return parse(body), self._receipt(account, idempotency_key, _is_retry(request), body)

        with self.queue.admit(slot) as admission:
            body = await read_body(request, admission)
            if may_parse_inline and len(body) <= _MAX_INLINE_BYTES:
                parsed, receipt = parse_and_hash(body)
            else:
                parsed, receipt = await self.pipeline.in_thread(slot, partial(parse_and_hash, body))
            del body  # The body may be large, and the wait for the engine long.
            count = request.state.images = len(parsed.images)
            admission.hold_images(count)
            registration = self.mark.registration if self.mark else ""
            async with self.billing.charge(slot, count, receipt, self.model.id, registration):
                if self.mark:
                    account = await self.billing.make_traceable(account, self.mark)
                return await self._unless_interrupted(request, self._compute(account, parsed))

    def _receipt(self, account: Account, key: str | None, is_retry: bool, body: bytes) -> Receipt:
        """Return the hashes that identify a repeat of a request, by its key or else by its body.

        A repeat is free only if it gets the same answer. So either is hashed with the revision,
        the account's exemption and the route. Ledgers store that hash, so its input cannot change.
        """
        exempt_flag = "!" if account.exempt else ""
        classify_flag = "?" if self.route == "classify" else ""
        scope = f"{self.model.revision}{exempt_flag}{classify_flag}"
        if key:
            scoped_key = f"{scope}:{key}".encode()
            return Receipt(hashlib.sha256(scoped_key).hexdigest(), hashlib.sha256(body).hexdigest())
        # Most requests have no key, and on many CPUs BLAKE2 is twice as fast as SHA-256.
        request_hash = hashlib.blake2b(body, digest_size=32, key=scope.encode()).hexdigest()
        return Receipt(request_hash, request_hash, "retry" if is_retry else "first")

    async def _compute(self, account: Account, parsed: ParsedRequest) -> Response:
        """Run a request's images through the pipeline, and write the response."""
        answers = await self.pipeline.answer(account, self.route, parsed)
        is_finite = np.isfinite(answers).all(axis=1)
        if not is_finite.all():
            message = (
                f"The encoder returned NaN for image {is_finite.argmin()}. Nothing was charged."
            )
            raise ApiError(500, "encoder_failed", message, headers={"x-should-retry": "false"})
        if answers.size <= _MAX_INLINE_VALUES:
            return parsed.write_response(answers)
        return await self.pipeline.in_thread(account.slot, lambda: parsed.write_response(answers))

    async def _unless_interrupted(
        self, request: Request, work: Coroutine[Any, Any, Response]
    ) -> Response:
        """Await `work`, but cancel it and raise if the caller hangs up or the drain ends first."""
        answered = asyncio.create_task(work)
        disconnected = asyncio.create_task(wait_for_disconnect(request))
        drain_ended = asyncio.create_task(self._drain_ended.wait())
        tasks = (answered, disconnected, drain_ended)
        try:
            done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        finally:
            for task in tasks:
                task.cancel()
        response = answered.result() if answered in done else None
        if disconnected in done:
            raise disconnected_error()
        if response is None:
            message = "The service is stopping. Nothing was charged. Try again."
            raise ApiError(503, "stopping", message, headers={"Retry-After": "1"})
        return response


def _idempotency_key(request: Request) -> str | None:
    key = request.headers.get("idempotency-key")
    if key and len(key) > MAX_IDEMPOTENCY_KEY_LENGTH:
        message = f"Idempotency-Key is longer than {MAX_IDEMPOTENCY_KEY_LENGTH} characters."
        raise ApiError(400, "invalid_request", message, param="idempotency-key")
    return key


def _is_retry(request: Request) -> bool:
    """Return whether a request says that it is a retry, as OpenAI's clients do with no key."""
    count = request.headers.get("x-stainless-retry-count", "")
    return count.isdecimal() and count.strip("0") != ""
