"""The check of key and size that a request to `/v1` passes before its body is read."""

from collections.abc import Awaitable, Callable, Collection
from typing import Annotated, Any

from fastapi import Depends, Request
from fastapi.security import HTTPBearer
from starlette.exceptions import HTTPException
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from encoderguard.api.error_responses import refuse
from encoderguard.errors import ApiError

_bearer = HTTPBearer(auto_error=False)  # Only so that the OpenAPI schema mentions the key.


async def caller(request: Request, _: Annotated[object, Depends(_bearer)]) -> Any:
    """A route's dependency: whoever the gate found the key to belong to."""
    return request.state.caller


class RequestChecks:
    def __init__(
        self,
        app: ASGIApp,
        *,
        authenticate: Callable[[str], Awaitable[object | None]],
        body_limit: Callable[[str], int],
        public: Collection[str] = (),
    ) -> None:
        """`authenticate` takes a key, and `body_limit` a path. `public` paths need no key."""
        self._app = app
        self._authenticate = authenticate
        self._body_limit = body_limit
        self._public = public

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        path = scope.get("path", "").removeprefix(scope.get("root_path", ""))
        if scope["type"] != "http" or not path.startswith("/v1/") or path in self._public:
            await self._app(scope, receive, send)
            return
        request, limit = Request(scope), self._body_limit(path)
        try:
            request.state.caller = await self._identify(request)
            _check_size(int(request.headers.get("content-length", 0)), limit)
        except (ApiError, HTTPException) as error:
            response = await refuse(request, error)
            await response(scope, receive, send)
            return
        await self._app(scope, _limited(receive, limit), send)

    async def _identify(self, request: Request) -> object:
        scheme, _, key = request.headers.get("authorization", "").partition(" ")
        if scheme.lower() != "bearer" or not key.strip():
            raise _unauthorised("missing_api_key", "No key. Send it as Authorization: Bearer KEY.")
        holder = await self._authenticate(key.strip())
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
        # FastAPI lets only this type of error out of reading a body.
        raise HTTPException(413, f"The body is over the limit of {limit:,} bytes. Send less.")


def _limited(receive: Receive, limit: int) -> Receive:
    """A chunked body declares no length, so it is counted as it comes."""
    received = 0

    async def counting() -> Message:
        nonlocal received
        message = await receive()
        received += len(message.get("body", b""))
        _check_size(received, limit)
        return message

    return counting
