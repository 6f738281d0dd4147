"""The service's FastAPI application and its routes."""

from typing import Annotated

from fastapi import Depends, FastAPI, Request, Response
from fastapi.responses import PlainTextResponse
from fastapi.routing import APIRoute
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from pydantic import BaseModel

from encoderguard.api.application import binary_body, json_body, new_application
from encoderguard.api.request_checks import key_holder
from encoderguard.api.schemas import (
    NPY_MEDIA_TYPE,
    ClassifyResponse,
    EmbeddingsRequest,
    EmbeddingsResponse,
    ModelCard,
    ModelList,
    Usage,
)
from service.http.handler import MAX_IDEMPOTENCY_KEY_LENGTH, RequestHandler
from service.http.openai_format import require_model
from service.ledger.interface import Account
from service.lifecycle import Service
from service.monitoring.request_log import RequestLog

Caller = Annotated[Account, Depends(key_holder)]

# The routes that take images read these headers themselves, and declare them only for OpenAPI.
# FastAPI's dependencies would take a tenth of the event loop's time.
_IDEMPOTENCY_KEY_SCHEMA = {"type": "string", "maxLength": MAX_IDEMPOTENCY_KEY_LENGTH}
_OPENAPI_HEADERS = {
    "security": [{"HTTPBearer": []}],
    "parameters": [{"name": "Idempotency-Key", "in": "header", "schema": _IDEMPOTENCY_KEY_SCHEMA}],
}


def create_app(service: Service) -> FastAPI:
    """Return the application for a service. The service starts and stops with it."""
    model = service.model
    app = new_application(
        "embedding service",
        authenticate=service.billing.authenticate,
        body_limit=lambda _: model.limits.max_body_bytes,
        check_ready=service.check_ready,
        lifespan=lambda _: service.lifespan(),
    )

    _add_image_routes(app, service.handlers["embeddings"], "embed", EmbeddingsResponse)
    if "classify" in service.handlers:
        _add_image_routes(app, service.handlers["classify"], "classify", ClassifyResponse)

    @app.get("/v1/models")
    async def models(_: Caller) -> ModelList:
        return ModelList(data=[model])

    @app.get("/v1/models/{name:path}")
    async def one_model(name: str, _: Caller) -> ModelCard:
        require_model(name, model)
        return model

    @app.get("/v1/usage")
    async def usage(account: Caller) -> Usage:
        return Usage(budget=account.budget, used=account.used, remaining=account.remaining)

    @app.get("/metrics", response_class=PlainTextResponse)
    def prometheus() -> Response:
        return Response(generate_latest(service.metrics.registry), media_type=CONTENT_TYPE_LATEST)

    routes = frozenset(route.path for route in app.routes if isinstance(route, APIRoute))
    app.add_middleware(RequestLog, metrics=service.metrics, routes=routes)
    return app


def _add_image_routes(
    app: FastAPI, handler: RequestHandler, name: str, response_model: type[BaseModel]
) -> None:
    """Add /v1/ROUTE for JSON and /v1/ROUTE/array for `.npy`, under `name` in OpenAPI."""

    @app.post(
        f"/v1/{handler.route}",
        name=name,
        response_model=response_model,
        openapi_extra=json_body(EmbeddingsRequest) | _OPENAPI_HEADERS,
    )
    async def answer_json(request: Request) -> Response:
        return await handler.answer_json(request)

    @app.post(
        f"/v1/{handler.route}/array",
        name=f"{name}_array",
        response_class=Response,
        responses={200: {"content": {NPY_MEDIA_TYPE: {}}}},
        openapi_extra=binary_body(NPY_MEDIA_TYPE) | _OPENAPI_HEADERS,
    )
    async def answer_npy(request: Request) -> Response:
        return await handler.answer_npy(request)
