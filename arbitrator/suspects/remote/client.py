"""A client of someone else's embedding API, which is trusted in nothing."""

import asyncio
import base64
import json
from collections.abc import Callable
from contextlib import aclosing
from typing import IO, Any

import httpx
import numpy as np
from typing_extensions import override

from arbitrator.limits import MAX_DIMENSION
from arbitrator.schemas import RemoteSuspect
from arbitrator.suspects.current_job import RunningJob
from arbitrator.verdicts.verdict import ApiFormat
from encoderguard.api.client import ApiClient
from encoderguard.arrays import Floats, Pixels
from encoderguard.embeddings import require_finite
from encoderguard.errors import ApiError, EncoderError, reported_as
from encoderguard.images.decoder import encode_png

_MAX_ANSWER_BYTES = 32 << 20
_MAX_MESSAGE_LENGTH = 300
_SECONDS_BETWEEN_CHECKS = 0.1


def _as_data_uris(images: list[str]) -> dict[str, Any]:
    # Without the modality, Infinity would embed each URI as a text, and report no error.
    return {"input": [f"data:image/png;base64,{image}" for image in images], "modality": "image"}


# How each format makes a request's body from images in base64. All answer as OpenAI's API does.
_REQUEST_BODIES: dict[ApiFormat, Callable[[list[str]], dict[str, Any]]] = {
    "encoderguard": lambda images: _as_data_uris(images) | {"encoding_format": "base64"},
    "infinity": _as_data_uris,
    "jina": lambda images: {"input": [{"image": image} for image in images]},
}


class RemoteApi(ApiClient):
    """A client of one suspect's API, which bounds the size and the duration of every answer.

    It raises `JobEndedError` as soon as `job` ends, even in the middle of a request or a wait.
    """

    patience_seconds = 120
    longest_told_wait = 120

    def __init__(
        self, endpoint: httpx.URL, suspect: RemoteSuspect, key: str | None, job: RunningJob
    ) -> None:
        super().__init__(str(endpoint.copy_with(raw_path=b"/")), key)
        self._endpoint, self._suspect, self._job = str(endpoint), suspect, job
        # A blocking request cannot be abandoned while its server sends a byte now and then.
        self._loop = asyncio.Runner()
        self._async_http = httpx.AsyncClient(trust_env=self._http.trust_env)

    @override
    def __exit__(self, *_: object) -> None:
        with self._loop:
            self._loop.run(self._async_http.aclose())
        super().__exit__()

    def embed(self, images: Pixels, idempotency_key: str) -> Floats:
        """Send N images in one request, and return the API's N×d embeddings."""
        encoded = [base64.b64encode(encode_png(image)).decode() for image in images]
        body = _REQUEST_BODIES[self._suspect.format](encoded)
        if self._suspect.model is not None:
            body["model"] = self._suspect.model
        headers = {"Content-Type": "application/json", "Accept-Encoding": "identity"}
        # This header lets a request be sent again after a fault. Only EncoderGuard's own service
        # is known not to charge for the repeat.
        if self._suspect.format == "encoderguard":
            headers["Idempotency-Key"] = idempotency_key
        content = json.dumps(body).encode()
        response = self.request("POST", self._endpoint, content=content, headers=headers)
        context = f"{self._endpoint} does not answer in the format {self._suspect.format}"
        with reported_as(EncoderError, context):
            rows = _parse_embeddings(json.loads(response.content), len(images))
        require_finite(rows, self._endpoint)
        return rows

    @override
    def _sleep(self, seconds: float) -> None:
        self._job.raise_if_ended(wait_seconds=seconds)

    @override
    def _exchange(self, request: httpx.Request, into: IO[bytes] | None) -> httpx.Response:
        return self._loop.run(self._exchange_in_time(request))

    async def _exchange_in_time(self, request: httpx.Request) -> httpx.Response:
        """Make one exchange, and abandon it if it takes too long or the job ends."""
        exchange = asyncio.create_task(self._send_and_read(request))
        try:
            async with asyncio.timeout(self.patience_seconds):
                while not exchange.done():
                    self._job.raise_if_ended()
                    await asyncio.wait([exchange], timeout=_SECONDS_BETWEEN_CHECKS)
        except TimeoutError:
            raise httpx.ReadTimeout(f"no whole answer came in {self.patience_seconds} s") from None
        finally:
            exchange.cancel()
            await asyncio.gather(exchange, return_exceptions=True)
        return exchange.result()

    async def _send_and_read(self, request: httpx.Request) -> httpx.Response:
        """Read a response within the limit of size, and strike the key out of an error's body.

        Some APIs quote the key, and their words end up in the arbitrator's log.
        """
        content = bytearray()
        async with aclosing(await self._async_http.send(request, stream=True)) as response:
            self._has_answered = True
            if response.is_success:
                self._job.note_answer()
            async for chunk in response.aiter_bytes():
                content += chunk
                if len(content) > _MAX_ANSWER_BYTES:
                    raise EncoderError(f"An answer of {self._endpoint} is too large.")
        body = bytes(content)
        if self._key and not response.is_success:
            escaped = json.dumps(self._key)[1:-1]
            for spelling in (escaped.replace("/", "\\/"), escaped, self._key):
                body = body.replace(spelling.encode(), b"[the key]")
        kept = {k: v for k, v in response.headers.items() if k in ("retry-after", "x-should-retry")}
        return httpx.Response(
            response.status_code, headers=kept, content=body, request=response.request
        )

    @override
    def _refusal(self, response: httpx.Response) -> ApiError:
        refusal = super()._refusal(response)
        if 300 <= refusal.status < 400:
            message = f"{self._endpoint} answered with a redirect, which is never followed."
        elif refusal.code == "unknown":
            one_line = " ".join(response.text.split())
            message = f"{self._endpoint} answered {refusal.status}: {one_line}"
        else:
            message = str(refusal)
        message = message[:_MAX_MESSAGE_LENGTH]
        if refusal.status in (404, 405):
            message = (
                f"{message.rstrip('.')}. Check --suspect-format and --suspect-model, and give the "
                "whole URL of the route that embeds images."
            )
        return ApiError(refusal.status, refusal.code, message, headers=refusal.headers)


def _parse_embeddings(answer: Any, count: int) -> Floats:
    if not isinstance(answer, dict) or not isinstance(answer.get("data"), list):
        raise ValueError("its answer has no list named data")
    by_index = {item.get("index", n): item["embedding"] for n, item in enumerate(answer["data"])}
    if len(answer["data"]) != count or by_index.keys() != set(range(count)):
        raise ValueError(f"it did not give one embedding for each of {count} images")
    vectors = [by_index[index] for index in range(count)]
    rows = np.array(
        [np.frombuffer(base64.b64decode(v), "<f4") if isinstance(v, str) else v for v in vectors],
        dtype=np.float32,
    )
    if rows.ndim != 2 or not 0 < rows.shape[1] <= MAX_DIMENSION:
        raise ValueError(f"each embedding must be 1 to {MAX_DIMENSION:,} numbers")
    return rows
