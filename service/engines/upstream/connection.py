"""Requests to the upstream server, and the errors that customers get when those fail.

Nothing that the upstream writes reaches a customer or the log, apart from embeddings, a status and
a number of seconds to wait.
"""

from collections.abc import Callable, Sequence
from functools import partial
from http.cookiejar import CookieJar, DefaultCookiePolicy
from typing import Any

import httpx
import numpy as np

from encoderguard.api.client import checked_key, uses_proxies
from encoderguard.api.remote_formats import endpoint_of, image_request, parse_answer, text_request
from encoderguard.arrays import Floats
from encoderguard.errors import ApiError
from service.engines.interface import EngineUnavailableError, TextOptions
from service.settings import UpstreamSettings

TIMEOUT_SECONDS = 600  # A large model on a CPU takes minutes over four full batches.

_CONNECT_SECONDS = 5
_IDLE_SECONDS = 4  # uvicorn closes a connection after 5 idle seconds, which could lose a request.
_DEFAULT_RETRY_AFTER = "2"
_NOT_CHARGED = "Nothing was charged."


class UpstreamError(ApiError):
    """A failed request to the upstream. The message is for customers, and `cause` for the owner."""

    def __init__(
        self, status: int, code: str, message: str, cause: str, retry_after: str | None = None
    ) -> None:
        headers = {"Retry-After": retry_after} if retry_after else {}
        super().__init__(status, code, f"{message} {_NOT_CHARGED}", headers=headers)
        self.cause = cause


class UpstreamUnavailableError(UpstreamError, EngineUnavailableError):
    """An upstream that is busy, out of reach or serving another model."""


class UpstreamConnection:
    """A pool of connections to the upstream's route for embeddings. It never retries."""

    def __init__(self, settings: UpstreamSettings) -> None:
        self.settings = settings
        self.endpoint = endpoint_of(settings.url, settings.format)
        headers = {"Content-Type": "application/json", "Accept-Encoding": "identity"}
        if settings.key is not None:
            headers["Authorization"] = f"Bearer {checked_key(settings.key)}"
        self._http = httpx.Client(
            headers=headers,
            cookies=CookieJar(DefaultCookiePolicy(allowed_domains=[])),
            timeout=httpx.Timeout(TIMEOUT_SECONDS, connect=_CONNECT_SECONDS),
            limits=httpx.Limits(max_connections=None, keepalive_expiry=_IDLE_SECONDS),
            trust_env=uses_proxies(self.endpoint),
        )

    def embed_files(self, files: Sequence[bytes]) -> Floats:
        """Return the upstream's N×d embeddings of N JPEG or PNG files."""
        return self._ask(
            partial(image_request, self.settings.format, model=self.settings.model), files
        )

    def embed_texts(self, texts: Sequence[str], options: TextOptions) -> Floats:
        """Return the upstream's N×d embeddings of N texts."""
        make_body = partial(
            text_request,
            self.settings.format,
            model=self.settings.model,
            truncate=options.truncate,
            input_type=options.input_type,
        )
        return self._ask(make_body, texts)

    def _ask(self, make_body: Callable[[Any], bytes], items: Sequence[Any]) -> Floats:
        """Send one request, or two of half the size if the upstream finds it too large."""
        try:
            response = self._http.post(self.endpoint, content=make_body(items))
        except httpx.RequestError as error:
            raise _unreachable(error) from None
        if response.status_code == 413 and len(items) > 1:
            halves = items[: len(items) // 2], items[len(items) // 2 :]
            return np.concatenate([self._ask(make_body, half) for half in halves])
        if not response.is_success:
            raise _refusal(response)
        try:
            answers = parse_answer(self.settings.format, response.content, len(items))
        except Exception:
            raise failure(f"does not answer in the format {self.settings.format}") from None
        if not np.isfinite(answers).all():
            raise failure("returned NaN or infinite values")
        return answers


def failure(cause: str) -> UpstreamError:
    """Return the error for an upstream that answered wrongly. `cause` continues "The upstream"."""
    return UpstreamError(502, "upstream_failed", "The model's server failed.", cause)


def _unreachable(error: httpx.RequestError) -> UpstreamError:
    if isinstance(error, httpx.ReadTimeout | httpx.WriteTimeout):
        message, cause = "The model's server took too long.", f"was silent for {TIMEOUT_SECONDS} s"
        return UpstreamUnavailableError(504, "upstream_timeout", message, cause)
    # The text of a protocol's error can quote the upstream's bytes.
    detail = error if isinstance(error, httpx.ConnectError) else type(error).__name__
    message, cause = "The model's server cannot be reached.", f"cannot be reached ({detail})"
    return UpstreamUnavailableError(502, "upstream_failed", message, cause, _DEFAULT_RETRY_AFTER)


def _refusal(response: httpx.Response) -> UpstreamError:
    status = response.status_code
    cause = f"answered {status}"
    if status in (429, 503):
        told = response.headers.get("retry-after", "")
        wait = told if told.isascii() and told.isdecimal() and len(told) < 6 else None
        message = "The model is busy. Try again."
        return UpstreamUnavailableError(
            status, "upstream_busy", message, cause, wait or _DEFAULT_RETRY_AFTER
        )
    if status in (400, 413, 422):
        message = "The model's server refused an input, which may be too large or too long for it."
        return UpstreamError(413 if status == 413 else 400, "upstream_refused", message, cause)
    if status in (401, 403):
        cause += ", so check --upstream-key"
    return failure(cause)
