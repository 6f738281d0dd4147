"""The service's routes."""

from typing import Annotated

from fastapi import Depends, FastAPI, Header, Request, Response
from fastapi.routing import APIRoute
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest

from encoderguard.api.application import binary_body, new_application
from encoderguard.api.gate import caller
from encoderguard.api.npy import to_npy
from encoderguard.api.wire import (
    NPY_MEDIA_TYPE,
    EmbeddingsRequest,
    EmbeddingsResponse,
    ModelList,
    Usage,
)
from encoderguard.arrays import Floats
from encoderguard.images.image_set import ImageSet
from service.answering import Answerer
from service.array_format import read_array
from service.ledger.interface import Account
from service.metrics import Metrics, RequestTimer
from service.openai_format import read_request, write_response


async def _raw_body(request: Request) -> bytes:
    return await request.body()


Caller = Annotated[Account, Depends(caller)]
RawBody = Annotated[bytes, Depends(_raw_body)]
IdempotencyKey = Annotated[str | None, Header(max_length=255)]


def create_app(answerer: Answerer) -> FastAPI:
    model, metrics = answerer.model, Metrics()
    app = new_application(
        "embedding service",
        authenticate=answerer.ledger.authenticate,
        body_limit=lambda _: model.limits.max_body_bytes,
        check_ready=answerer.ledger.ping,
    )

    def answer(account: Account, images: ImageSet, key: str | None, body: bytes) -> Floats:
        embeddings = answerer.answer(account, images, answerer.receipt(key, body))
        metrics.images.inc(len(images))
        return embeddings

    @app.post("/v1/embeddings")
    def embed(
        request: EmbeddingsRequest,
        account: Caller,
        body: RawBody,
        idempotency_key: IdempotencyKey = None,
    ) -> EmbeddingsResponse:
        embeddings = answer(account, read_request(request, model), idempotency_key, body)
        return write_response(embeddings, request, model)

    @app.post("/v1/embeddings/array", openapi_extra=binary_body(NPY_MEDIA_TYPE))
    def embed_array(
        account: Caller, body: RawBody, idempotency_key: IdempotencyKey = None
    ) -> Response:
        embeddings = answer(account, read_array(body, model.limits), idempotency_key, body)
        return Response(to_npy(embeddings), media_type=NPY_MEDIA_TYPE)

    @app.get("/v1/models")
    async def models(_: Caller) -> ModelList:
        return ModelList(data=[model])

    @app.get("/v1/usage")
    async def usage(account: Caller) -> Usage:
        return Usage(budget=account.budget, used=account.used, remaining=account.remaining)

    @app.get("/metrics")
    def prometheus() -> Response:
        return Response(generate_latest(metrics.registry), media_type=CONTENT_TYPE_LATEST)

    routes = frozenset(route.path for route in app.routes if isinstance(route, APIRoute))
    app.add_middleware(RequestTimer, metrics=metrics, routes=routes)
    return app
