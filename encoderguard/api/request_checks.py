"""The checks of key and size that a request to the API passes before its body is read."""

from collections.abc import Awaitable, Callable, Collection
from dataclasses import dataclass
from typing import Annotated, Any

from fastapi import Depends, Request
from fastapi.security import HTTPBearer
from starlette.exceptions import HTTPException
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from encoderguard.api.compression import GzipReceiver, is_gzipped
from encoderguard.api.error_responses import error_response
from encoderguard.errors import ApiError

API_PREFIXES = ("/v1/", "/v2/", "/embeddings")

# This checks nothing. It only makes the OpenAPI schema mention the key.
_bearer = HTTPBearer(auto_error=False)


async def key_holder(request: Request, _: Annotated[object, Depends(_bearer)]) -> Any:
    """Return the holder of the request's key, as `RequestChecks` found it, for `Depends`."""
    return request.state.caller


@dataclass(frozen=True)
class RequestChecks:
    """ASGI middleware that refuses a request to the API with a wrong key or too large a body.

    It also unpacks a gzipped body, which must keep to the limit both packed and unpacked.
    """

    app: ASGIApp
    authenticate: Callable[[str], Awaitable[object | None]]
    """Returns the holder of a key, or None if the key is wrong."""
    body_limit: Callable[[str], int]
    """Returns the most bytes that a request to a path may carry."""
    public: Collection[str]
    """The paths that are not checked, and so need no key."""
    prefixes: tuple[str, ...] = API_PREFIXES
    """Only a path that starts with one of these is checked."""

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        """Check a request, and either refuse it or pass it on to the application."""
        path = scope.get("path", "").removeprefix(scope.get("root_path", ""))
        if scope["type"] != "http" or not path.startswith(self.prefixes) or path in self.public:
            await self.app(scope, receive, send)
            return
        request, limit = Request(scope), self.body_limit(path)
        try:
            request.state.caller = await self._identify(request)
            _check_size(int(request.headers.get("content-length", 0)), limit)
            if is_gzipped(request.headers):
                receive = GzipReceiver(_limited(receive, limit))
        except (ApiError, HTTPException) as error:
            response = await error_response(request, error)
            await response(scope, receive, send)
            return
        await self.app(scope, _limited(receive, limit), send)

    async def _identify(self, request: Request) -> object:
        scheme, _, key = request.headers.get("authorization", "").partition(" ")
        if scheme.lower() != "bearer" or not key.strip():
            raise _unauthorised("missing_api_key", "No key. Send it as Authorization: Bearer KEY.")
        holder = await self.authenticate(key.strip())
        if holder is None:
            raise _unauthorised(
                "invalid_api_key",
                f"The key is wrong or revoked. Use one that this {request.app.title} issued.",
            )
        return holder


def _unauthorised(code: str, message: str) -> ApiError:
    return ApiError(401, code, message, headers={"WWW-Authenticate": "Bearer"})


def _check_size(size: int, limit: int) -> None:
    if size > limit:
        # While FastAPI reads a body, it lets no other type of error through.
        raise HTTPException(413, f"The body is over the limit of {limit:,} bytes. Send less.")


def _limited(receive: Receive, limit: int) -> Receive:
    """Wrap `receive` to count a body as it arrives, since a chunked one declares no length."""
    received = 0

    async def counting() -> Message:
        nonlocal received
        message = await receive()
        received += len(message.get("body", b""))
        _check_size(received, limit)
        return message

    return counting
