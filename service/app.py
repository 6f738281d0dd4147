"""The service's routes."""

from functools import partial
from typing import Annotated

from fastapi import Depends, FastAPI, Request, Response
from fastapi.responses import PlainTextResponse
from fastapi.routing import APIRoute
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from pydantic import BaseModel

from encoderguard.api.application import binary_body, json_body, new_application
from encoderguard.api.request_checks import caller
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
from service.http.handler import MAX_IDEMPOTENCY_KEY
from service.http.npy_format import read_array
from service.http.openai_format import read_request, require_model
from service.ledger.interface import Account
from service.lifecycle import Service
from service.monitoring.request_log import RequestLog

Caller = Annotated[Account, Depends(caller)]

# The answering routes read these themselves: FastAPI's way takes a tenth of the event loop's time.
_KEY_SCHEMA = {"type": "string", "maxLength": MAX_IDEMPOTENCY_KEY}
_HEADERS = {
    "security": [{"HTTPBearer": []}],
    "parameters": [{"name": "Idempotency-Key", "in": "header", "schema": _KEY_SCHEMA}],
}


def create_app(service: Service) -> FastAPI:
    model = service.model
    app = new_application(
        "embedding service",
        authenticate=service.billing.authenticate,
        body_limit=lambda _: model.limits.max_body_bytes,
        check_ready=service.check_ready,
        lifespan=lambda _: service.running(),
    )

    _add_route(app, service, "embeddings", "embed", EmbeddingsResponse)
    if "classify" in service.answerers:
        _add_route(app, service, "classify", "classify", ClassifyResponse)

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


def _add_route(
    app: FastAPI, service: Service, route: Route, name: str, response: type[BaseModel]
) -> None:
    model, answer = service.model, service.answerers[route].answer
    from_json = partial(read_request, model=model, route=route)
    from_npy = partial(read_array, limits=model.limits, preprocessing=service.preprocessing[route])

    @app.post(
        f"/v1/{route}",
        name=name,
        response_model=response,
        openapi_extra=json_body(EmbeddingsRequest) | _HEADERS,
    )
    async def in_json(request: Request) -> Response:
        return await answer(request, from_json)

    @app.post(
        f"/v1/{route}/array",
        name=f"{name}_array",
        response_class=Response,
        responses={200: {"content": {NPY_MEDIA_TYPE: {}}}},
        openapi_extra=binary_body(NPY_MEDIA_TYPE) | _HEADERS,
    )
    async def in_npy(request: Request) -> Response:
        return await answer(request, from_npy, is_quick=True)
