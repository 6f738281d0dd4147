"""A party's side of the arbitrator's API."""

import logging
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any, TypeVar

from pydantic import BaseModel

from arbitrator import wire
from arbitrator.fingerprint.results import Terms
from arbitrator.ownership.results import Inference, Settings
from arbitrator.verdict import Verdict
from encoderguard.api.client import ApiClient, Body
from encoderguard.errors import ApiError, EncoderGuardError, UnreachableError
from encoderguard.files import atomic_write
from encoderguard.images.archiving import zip_images
from encoderguard.images.image_set import ImageSet
from encoderguard.progress import Progress
from encoderguard.similarity.scores import Similarity

if TYPE_CHECKING:
    from encoderguard.emma.adapter import Adapter
    from encoderguard.encoders.encoder import Encoder
    from encoderguard.fingerprint.basis import Basis

logger = logging.getLogger(__name__)

Result = TypeVar("Result")

_POLL_SECONDS = 0.3
_SECONDS_FOR_A_RESTART = 600
_QUEUED = wire.Stage(name="Waiting for earlier jobs", done=0, total=1)


class ArbitratorClient(ApiClient):
    patience_seconds = 3600  # It decodes every image of an upload before it answers.

    def require_party(self) -> None:
        """So that a wrong address or key is found before any long work."""
        self.get("/v1/datasets", wire.DatasetList)

    def upload_images(self, images: ImageSet) -> str:
        images.hashes()  # Decodes each, so that a corrupt one is named as its owner knows it.
        return self._upload("/v1/datasets", lambda file: zip_images(images, file), wire.Dataset).id

    def upload_encoder(self, encoder: "Encoder") -> str:
        from encoderguard.encoders.bundle import zip_bundle

        return self._upload(
            "/v1/encoders", lambda f: zip_bundle(encoder, f), wire.UploadedEncoder
        ).id

    def upload_adapter(self, adapter: "Adapter") -> str:
        return self.post("/v1/adapters", adapter, wire.UploadedAdapter).id

    def enrol(self, images: ImageSet, settings: Settings) -> wire.Enrolment:
        request = wire.EnrolmentRequest(dataset=self.upload_images(images), settings=settings)
        return self.post("/v1/enrolments", request, wire.Enrolment)

    def download_training_set(self, enrolment: wire.Enrolment, path: Path) -> None:
        with atomic_write(path) as file:
            self.request("GET", f"/v1/enrolments/{enrolment.id}/training-set", into=file)

    def register(
        self,
        encoder: "Encoder",
        enrolment: wire.Enrolment | None,
        level: float,
        *,
        probes: ImageSet | None = None,
        own_split: tuple[ImageSet, ImageSet, Settings] | None = None,
        fingerprint: tuple["Basis", Terms] | None = None,
        adapter: "Adapter | None" = None,
    ) -> wire.IssuedRegistration:
        request = wire.RegistrationRequest(
            encoder=self.upload_encoder(encoder),
            enrolment=enrolment.id if enrolment else None,
            probes=self.upload_images(probes) if probes else None,
            members=self.upload_images(own_split[0]) if own_split else None,
            held_out=self.upload_images(own_split[1]) if own_split else None,
            settings=own_split[2] if own_split else None,
            level=level,
            fingerprint=self._commit(*fingerprint) if fingerprint else None,
            adapter=self.upload_adapter(adapter) if adapter else None,
        )
        return self.post("/v1/registrations", request, wire.IssuedRegistration)

    def _commit(self, basis: "Basis", terms: Terms) -> wire.Fingerprint:
        upload = self.post("/v1/bases", basis, wire.UploadedBasis)
        return wire.Fingerprint(basis=upload.id, **dict(terms))

    def exposure(self, registration: wire.Registration, api: wire.RemoteSuspect) -> wire.Exposure:
        request = wire.ClaimRequest(registration=registration.id, suspect=api)
        return self.post("/v1/exposures", request, wire.Exposure)

    def claim(
        self,
        registration: wire.Registration,
        suspect: "Encoder | wire.RemoteSuspect",
        progress: Progress,
        suspect_key: str | None = None,
    ) -> Verdict:
        request = wire.ClaimSubmission(
            registration=registration.id,
            suspect=suspect
            if isinstance(suspect, wire.RemoteSuspect)
            else self.upload_encoder(suspect),
            suspect_key=suspect_key,
        )
        return self._run_job("/v1/claims", request, wire.Claim, progress)

    def report(self, verdict: Verdict) -> bytes:
        return self.request("GET", f"/v1/claims/{verdict.claim}/report").content

    def delete_dataset(self, dataset_id: str) -> wire.Dataset:
        return self.parse(self.request("DELETE", f"/v1/datasets/{dataset_id}"), wire.Dataset)

    def compare(
        self,
        first: "Encoder",
        second: "Encoder",
        images: ImageSet,
        *,
        seed: int,
        progress: Progress,
    ) -> Similarity:
        request = wire.ComparisonRequest(
            first=self.upload_encoder(first),
            second=self.upload_encoder(second),
            dataset=self.upload_images(images),
            seed=seed,
        )
        return self._run_job("/v1/comparisons", request, wire.ComparisonJob, progress)

    def infer(
        self,
        suspect: "Encoder",
        members: ImageSet,
        held_out: ImageSet,
        settings: Settings,
        *,
        references: Sequence["Encoder"],
        seed: int,
        progress: Progress,
    ) -> Inference:
        request = wire.InferenceRequest(
            suspect=self.upload_encoder(suspect),
            members=self.upload_images(members),
            held_out=self.upload_images(held_out),
            references=[self.upload_encoder(reference) for reference in references],
            settings=settings,
            seed=seed,
        )
        return self._run_job("/v1/inferences", request, wire.InferenceJob, progress)

    def _upload(self, path: str, write: Callable[[IO[bytes]], None], answer: type[Body]) -> Body:
        with tempfile.TemporaryFile() as file:
            write(file)
            file.flush()
            headers = {"Content-Type": "application/zip"}
            return self.parse(self.request("POST", path, content=file, headers=headers), answer)

    def _run_job(
        self, path: str, request: BaseModel, kind: type[wire.Job[Any, Result]], progress: Progress
    ) -> Result:
        job = self.post(path, request, kind)
        logger.info("The arbitrator accepted %s.", job.id)
        shown, attempts = None, 1
        while not job.is_finished:
            time.sleep(_POLL_SECONDS)
            job = self._poll(f"{path}/{job.id}", kind)
            if job.attempts > attempts:
                attempts = job.attempts
                logger.info("It was interrupted. Attempt %d of %d.", attempts, wire.MAX_ATTEMPTS)
            stage = _QUEUED if job.status == "queued" else job.progress
            # Polling misses the last step of most stages.
            if shown and not job.error and (stage is None or stage.name != shown.name):
                progress(shown.name, shown.total, shown.total)
            if stage:
                progress(stage.name, stage.done, stage.total)
            shown = stage
        if job.result is None:
            resumable = isinstance(job, wire.Claim) and job.resumable
            hint = " Its answers are kept, and the same command resumes it." if resumable else ""
            raise EncoderGuardError(
                f"The {job.kind} failed: {(job.error or '').rstrip('.')}.{hint}"
            )
        return job.result

    def _poll(self, path: str, kind: type[Body]) -> Body:
        """The job outlives the server's restart, so the wait for it does too."""
        deadline = time.monotonic() + _SECONDS_FOR_A_RESTART
        while True:
            try:
                return self.get(path, kind)
            except (UnreachableError, ApiError) as error:
                is_refusal = isinstance(error, ApiError) and error.status < 500
                if is_refusal or time.monotonic() > deadline:
                    raise
                time.sleep(1)
