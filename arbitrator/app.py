"""The arbitrator's routes."""

import os
import tempfile
from collections.abc import AsyncIterator, Iterator
from pathlib import Path
from typing import IO, Annotated

from fastapi import Depends, FastAPI, Request
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import StreamingResponse

from arbitrator import wire
from arbitrator.protocol import Arbitrator
from arbitrator.uploads import MAX_UPLOAD_BYTES
from encoderguard.api.application import binary_body, new_application
from encoderguard.api.gate import caller

_MAX_JSON_BYTES = 64 << 10
_UPLOAD_ROUTES = ("/v1/datasets", "/v1/encoders")

Party = Annotated[str, Depends(caller)]


def _chunks(file: IO[bytes]) -> Iterator[bytes]:
    with file:
        file.seek(0)
        yield from iter(lambda: file.read(1 << 20), b"")


def create_app(arbitrator: Arbitrator) -> FastAPI:
    registry, uploads = arbitrator.registry, arbitrator.uploads
    app = new_application(
        "arbitrator",
        authenticate=lambda key: run_in_threadpool(registry.authenticate, key),
        body_limit=lambda path: MAX_UPLOAD_BYTES if path in _UPLOAD_ROUTES else _MAX_JSON_BYTES,
        check_ready=lambda: run_in_threadpool(registry.ping),
    )
    zip_body = binary_body("application/zip")

    async def body_on_disk(request: Request) -> AsyncIterator[Path]:
        with uploads.incoming() as path:
            with path.open("wb") as file:
                async for chunk in request.stream():
                    file.write(chunk)
                file.flush()
                await run_in_threadpool(os.fsync, file.fileno())
            yield path

    @app.post("/v1/datasets", status_code=201, openapi_extra=zip_body)
    def upload_dataset(party: Party, body: Annotated[Path, Depends(body_on_disk)]) -> wire.Dataset:
        return registry.add(party, uploads.accept_dataset(body))

    @app.post("/v1/encoders", status_code=201, openapi_extra=zip_body)
    def upload_encoder(
        party: Party, body: Annotated[Path, Depends(body_on_disk)]
    ) -> wire.UploadedEncoder:
        return registry.add(party, uploads.accept_encoder(body))

    @app.post("/v1/enrolments", status_code=201)
    def enrol(party: Party, request: wire.EnrolmentRequest) -> wire.Enrolment:
        return arbitrator.enrol(party, request)

    @app.get("/v1/enrolments/{enrolment_id}/training-set")
    def training_set(party: Party, enrolment_id: str) -> StreamingResponse:
        file = tempfile.TemporaryFile()  # noqa: SIM115 - closed when it has been sent
        arbitrator.write_training_set(party, enrolment_id, file)
        return StreamingResponse(_chunks(file), media_type="application/zip")

    @app.post("/v1/registrations", status_code=201)
    def register(party: Party, request: wire.RegistrationRequest) -> wire.Registration:
        return arbitrator.register(party, request)

    @app.post("/v1/claims", status_code=202)
    def claim(party: Party, request: wire.ClaimRequest) -> wire.Claim:
        return arbitrator.claim(party, request)

    @app.get("/v1/claims/{job_id}")
    def get_claim(party: Party, job_id: str) -> wire.Claim:
        return arbitrator.job(party, wire.Claim, job_id)

    @app.post("/v1/comparisons", status_code=202)
    def compare(party: Party, request: wire.ComparisonRequest) -> wire.ComparisonJob:
        return arbitrator.compare(party, request)

    @app.get("/v1/comparisons/{job_id}")
    def get_comparison(party: Party, job_id: str) -> wire.ComparisonJob:
        return arbitrator.job(party, wire.ComparisonJob, job_id)

    @app.post("/v1/inferences", status_code=202)
    def infer(party: Party, request: wire.InferenceRequest) -> wire.InferenceJob:
        return arbitrator.infer(party, request)

    @app.get("/v1/inferences/{job_id}")
    def get_inference(party: Party, job_id: str) -> wire.InferenceJob:
        return arbitrator.job(party, wire.InferenceJob, job_id)

    return app
