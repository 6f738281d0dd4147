"""The one HTTP client: it sends the key, retries, and raises refusals as our errors."""

import logging
import math
import re
from collections.abc import Mapping
from contextlib import closing, suppress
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
    summarise_error,
)

logger = logging.getLogger(__name__)

ResponseModel = TypeVar("ResponseModel", bound=BaseModel)

_BACKOFF_SECONDS = (0.5, 1.0, 2.0, 4.0, 8.0)
# The last waits are over a minute each, since some limits by the minute count refused requests too.
_RATE_LIMIT_BACKOFF_SECONDS = (*_BACKOFF_SECONDS, 16.0, 32.0, 64.0, 64.0)
_MAX_RETRY_AFTERS = 30
_LOOPBACK = ("127.0.0.1", "localhost", "::1")


class ApiClient:
    """A client of one server, to be used in a `with` block, which closes its connections.

    A refusal raises `ApiError`, and a server that cannot be reached raises `UnreachableError`.
    """

    patience_seconds = 300
    """How long the server may stay silent before a request fails, in seconds."""
    longest_told_wait = math.inf
    """The longest `Retry-After` to wait out, in seconds. A longer one is taken as a refusal."""

    def __init__(self, url: str, key: str | None) -> None:
        """Check the server's address and the API key. Nothing is sent yet.

        `url` is as http://HOST:PORT, and may end in /v1 or /v1/embeddings.
        """
        base = _base_url(url)
        self._key = None if key is None else checked_key(key)
        self.url = str(base.copy_with(userinfo=b"")).rstrip("/")
        self._http = httpx.Client(
            base_url=self.url,
            headers={"Authorization": f"Bearer {self._key}"} if self._key else {},
            timeout=httpx.Timeout(self.patience_seconds, connect=10),
            trust_env=uses_proxies(base),
        )
        self._has_answered = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._http.close()

    def get(self, path: str, answer: type[ResponseModel]) -> ResponseModel:
        """Send a GET request, and return its JSON body as the model `answer`."""
        return self.parse(self.request("GET", path), answer)

    def post(self, path: str, body: BaseModel, answer: type[ResponseModel]) -> ResponseModel:
        """Send `body` as JSON in a POST request, and return the reply as the model `answer`."""
        content = body.model_dump_json().encode()
        headers = {"Content-Type": "application/json"}
        return self.parse(self.request("POST", path, content=content, headers=headers), answer)

    def parse(self, response: httpx.Response, answer: type[ResponseModel]) -> ResponseModel:
        """Return a response's JSON body as the model `answer`, and refuse any other body."""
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
        """Send a request until it succeeds or is refused for good, and return the response.

        `Retry-After` is honoured, and a 429 without it is tried again for about three minutes.
        After a fault that leaves the outcome unknown, only a request that is safe to repeat is
        sent again: a GET, or one with an `Idempotency-Key`. A large answer's body can be streamed
        `into` a file.
        """
        repeatable = method == "GET" or "Idempotency-Key" in (headers or {})
        backoff = iter(_BACKOFF_SECONDS if repeatable else ())
        rate_limit_backoff = iter(_RATE_LIMIT_BACKOFF_SECONDS)
        retry_afters = 0
        while True:
            if content is not None and not isinstance(content, bytes):
                content.seek(0)
            request = self._http.build_request(method, path, content=content, headers=headers)
            try:
                return self._send(request, into)
            except (UnreachableError, ApiError) as error:
                wait = _retry_after(error) if retry_afters < _MAX_RETRY_AFTERS else None
                if wait is not None and wait > self.longest_told_wait:
                    raise
                if wait is not None:
                    retry_afters += 1
                # If the server has never answered, a wrong URL is likelier than a passing fault.
                elif _is_temporary(error) and self._has_answered:
                    is_rate_limit = isinstance(error, ApiError) and error.status == 429
                    wait = next(rate_limit_backoff if is_rate_limit else backoff, None)
                if wait is None:
                    raise
                logger.info("Trying again in %g s. %s", wait, error)
                self._sleep(wait)

    def _sleep(self, seconds: float) -> None:
        """Wait before a retry. A client whose work can be cancelled overrides this."""
        sleep(seconds)

    def _send(self, request: httpx.Request, into: IO[bytes] | None) -> httpx.Response:
        try:
            response = self._exchange(request, into)
        except httpx.RequestError as error:
            raise UnreachableError(
                f"Cannot reach {self.url}: {summarise_error(error)}. "
                "Check the URL, and that the server is running."
            ) from error
        if not response.is_success:
            raise self._refusal(response)
        return response

    def _exchange(self, request: httpx.Request, into: IO[bytes] | None) -> httpx.Response:
        """Send a request once, and read its response.

        A client of an untrusted server overrides this, to limit the response's size and duration.
        """
        with closing(self._http.send(request, stream=True)) as response:
            self._has_answered = True
            if into is not None and response.is_success:
                into.seek(0)
                into.truncate()
                into.writelines(response.iter_bytes())
            else:
                response.read()
        return response

    def _refusal(self, response: httpx.Response) -> ApiError:
        """Return the error that an unsuccessful response stands for."""
        status = response.status_code
        try:
            detail = ErrorBody.model_validate_json(response.content).error
        except ValidationError:
            message = f"{response.url} answered {status} {response.reason_phrase}. Check the URL."
            return ApiError(status, "unknown", message, headers=response.headers)
        message = f"{self.url} answered {status}: {detail.message}"
        return ApiError(status, detail.code, message, param=detail.param, headers=response.headers)


def uses_proxies(url: httpx.URL) -> bool:
    """Return whether the environment's proxies apply. None can reach this machine's loopback."""
    return url.host not in _LOOPBACK


def checked_key(key: str) -> str:
    """Return an API key without surrounding space, and refuse one that cannot go in a header."""
    if not re.fullmatch(r"[!-~]+", key.strip()):
        raise EncoderGuardError(
            "The key is empty, or holds characters that no key has. Copy it again."
        )
    return key.strip()


def _base_url(url: str) -> httpx.URL:
    """Parse a server's address. People also paste OpenAI's base URL, or a whole route."""
    with suppress(httpx.InvalidURL, UnicodeError):
        parsed = httpx.URL(re.sub(r"/v1(/embeddings)?$", "", url.strip().rstrip("/")))
        if parsed.scheme in ("http", "https") and parsed.host and (parsed.port or 0) < 65536:
            return parsed
    raise EncoderGuardError(f"{url!r} is not a URL. Write it as http://HOST:PORT.")


def _is_temporary(error: UnreachableError | ApiError) -> bool:
    if isinstance(error, UnreachableError):
        return True
    is_final = error.code == QUOTA_CODE or error.headers.get("x-should-retry") == "false"
    return error.status in (408, 429, 502, 503, 504) and not is_final


def _retry_after(error: UnreachableError | ApiError) -> float | None:
    """Return a temporary refusal's `Retry-After` in seconds, whether it is a number or a date."""
    if not isinstance(error, ApiError) or not _is_temporary(error):
        return None
    value = error.headers.get("retry-after", "")
    with suppress(ValueError):
        return max(0.0, float(value)) if math.isfinite(float(value)) else None
    with suppress(ValueError):
        return max(0.0, parsedate_to_datetime(value).timestamp() - time())
    return None
