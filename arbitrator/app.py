"""The routes of the arbitrator's API."""

import asyncio
from collections import defaultdict
from collections.abc import AsyncIterator, Callable, Iterator
from functools import partial
from pathlib import Path
from typing import IO, Annotated

from fastapi import Depends, FastAPI, Query, Request
from fastapi.concurrency import contextmanager_in_threadpool, run_in_threadpool
from fastapi.responses import HTMLResponse, Response, StreamingResponse

from arbitrator import schemas
from arbitrator.limits import MAX_VIEW_SIZE
from arbitrator.lodgings.schemas import Lodging, LodgingList, LodgingRequest
from arbitrator.protocol import Arbitrator
from arbitrator.storage import probe_answers
from arbitrator.storage.full_disk import reporting_full_disk
from arbitrator.storage.upload_space import AnyUpload
from arbitrator.verdicts.report import render_report
from encoderguard.api.application import binary_body, new_application
from encoderguard.api.request_checks import key_holder
from encoderguard.errors import ApiError
from encoderguard.fingerprint.detection.outputs import OutputKind
from encoderguard.storage.temporary import temporary_file

_MAX_JSON_BYTES = 64 << 10
_MAX_RECORD_BYTES = 32 << 20
_MAX_SILENCE_SECONDS = 300
_REQUESTS_AT_ONCE = 8  # For each party, so that one cannot take all of the 40 shared threads.


async def _party_in_turn(
    request: Request, party: Annotated[str, Depends(key_holder)]
) -> AsyncIterator[str]:
    """Yield the caller's party once it has a free place, which it keeps until it is answered."""
    async with request.app.state.places_by_party[party]:
        yield party


Party = Annotated[str, Depends(_party_in_turn)]


def _read_chunks(file: IO[bytes]) -> Iterator[bytes]:
    with file:
        file.seek(0)
        yield from iter(lambda: file.read(1 << 20), b"")


def _zip_response(write: Callable[[IO[bytes]], None]) -> StreamingResponse:
    file = temporary_file()  # It is closed when it has been sent.
    write(file)
    return StreamingResponse(_read_chunks(file), media_type="application/zip")


async def _report_full_disk() -> AsyncIterator[None]:
    with reporting_full_disk():
        yield


async def _next_chunk(chunks: AsyncIterator[bytes]) -> bytes:
    """Return more of a body, or no bytes at its end.

    A sender that has vanished is given up, since its upload holds some of the party's room.
    """
    try:
        async with asyncio.timeout(_MAX_SILENCE_SECONDS):
            return await anext(chunks, b"")
    except TimeoutError:
        message = f"No more of the body came for {_MAX_SILENCE_SECONDS} s. Send it again."
        raise ApiError(408, "body_stalled", message, headers={"Connection": "close"}) from None


def create_app(arbitrator: Arbitrator) -> FastAPI:
    """Build the FastAPI application. Its routes' function names are public, as operation ids."""
    context = arbitrator.context
    registry, uploads = context.registry, context.uploads
    upload_limit = context.limits.max_upload_bytes
    body_limits = {
        "/v1/datasets": upload_limit,
        "/v1/encoders": upload_limit,
        "/v1/answers": min(upload_limit, probe_answers.MAX_BODY_BYTES),
        "/v1/outputs": min(upload_limit, probe_answers.MAX_BODY_BYTES),
        "/v1/bases": min(upload_limit, _MAX_RECORD_BYTES),
        "/v1/adapters": min(upload_limit, _MAX_RECORD_BYTES),
    }
    app = new_application(
        "arbitrator",
        authenticate=lambda key: run_in_threadpool(registry.authenticate, key),
        body_limit=lambda path: body_limits.get(path, _MAX_JSON_BYTES),
        check_ready=lambda: run_in_threadpool(registry.ping),
        public=["/v1/public-key"],
    )
    zip_body, json_body = binary_body("application/zip"), binary_body("application/json")

    app.router.dependencies.append(Depends(_report_full_disk))
    app.state.places_by_party = defaultdict(partial(asyncio.Semaphore, _REQUESTS_AT_ONCE))
    # Few encoders can be checked at once, and a party's uploads may take only one of those places.
    checks_by_party: dict[str, asyncio.Lock] = defaultdict(asyncio.Lock)

    async def receive(
        party: str, request: Request, accept: Callable[[Path], AnyUpload]
    ) -> AnyUpload:
        receiving = arbitrator.space_of(party).receiving(
            int(request.headers.get("content-length", 0))
        )
        async with contextmanager_in_threadpool(receiving) as incoming:
            chunks = request.stream()
            while chunk := await _next_chunk(chunks):
                await run_in_threadpool(incoming.write, chunk)
            async with checks_by_party[party]:
                return await run_in_threadpool(incoming.store, accept)

    @app.post("/v1/datasets", status_code=201, openapi_extra=zip_body)
    async def upload_dataset(party: Party, request: Request) -> schemas.Dataset:
        return await receive(party, request, uploads.accept_dataset)

    @app.get("/v1/datasets")
    def list_datasets(party: Party) -> schemas.DatasetList:
        return arbitrator.list_datasets(party)

    @app.delete("/v1/datasets/{dataset_id}")
    def delete_dataset(party: Party, dataset_id: str) -> schemas.Dataset:
        return arbitrator.delete_dataset(party, dataset_id)

    @app.post("/v1/encoders", status_code=201, openapi_extra=zip_body)
    async def upload_encoder(party: Party, request: Request) -> schemas.UploadedEncoder:
        return await receive(party, request, uploads.accept_encoder)

    @app.post("/v1/answers", status_code=201, openapi_extra=binary_body("application/x-npy"))
    async def upload_answers(
        party: Party, request: Request, side: Annotated[int, Query(ge=1, le=MAX_VIEW_SIZE)]
    ) -> schemas.UploadedAnswers:
        return await receive(party, request, partial(uploads.accept_answers, side=side))

    @app.post("/v1/outputs", status_code=201, openapi_extra=binary_body("application/x-npy"))
    async def upload_outputs(
        party: Party, request: Request, kind: OutputKind
    ) -> schemas.UploadedOutputs:
        return await receive(party, request, partial(uploads.accept_outputs, kind=kind))

    @app.post("/v1/bases", status_code=201, openapi_extra=json_body)
    async def upload_basis(party: Party, request: Request) -> schemas.UploadedBasis:
        return await receive(party, request, uploads.accept_basis)

    @app.post("/v1/adapters", status_code=201, openapi_extra=json_body)
    async def upload_adapter(party: Party, request: Request) -> schemas.UploadedAdapter:
        return await receive(party, request, uploads.accept_adapter)

    @app.get("/v1/uploads")
    def list_uploads(party: Party) -> schemas.UploadList:
        return arbitrator.space_of(party).list_uploads()

    @app.delete("/v1/uploads/{upload_id}")
    def delete_upload(party: Party, upload_id: str) -> schemas.StoredUpload:
        return arbitrator.delete_upload(party, upload_id)

    @app.post("/v1/enrolments", status_code=201)
    def enrol(party: Party, request: schemas.EnrolmentRequest) -> schemas.Enrolment:
        return arbitrator.enrol(party, request)

    @app.get("/v1/enrolments/{enrolment_id}/training-set")
    def training_set(party: Party, enrolment_id: str) -> StreamingResponse:
        return _zip_response(partial(arbitrator.write_training_set, party, enrolment_id))

    @app.post("/v1/registrations", status_code=201)
    def register(party: Party, request: schemas.RegistrationRequest) -> schemas.IssuedRegistration:
        return arbitrator.register(party, request)

    @app.get("/v1/registrations/{registration_id}")
    def get_registration(party: Party, registration_id: str) -> schemas.Registration:
        return registry.get(party, schemas.Registration, registration_id)

    @app.get("/v1/registrations/{registration_id}/probes")
    def get_probes(party: Party, registration_id: str) -> StreamingResponse:
        return _zip_response(partial(arbitrator.write_probes, party, registration_id))

    @app.post("/v1/lodgings", status_code=201)
    def lodge(party: Party, request: LodgingRequest) -> Lodging:
        return arbitrator.lodge(party, request)

    @app.get("/v1/lodgings")
    def list_lodgings(party: Party) -> LodgingList:
        return arbitrator.list_lodgings(party)

    @app.post("/v1/claims", status_code=202)
    def claim(party: Party, request: schemas.ClaimSubmission) -> schemas.Claim:
        return arbitrator.submit_claim(party, request)

    @app.get("/v1/claims/{job_id}")
    def get_claim(party: Party, job_id: str) -> schemas.Claim:
        return arbitrator.get_job(party, schemas.Claim, job_id)

    @app.post("/v1/claims/{job_id}/cancel")
    def cancel_claim(party: Party, job_id: str) -> schemas.Claim:
        return arbitrator.cancel_job(party, schemas.Claim, job_id)

    @app.get("/v1/claims/{job_id}/report", response_class=HTMLResponse)
    def get_report(party: Party, job_id: str) -> str:
        return render_report(arbitrator.get_verdict(party, job_id))

    @app.get("/v1/claims/{job_id}/answers")
    def get_answers(party: Party, job_id: str) -> StreamingResponse:
        return _zip_response(partial(arbitrator.write_answers, party, job_id))

    @app.post("/v1/exposures")
    def exposure(party: Party, request: schemas.ClaimRequest) -> schemas.Exposure:
        return arbitrator.exposure(party, request)

    @app.get("/v1/public-key")
    def public_key() -> Response:
        return Response(context.signer.public_pem, media_type="application/x-pem-file")

    @app.post("/v1/comparisons", status_code=202)
    def compare(party: Party, request: schemas.ComparisonRequest) -> schemas.ComparisonJob:
        return arbitrator.submit_analysis(party, schemas.ComparisonJob, request)

    @app.get("/v1/comparisons/{job_id}")
    def get_comparison(party: Party, job_id: str) -> schemas.ComparisonJob:
        return arbitrator.get_job(party, schemas.ComparisonJob, job_id)

    @app.post("/v1/comparisons/{job_id}/cancel")
    def cancel_comparison(party: Party, job_id: str) -> schemas.ComparisonJob:
        return arbitrator.cancel_job(party, schemas.ComparisonJob, job_id)

    @app.post("/v1/inferences", status_code=202)
    def infer(party: Party, request: schemas.InferenceRequest) -> schemas.InferenceJob:
        return arbitrator.submit_analysis(party, schemas.InferenceJob, request)

    @app.get("/v1/inferences/{job_id}")
    def get_inference(party: Party, job_id: str) -> schemas.InferenceJob:
        return arbitrator.get_job(party, schemas.InferenceJob, job_id)

    @app.post("/v1/inferences/{job_id}/cancel")
    def cancel_inference(party: Party, job_id: str) -> schemas.InferenceJob:
        return arbitrator.cancel_job(party, schemas.InferenceJob, job_id)

    return app
