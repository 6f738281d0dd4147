"""The service's FastAPI application and its routes."""

from typing import Annotated

from fastapi import Depends, FastAPI, Query, Request, Response
from fastapi.responses import PlainTextResponse
from fastapi.routing import APIRoute
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from pydantic import BaseModel

from encoderguard.api.application import binary_body, json_body, new_application
from encoderguard.api.request_checks import key_holder
from encoderguard.api.routes import Route
from encoderguard.api.schemas import (
    NPY_MEDIA_TYPE,
    ClassifyResponse,
    EmbeddingsRequest,
    EmbeddingsResponse,
    ModelCard,
    ModelList,
    Usage,
)
from service.http.cohere_format import CohereRequest, CohereResponse
from service.http.handler import RequestHandler
from service.http.receipts import MAX_IDEMPOTENCY_KEY_LENGTH
from service.ledger.account import Account
from service.lifecycle import Service
from service.monitoring.request_log import RequestLog
from service.served_model import choose_model

Caller = Annotated[Account, Depends(key_holder)]
Day = Annotated[str | None, Query(description="A day in UTC, included.", examples=["2026-01-31"])]

# The routes that take images read these headers themselves, and declare them only for OpenAPI.
# FastAPI's dependencies would take a tenth of the event loop's time.
_IDEMPOTENCY_KEY_SCHEMA = {"type": "string", "maxLength": MAX_IDEMPOTENCY_KEY_LENGTH}
_KEY_PARAMETER = {"name": "Idempotency-Key", "in": "header", "schema": _IDEMPOTENCY_KEY_SCHEMA}
_MODEL_PARAMETER = {"name": "model", "in": "query", "schema": {"type": "string"}}
_OPENAPI_HEADERS = {"security": [{"HTTPBearer": []}], "parameters": [_KEY_PARAMETER]}


def create_app(service: Service) -> FastAPI:
    """Return the application for a service. The service starts and stops with it."""
    handler = service.handler
    app = new_application(
        "embedding service",
        authenticate=service.billing.authenticate,
        body_limit=lambda _: service.settings.max_body_bytes,
        check_ready=service.check_ready,
        lifespan=lambda _: service.lifespan(),
    )

    _add_image_routes(app, handler, "embeddings", "embed", EmbeddingsResponse)
    if any(model.card.classes for model in service.models):
        _add_image_routes(app, handler, "classify", "classify", ClassifyResponse)

    @app.post(
        "/embeddings",
        response_model=EmbeddingsResponse,
        openapi_extra=json_body(EmbeddingsRequest) | _OPENAPI_HEADERS,
    )
    async def embed_as_infinity(request: Request) -> Response:
        return await handler.answer_openai(request, "embeddings")

    @app.post(
        "/v2/embed",
        response_model=CohereResponse,
        openapi_extra=json_body(CohereRequest) | _OPENAPI_HEADERS,
    )
    async def embed_as_cohere(request: Request) -> Response:
        return await handler.answer_cohere(request)

    @app.get("/v1/models")
    async def models(_: Caller) -> ModelList:
        return ModelList(data=[model.card for model in service.models])

    @app.get("/v1/models/{name:path}")
    async def one_model(name: str, _: Caller) -> ModelCard:
        return choose_model(service.models, name, "embeddings").card

    @app.get("/v1/usage")
    async def usage(account: Caller, start: Day = None, end: Day = None) -> Usage:
        return await service.billing.report_usage(account, start, end)

    @app.get("/metrics", response_class=PlainTextResponse)
    def prometheus() -> Response:
        return Response(generate_latest(service.metrics.registry), media_type=CONTENT_TYPE_LATEST)

    routes = frozenset(route.path for route in app.routes if isinstance(route, APIRoute))
    app.add_middleware(RequestLog, metrics=service.metrics, routes=routes)
    return app


def _add_image_routes(
    app: FastAPI, handler: RequestHandler, route: Route, name: str, response_model: type[BaseModel]
) -> None:
    """Add /v1/ROUTE for JSON and /v1/ROUTE/array for `.npy`, under `name` in OpenAPI."""

    @app.post(
        f"/v1/{route}",
        name=name,
        response_model=response_model,
        openapi_extra=json_body(EmbeddingsRequest) | _OPENAPI_HEADERS,
    )
    async def answer_json(request: Request) -> Response:
        return await handler.answer_openai(request, route)

    @app.post(
        f"/v1/{route}/array",
        name=f"{name}_array",
        response_class=Response,
        responses={200: {"content": {NPY_MEDIA_TYPE: {}}}},
        openapi_extra=binary_body(NPY_MEDIA_TYPE)
        | _OPENAPI_HEADERS
        | {"parameters": [_KEY_PARAMETER, _MODEL_PARAMETER]},
    )
    async def answer_npy(request: Request) -> Response:
        return await handler.answer_npy(request, route)
