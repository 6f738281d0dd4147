"""What both servers' FastAPI applications start from."""

from collections.abc import Callable
from importlib.metadata import version
from typing import Any

from fastapi import FastAPI

from encoderguard.api import refusals
from encoderguard.api.gate import Gate
from encoderguard.api.wire import ErrorBody


def new_application(
    title: str,
    *,
    authenticate: Callable[[str], object | None],
    body_limit: Callable[[str], int],
    check_ready: Callable[[], None],
) -> FastAPI:
    """With keys, limits, errors and health routes. `check_ready` raises an `ApiError` if not."""
    app = FastAPI(
        title=title,
        version=version("encoderguard"),
        responses={"default": {"model": ErrorBody, "description": "A refusal"}},
    )
    app.add_middleware(Gate, authenticate=authenticate, body_limit=body_limit)
    for kind in refusals.HANDLED:
        app.add_exception_handler(kind, refusals.refuse)

    @app.get("/healthz")
    async def alive() -> dict[str, str]:
        return {"status": "ok"}

    @app.get("/readyz")
    def ready() -> dict[str, str]:
        check_ready()
        return {"status": "ready"}

    return app


def binary_body(media_type: str) -> dict[str, Any]:
    """The OpenAPI entry of a route that reads its body raw."""
    schema = {"schema": {"type": "string", "format": "binary"}}
    return {"requestBody": {"required": True, "content": {media_type: schema}}}
