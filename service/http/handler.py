"""The path of a request: admit it, read it, reserve its images, compute the answer, and charge."""

import asyncio
import hashlib
from collections.abc import Callable, Coroutine, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, TypeVar

import numpy as np
from fastapi import Request, Response

from encoderguard.api.routes import Route
from encoderguard.api.schemas import ROUTE_CODE
from encoderguard.arrays import Floats
from encoderguard.errors import ApiError
from encoderguard.images.image_set import ImageSet
from service.billing import Billing
from service.http.cohere_format import parse_cohere_request
from service.http.image_urls import ImageFetcher
from service.http.npy_format import parse_npy_request, refuse_other_shapes
from service.http.openai_format import parse_openai_request
from service.http.parsed_request import ImageFile, ParsedRequest
from service.http.receipts import Attempt
from service.http.request_body import disconnected_error, read_body, wait_for_disconnect
from service.ledger.account import Account
from service.ledger.leases import Receipt
from service.scheduling.capacity import Admission, QueueCapacity
from service.scheduling.decoding_threads import DecodingThreads
from service.scheduling.pipeline import Work
from service.served_model import ServedModel, choose_model

Result = TypeVar("Result")

# Up to these sizes, a body is hashed and a response is written on the event loop, since that costs
# little more than waking a thread.
_MAX_INLINE_BYTES = 1 << 20
_MAX_INLINE_VALUES = 1 << 15


@dataclass(frozen=True)
class _CheckedRequest:
    """A request whose images are all at hand and within the limits, so that it can be reserved."""

    parsed: ParsedRequest
    images: Work[ImageSet] | None
    receipt: Receipt


@dataclass(frozen=True)
class RequestHandler:
    """Answers the requests for embeddings and classifications, in every format and for every model.

    Middleware has already authenticated the caller, whose account is `request.state.caller`.
    """

    models: Sequence[ServedModel]
    threads: DecodingThreads
    queue: QueueCapacity
    billing: Billing
    _fetcher: ImageFetcher = field(default_factory=ImageFetcher, init=False)
    _drain_ended: asyncio.Event = field(default_factory=asyncio.Event, init=False)

    async def answer_openai(self, request: Request, route: Route) -> Response:
        """Answer a request in OpenAI's format."""
        parse = partial(parse_openai_request, models=self.models, route=route)
        return await self._answer(request, Attempt.of(request, route), parse)

    async def answer_cohere(self, request: Request) -> Response:
        """Answer a request in Cohere's format."""
        parse = partial(parse_cohere_request, models=self.models)
        return await self._answer(request, Attempt.of(request, "embeddings", is_cohere=True), parse)

    async def answer_npy(self, request: Request, route: Route) -> Response:
        """Answer a request whose body is a `.npy` array."""
        model = choose_model(self.models, request.query_params.get("model"), route)
        refuse_other_shapes(request.query_params, model, route)
        parse = partial(parse_npy_request, model=model, route=route)
        # Parsing an array looks at no image, so a small one needs no thread.
        return await self._answer(request, Attempt.of(request, route), parse, may_parse_inline=True)

    def give_up_after(self, seconds: float) -> None:
        """Refuse the requests that are unfinished after `seconds`, and charge them nothing."""
        asyncio.get_running_loop().call_later(seconds, self._drain_ended.set)

    async def close(self) -> None:
        """Stop the decoding threads, and close the connections to the hosts of images."""
        await self._fetcher.close()
        self.threads.close()

    async def _answer(
        self,
        request: Request,
        attempt: Attempt,
        parse: Callable[[bytes], ParsedRequest],
        *,
        may_parse_inline: bool = False,
    ) -> Response:
        account, route = attempt.account, attempt.route
        if account.route not in (None, route):
            message = f"This account may use /v1/{account.route} alone."
            raise ApiError(403, ROUTE_CODE, message)
        with self.queue.admit(account.slot) as admission:
            checked = await self._read(request, attempt, admission, parse, may_parse_inline)
            model, count = checked.parsed.model, len(checked.parsed)
            mark = model.offer.mark if route in model.marked_routes else None
            registration = mark.registration if mark else ""
            async with self.billing.charge(
                account.slot, count, checked.receipt, model.card.id, registration
            ):
                if mark:
                    account = await self.billing.make_traceable(account, mark)
                work = self._compute(account, route, checked)
                return await self._unless_interrupted(request, work)

    async def _read(
        self,
        request: Request,
        attempt: Attempt,
        admission: Admission,
        parse: Callable[[bytes], ParsedRequest],
        may_parse_inline: bool,
    ) -> _CheckedRequest:
        """Read and parse the body, and fetch any images. The body may be large, and is dropped."""
        slot, body = attempt.account.slot, await read_body(request, admission)

        def check(parsed: ParsedRequest, content: bytes) -> _CheckedRequest:
            return _CheckedRequest(parsed, parsed.images(), attempt.receipt(parsed.model, content))

        def parse_and_check() -> tuple[ParsedRequest, _CheckedRequest | None]:
            parsed = parse(body)
            return parsed, None if parsed.has_urls else check(parsed, body)

        if may_parse_inline and len(body) <= _MAX_INLINE_BYTES:
            parsed, checked = parse_and_check()
        else:
            parsed, checked = await self.threads.run(slot, parse_and_check)
        request.state.images = len(parsed)
        admission.hold_images(len(parsed))
        if checked:
            return checked
        hold = _holder_of_fetched_bytes(admission, len(body), parsed.model)
        fetched = await self._unless_interrupted(
            request, self._fetcher.fetch_all(parsed, slot, hold)
        )
        # A URL can give another image next time, whose answer must not be a free repeat.
        return await self.threads.run(slot, lambda: check(fetched, body + _hash_files(fetched)))

    async def _compute(self, account: Account, route: Route, checked: _CheckedRequest) -> Response:
        """Run a request's inputs through the model's pipelines, and write the response."""
        parsed = checked.parsed
        answers = await _answer_inputs(account, route, checked)
        is_finite = np.isfinite(answers).all(axis=1)
        if not is_finite.all():
            row = int(is_finite.argmin())
            kind = "text" if parsed.items and parsed.is_text[row] else "image"
            message = f"The encoder returned NaN for {kind} {row}. Nothing was charged."
            raise ApiError(500, "encoder_failed", message, headers={"x-should-retry": "false"})
        if answers.size <= _MAX_INLINE_VALUES:
            return parsed.write_response(answers)
        return await self.threads.run(account.slot, lambda: parsed.write_response(answers))

    async def _unless_interrupted(
        self, request: Request, work: Coroutine[Any, Any, Result]
    ) -> Result:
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


async def _answer_inputs(account: Account, route: Route, checked: _CheckedRequest) -> Floats:
    """Return the N×d answers to a request's images and texts, in the request's order."""
    parsed, model, parts = checked.parsed, checked.parsed.model, []
    # The texts go first, since one that is too long would waste the work on the images.
    if model.text_pipeline and (texts := parsed.texts()):
        parts.append(await model.text_pipeline.answer(account, route, texts))
    if checked.images:
        parts.append(await model.image_pipelines[route].answer(account, route, checked.images))
    if len(parts) == 1:
        return parts[0]
    answers, is_text = (
        np.empty((len(parsed), parts[0].shape[1]), np.float32),
        np.array(parsed.is_text),
    )
    answers[is_text], answers[~is_text] = parts
    return answers


def _holder_of_fetched_bytes(
    admission: Admission, size: int, model: ServedModel
) -> Callable[[int], None]:
    """Return a function that counts fetched bytes as a part of a body of `size` bytes."""
    limit = model.card.limits.max_body_bytes

    def hold(more: int) -> None:
        nonlocal size
        size += more
        if size > limit:
            message = f"With its fetched images, the request is over {limit:,} bytes. Split it."
            raise ApiError(413, "request_too_large", message, param="input")
        admission.hold_bytes(size)

    return hold


def _hash_files(request: ParsedRequest) -> bytes:
    files = (item.content for item in request.items if isinstance(item, ImageFile))
    return b"".join(hashlib.sha256(file).digest() for file in files)
