"""The one HTTP client: keys, retries, and refusals as our errors."""

import logging
import math
import re
from collections.abc import Mapping
from contextlib import suppress
from email.utils import parsedate_to_datetime
from time import sleep, time
from typing import IO, Self, TypeVar

import httpx
from pydantic import BaseModel, ValidationError

from encoderguard.api.schemas import QUOTA_CODE, ErrorBody
from encoderguard.errors import (
    ApiError,
    EncoderGuardError,
    UnreachableError,
    reported_as,
    summarise,
)

logger = logging.getLogger(__name__)

Body = TypeVar("Body", bound=BaseModel)

_BACKOFF_SECONDS = (0.5, 1.0, 2.0, 4.0, 8.0)
_MAX_TOLD_WAITS = 30
_LOOPBACK = ("127.0.0.1", "localhost", "::1")


class ApiClient:
    patience_seconds = 300
    """How long the server may stay silent."""
    longest_told_wait = math.inf
    """A `Retry-After` beyond this many seconds is taken as a refusal."""

    def __init__(self, url: str, key: str | None) -> None:
        base = _base_url(url)
        self._key = None if key is None else checked_key(key)
        self.url = str(base.copy_with(userinfo=b"")).rstrip("/")
        self._http = httpx.Client(
            base_url=self.url,
            headers={"Authorization": f"Bearer {self._key}"} if self._key else {},
            timeout=httpx.Timeout(self.patience_seconds, connect=10),
            trust_env=base.host not in _LOOPBACK,  # No proxy can reach this machine's loopback.
        )
        self._has_answered = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._http.close()

    def get(self, path: str, answer: type[Body]) -> Body:
        return self.parse(self.request("GET", path), answer)

    def post(self, path: str, body: BaseModel, answer: type[Body]) -> Body:
        content = body.model_dump_json().encode()
        headers = {"Content-Type": "application/json"}
        return self.parse(self.request("POST", path, content=content, headers=headers), answer)

    def parse(self, response: httpx.Response, answer: type[Body]) -> Body:
        context = f"{response.url} does not answer as EncoderGuard does; check the URL"
        with reported_as(EncoderGuardError, context):
            return answer.model_validate_json(response.content)

    def request(
        self,
        method: str,
        path: str,
        *,
        content: bytes | IO[bytes] | None = None,
        headers: Mapping[str, str] | None = None,
        into: IO[bytes] | None = None,
    ) -> httpx.Response:
        """Send until it succeeds or is refused for good. `into` takes a large answer's body.

        `Retry-After` is honoured. After a fault that leaves the outcome unknown, only a request
        that is safe to repeat is sent again.
        """
        repeatable = method == "GET" or "Idempotency-Key" in (headers or {})
        backoff = iter(_BACKOFF_SECONDS if repeatable else ())
        told_waits = 0
        while True:
            try:
                return self._send(method, path, content, headers, into)
            except (UnreachableError, ApiError) as error:
                wait = _told_wait(error) if told_waits < _MAX_TOLD_WAITS else None
                if wait is not None and wait > self.longest_told_wait:
                    raise
                told_waits += wait is not None
                # A server that never answered is a wrong URL more often than a passing fault.
                if wait is None and _may_pass(error) and self._has_answered:
                    wait = next(backoff, None)
                if wait is None:
                    raise
                logger.info("Trying again in %g s. %s", wait, error)
                sleep(wait)

    def _send(
        self,
        method: str,
        path: str,
        content: bytes | IO[bytes] | None,
        headers: Mapping[str, str] | None,
        into: IO[bytes] | None,
    ) -> httpx.Response:
        if content is not None and not isinstance(content, bytes):
            content.seek(0)
        try:
            with self._http.stream(method, path, content=content, headers=headers) as response:
                self._has_answered = True
                if into is not None and response.is_success:
                    into.seek(0)
                    into.truncate()
                    into.writelines(response.iter_bytes())
                else:
                    response = self._read(response)
        except httpx.RequestError as error:
            raise UnreachableError(
                f"Cannot reach {self.url}: {summarise(error)}. "
                "Check the URL, and that the server is running."
            ) from error
        if not response.is_success:
            raise self._refusal(response)
        return response

    def _read(self, response: httpx.Response) -> httpx.Response:
        response.read()
        return response

    def _refusal(self, response: httpx.Response) -> ApiError:
        status = response.status_code
        try:
            detail = ErrorBody.model_validate_json(response.content).error
        except ValidationError:
            message = f"{response.url} answered {status} {response.reason_phrase}. Check the URL."
            return ApiError(status, "unknown", message, headers=response.headers)
        message = f"{self.url} answered {status}: {detail.message}"
        return ApiError(status, detail.code, message, param=detail.param, headers=response.headers)


def checked_key(key: str) -> str:
    if not re.fullmatch(r"[!-~]+", key.strip()):
        raise EncoderGuardError(
            "The key is empty, or holds characters that no key has. Copy it again."
        )
    return key.strip()


def _base_url(url: str) -> httpx.URL:
    """People also paste the address that OpenAI's client takes, or a whole route."""
    with suppress(httpx.InvalidURL, UnicodeError):
        parsed = httpx.URL(re.sub(r"/v1(/embeddings)?$", "", url.strip().rstrip("/")))
        if parsed.scheme in ("http", "https") and parsed.host and (parsed.port or 0) < 65536:
            return parsed
    raise EncoderGuardError(f"{url!r} is not a URL. Write it as http://HOST:PORT.")


def _may_pass(error: UnreachableError | ApiError) -> bool:
    if isinstance(error, UnreachableError):
        return True
    refused_for_good = error.code == QUOTA_CODE or error.headers.get("x-should-retry") == "false"
    return error.status in (408, 429, 502, 503, 504) and not refused_for_good


def _told_wait(error: UnreachableError | ApiError) -> float | None:
    """`Retry-After` in seconds, from either of its forms."""
    if not isinstance(error, ApiError) or not _may_pass(error):
        return None
    value = error.headers.get("retry-after", "")
    with suppress(ValueError):
        return max(0.0, float(value)) if math.isfinite(float(value)) else None
    with suppress(ValueError):
        return max(0.0, parsedate_to_datetime(value).timestamp() - time())
    return None
