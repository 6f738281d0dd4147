"""A client of someone else's API, which embeds or classifies images and is trusted in nothing."""

import asyncio
from collections.abc import Iterable
from contextlib import aclosing
from typing import IO

import httpx
from typing_extensions import override

from arbitrator.limits import MAX_DIMENSION
from arbitrator.schemas import RemoteSuspect
from arbitrator.suspects.current_job import RunningJob
from encoderguard.api.remote_client import RemoteClient
from encoderguard.arrays import Floats, Pixels
from encoderguard.errors import EncoderError

_MAX_ANSWER_BYTES = 32 << 20
_SECONDS_BETWEEN_CHECKS = 0.1


class RemoteApi(RemoteClient):
    """A client of one suspect's API, which bounds the size and the duration of every answer.

    It raises `JobEndedError` as soon as `job` ends, even in the middle of a request or a wait.
    """

    patience_seconds = 120
    longest_told_wait = 120
    max_dimension = MAX_DIMENSION
    route_advice = (
        "Check --suspect-format and --suspect-model, and give the whole URL of the route that "
        "embeds images."
    )

    def __init__(
        self, endpoint: httpx.URL, suspect: RemoteSuspect, key: str | None, job: RunningJob
    ) -> None:
        super().__init__(endpoint, suspect.format, suspect.model, key)
        self._job, self._classifies = job, suspect.kind == "scores"
        if self._classifies:
            self.route_advice = "Check --suspect-model, and that the API serves a classifier."
        # A blocking request cannot be abandoned while its server sends a byte now and then.
        self._loop = asyncio.Runner()
        self._async_http = httpx.AsyncClient(trust_env=self._http.trust_env)

    def ask(self, images: Iterable[Pixels], idempotency_key: str) -> Floats:
        """Send N images in one request, and return their N embeddings or rows of class scores."""
        return (self.classify if self._classifies else self.embed)(images, idempotency_key)

    @override
    def __exit__(self, *_: object) -> None:
        with self._loop:
            self._loop.run(self._async_http.aclose())
        super().__exit__()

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
        """Send a request, and read its response within the limit of size."""
        content = bytearray()
        async with aclosing(await self._async_http.send(request, stream=True)) as response:
            self._has_answered = True
            if response.is_success:
                self._job.note_answer()
            async for chunk in response.aiter_bytes():
                content += chunk
                if len(content) > _MAX_ANSWER_BYTES:
                    raise EncoderError(f"An answer of {self.endpoint} is too large.")
        # The content is unpacked already, so a header that names its encoding must not stay.
        kept = [(k, v) for k, v in response.headers.raw if k.lower() != b"content-encoding"]
        return httpx.Response(
            response.status_code, headers=kept, content=bytes(content), request=response.request
        )
