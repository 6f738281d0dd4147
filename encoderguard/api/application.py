"""The FastAPI application that the service, its console and the arbitrator start from."""

from collections.abc import Awaitable, Callable, Collection
from importlib.metadata import version
from typing import Any

from fastapi import FastAPI
from pydantic import BaseModel
from starlette.types import Lifespan

from encoderguard.api.error_responses import HANDLED_ERRORS, error_response
from encoderguard.api.request_checks import API_PREFIXES, RequestChecks
from encoderguard.api.schemas import ErrorBody


def new_application(
    title: str,
    *,
    authenticate: Callable[[str], Awaitable[object | None]],
    body_limit: Callable[[str], int],
    check_ready: Callable[[], Awaitable[str | None]],
    lifespan: Lifespan[FastAPI] | None = None,
    public: Collection[str] = (),
    prefixes: tuple[str, ...] = API_PREFIXES,
    has_docs_pages: bool = True,
) -> FastAPI:
    """Return an application with key checks, body limits, error responses and health routes.

    `authenticate` returns the holder of a key, or None. `body_limit` returns the most bytes that a
    path accepts. `check_ready` raises an `ApiError` if the server is not ready, and may return a
    warning. Paths that start with one of `prefixes` need a key, apart from the `public` ones. The
    docs pages, /docs and /redoc, make a browser load scripts from another host.
    """
    app = FastAPI(
        title=title,
        lifespan=lifespan,
        version=version("encoderguard"),
        docs_url="/docs" if has_docs_pages else None,
        redoc_url="/redoc" if has_docs_pages else None,
        responses={"default": {"model": ErrorBody, "description": "A refusal"}},
    )
    app.add_middleware(
        RequestChecks,
        authenticate=authenticate,
        body_limit=body_limit,
        public=public,
        prefixes=prefixes,
    )
    for kind in HANDLED_ERRORS:
        app.add_exception_handler(kind, error_response)

    @app.get("/healthz")
    async def alive() -> dict[str, str]:
        return {"status": "ok"}

    @app.get("/readyz")
    async def ready() -> dict[str, str]:
        warning = await check_ready()
        return {"status": "ready"} | ({"warning": warning} if warning else {})

    return app


def binary_body(media_type: str) -> dict[str, Any]:
    """Return the OpenAPI entry for a route that reads its body as raw bytes."""
    return _request_body(media_type, {"type": "string", "format": "binary"})


def json_body(model: type[BaseModel]) -> dict[str, Any]:
    """Return the OpenAPI entry for a route that parses its JSON body itself, as `model`."""
    schema = model.model_json_schema(ref_template="{model}")
    definitions = schema.pop("$defs", {})

    def inlined(part: Any) -> Any:
        if isinstance(part, dict):
            whole = definitions[part["$ref"]] if "$ref" in part else part
            return {key: inlined(value) for key, value in whole.items()}
        return [inlined(item) for item in part] if isinstance(part, list) else part

    return _request_body("application/json", inlined(schema))


def _request_body(media_type: str, schema: dict[str, Any]) -> dict[str, Any]:
    return {"requestBody": {"required": True, "content": {media_type: {"schema": schema}}}}
