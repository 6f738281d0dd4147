"""The client through which a party uses the arbitrator's API."""

import logging
import re
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any, TypeVar

from numpy.typing import NDArray
from pydantic import BaseModel

from arbitrator import schemas
from arbitrator.dataset_inference.outcomes import Inference, InferenceSettings
from arbitrator.lodgings.schemas import Lodging, LodgingList, LodgingRequest
from arbitrator.verdicts.verdict import Verdict
from encoderguard.api.client import ApiClient, ResponseModel
from encoderguard.api.npy import to_npy
from encoderguard.arrays import Floats
from encoderguard.errors import ApiError, EncoderGuardError, UnreachableError
from encoderguard.fingerprint.detection.outcomes import DetectionSettings
from encoderguard.fingerprint.detection.outputs import SuspectOutputs
from encoderguard.images.archives import zip_images
from encoderguard.images.image_set import ImageSet
from encoderguard.progress import Progress
from encoderguard.similarity.scores import Similarity
from encoderguard.storage.files import atomic_write
from encoderguard.storage.temporary import temporary_file

if TYPE_CHECKING:
    from encoderguard.defences.emma.adapter import Adapter
    from encoderguard.encoders.encoder import Encoder
    from encoderguard.fingerprint.basis import Basis

logger = logging.getLogger(__name__)

Result = TypeVar("Result")
Kind = TypeVar("Kind")

_POLL_SECONDS = 0.3
_MAX_RESTART_SECONDS = 600
_QUEUED = schemas.JobProgress(name="Waiting for earlier jobs", done=0, total=1)


def _kind_of(entry_id: str, kinds: Mapping[str, Kind], what: str) -> Kind:
    """Return the kind of entry that an id names, and refuse an id of none of `kinds`."""
    parts = re.fullmatch(r"([a-z]+)_[0-9a-f]{24}", entry_id)
    if not parts or parts[1] not in kinds:
        raise EncoderGuardError(
            f"{entry_id!r} is not the id of {what}, which is {' or '.join(kinds)}, then an "
            "underscore and 24 hexadecimal digits."
        )
    return kinds[parts[1]]


@dataclass(frozen=True)
class ProbeAnswers:
    """A model's answers to N distinct probes, which a registration can commit in its place."""

    embeddings: Floats
    """The N×d answers, in the probes' order."""
    side: int
    """The side, in pixels, of the squares that `Preprocessing.square` made of the probes."""


class ArbitratorClient(ApiClient):
    """One party's client of an arbitrator. Its methods upload what they need, and wait for jobs."""

    patience_seconds = 3600  # The arbitrator decodes every image of an upload before it answers.

    def check_access(self) -> None:
        """Raise an error if the URL or the key is wrong, so that this shows before long work."""
        self.get("/v1/datasets", schemas.DatasetList)

    def upload_images(self, images: ImageSet) -> str:
        """Upload images as a dataset, and return its id."""
        # Hashing decodes each image here, where an error can give a corrupt file's own name.
        images.hashes()
        return self._upload("/v1/datasets", partial(zip_images, images), schemas.Dataset).id

    def upload_encoder(self, encoder: "Encoder") -> str:
        """Upload an encoder as a zipped bundle, and return its id."""
        from encoderguard.encoders.bundle import zip_bundle

        write = partial(zip_bundle, encoder)
        return self._upload("/v1/encoders", write, schemas.UploadedEncoder).id

    def upload_answers(self, answers: ProbeAnswers) -> str:
        """Upload a model's answers to the probes, and return their id."""
        path = f"/v1/answers?side={answers.side}"
        return self._upload_array(path, answers.embeddings, schemas.UploadedAnswers).id

    def upload_outputs(self, outputs: SuspectOutputs) -> str:
        """Upload a suspect's outputs for a registration's first probes, and return their id."""
        path = f"/v1/outputs?kind={outputs.kind}"
        return self._upload_array(path, outputs.values, schemas.UploadedOutputs).id

    def upload_adapter(self, adapter: "Adapter") -> str:
        """Upload an EMMA adapter, and return its id."""
        return self.post("/v1/adapters", adapter, schemas.UploadedAdapter).id

    def enrol(self, images: ImageSet, settings: InferenceSettings) -> schemas.Enrolment:
        """Upload a pool of images, and return the split that the arbitrator draws."""
        request = schemas.EnrolmentRequest(dataset=self.upload_images(images), settings=settings)
        return self.post("/v1/enrolments", request, schemas.Enrolment)

    def download_training_set(self, enrolment: schemas.Enrolment, path: Path) -> None:
        """Save the images that the owner may train on to `path`, as a zip."""
        with atomic_write(path) as file:
            self.request("GET", f"/v1/enrolments/{enrolment.id}/training-set", into=file)

    def register(self, *args: Any, **options: Any) -> schemas.IssuedRegistration:
        """Commit what `upload_commitment` takes, and return the registration with any key."""
        request = self.upload_commitment(*args, **options)
        return self.post("/v1/registrations", request, schemas.IssuedRegistration)

    def upload_commitment(
        self,
        encoder: "Encoder | ProbeAnswers",
        enrolment: schemas.Enrolment | None,
        level: float,
        *,
        probes: ImageSet | None = None,
        own_split: tuple[ImageSet, ImageSet, InferenceSettings] | None = None,
        fingerprint: tuple["Basis", DetectionSettings] | None = None,
        adapter: "Adapter | None" = None,
        shadows: Sequence["Encoder"] = (),
    ) -> schemas.RegistrationRequest:
        """Upload all that a registration commits, and return its request. This is not yet a try.

        `own_split` is the members, the held-out images and the settings of their tests. `shadows`
        are the public backbones of the shadow panel.
        """
        return schemas.RegistrationRequest(
            encoder=self.upload_answers(encoder)
            if isinstance(encoder, ProbeAnswers)
            else self.upload_encoder(encoder),
            enrolment=enrolment.id if enrolment else None,
            probes=self.upload_images(probes) if probes else None,
            members=self.upload_images(own_split[0]) if own_split else None,
            held_out=self.upload_images(own_split[1]) if own_split else None,
            settings=own_split[2] if own_split else None,
            level=level,
            fingerprint=self._commit_fingerprint(*fingerprint) if fingerprint else None,
            adapter=self.upload_adapter(adapter) if adapter else None,
            shadows=[self.upload_encoder(backbone) for backbone in shadows] or None,
        )

    def _commit_fingerprint(
        self, basis: "Basis", settings: DetectionSettings
    ) -> schemas.FingerprintCommitment:
        upload = self.post("/v1/bases", basis, schemas.UploadedBasis)
        return schemas.FingerprintCommitment(basis=upload.id, **dict(settings))

    def download_probes(self, registration: schemas.Registration, file: IO[bytes]) -> None:
        """Write a registration's probes to an open file, as a zip of PNG files."""
        self.request("GET", f"/v1/registrations/{registration.id}/probes", into=file)

    def lodge(self, root: str) -> Lodging:
        """Lodge the hash of a list of slots and accounts, and return the signed receipt."""
        return self.post("/v1/lodgings", LodgingRequest(root=root), Lodging)

    def list_lodgings(self) -> list[Lodging]:
        """Return the receipts of the party's lodgings, oldest first."""
        return self.get("/v1/lodgings", LodgingList).data

    def exposure(
        self, registration: schemas.Registration, api: schemas.RemoteSuspect
    ) -> schemas.Exposure:
        """Return how many images and queries a claim would send to an API, and send it none."""
        request = schemas.ClaimRequest(registration=registration.id, suspect=api)
        return self.post("/v1/exposures", request, schemas.Exposure)

    def claim(
        self,
        registration: schemas.Registration,
        suspect: "Encoder | SuspectOutputs | schemas.RemoteSuspect",
        progress: Progress,
        suspect_key: str | None = None,
    ) -> Verdict:
        """File a claim against an encoder, its outputs or an API, and wait for its verdict."""
        named: str | schemas.RemoteSuspect
        if isinstance(suspect, schemas.RemoteSuspect):
            named = suspect
        elif isinstance(suspect, SuspectOutputs):
            named = self.upload_outputs(suspect)
        else:
            named = self.upload_encoder(suspect)
        request = schemas.ClaimSubmission(
            registration=registration.id, suspect=named, suspect_key=suspect_key
        )
        return self._run_job("/v1/claims", request, schemas.Claim, progress)

    def report(self, verdict: Verdict) -> bytes:
        """Return the HTML report of a verdict."""
        return self.request("GET", f"/v1/claims/{verdict.claim}/report").content

    def delete_dataset(self, dataset_id: str) -> schemas.Dataset:
        """Delete a dataset's images at the arbitrator, and return its entry."""
        return self.parse(self.request("DELETE", f"/v1/datasets/{dataset_id}"), schemas.Dataset)

    def list_uploads(self) -> schemas.UploadList:
        """Return the party's uploads with their sizes, and its cap on their total."""
        return self.get("/v1/uploads", schemas.UploadList)

    def delete_upload(self, upload_id: str) -> schemas.StoredUpload:
        """Delete an upload of any kind, and return it with the bytes freed."""
        _kind_of(upload_id, schemas.UPLOAD_KINDS, "an upload")
        return self.parse(self.request("DELETE", f"/v1/uploads/{upload_id}"), schemas.StoredUpload)

    def cancel(self, job_id: str) -> schemas.Job[Any, Any]:
        """End a claim, comparison or inference that is queued or running, and return it."""
        kind = _kind_of(job_id, schemas.JOB_KINDS, "a job")
        return self.parse(self.request("POST", f"/v1/{kind.kind}s/{job_id}/cancel"), kind)

    def compare(
        self,
        first: "Encoder",
        second: "Encoder",
        images: ImageSet,
        *,
        seed: int,
        progress: Progress,
    ) -> Similarity:
        """Have the arbitrator score the similarity of two encoders on the images."""
        request = schemas.ComparisonRequest(
            first=self.upload_encoder(first),
            second=self.upload_encoder(second),
            dataset=self.upload_images(images),
            seed=seed,
        )
        return self._run_job("/v1/comparisons", request, schemas.ComparisonJob, progress)

    def infer(
        self,
        suspect: "Encoder",
        members: ImageSet,
        held_out: ImageSet,
        settings: InferenceSettings,
        *,
        references: Sequence["Encoder"],
        seed: int,
        progress: Progress,
    ) -> Inference:
        """Have the arbitrator run dataset inference on the caller's own split."""
        request = schemas.InferenceRequest(
            suspect=self.upload_encoder(suspect),
            members=self.upload_images(members),
            held_out=self.upload_images(held_out),
            references=[self.upload_encoder(reference) for reference in references],
            settings=settings,
            seed=seed,
        )
        return self._run_job("/v1/inferences", request, schemas.InferenceJob, progress)

    def _upload(
        self, path: str, write: Callable[[IO[bytes]], None], answer: type[ResponseModel]
    ) -> ResponseModel:
        with temporary_file() as file:
            write(file)
            file.flush()
            headers = {"Content-Type": "application/zip"}
            return self.parse(self.request("POST", path, content=file, headers=headers), answer)

    def _upload_array(
        self, path: str, array: NDArray[Any], answer: type[ResponseModel]
    ) -> ResponseModel:
        headers = {"Content-Type": "application/x-npy"}
        return self.parse(
            self.request("POST", path, content=to_npy(array), headers=headers), answer
        )

    def _run_job(
        self,
        path: str,
        request: BaseModel,
        kind: type[schemas.Job[Any, Result]],
        progress: Progress,
    ) -> Result:
        """Submit a job, report its progress until it ends, and return its result."""
        job = self.post(path, request, kind)
        logger.info("The arbitrator accepted %s.", job.id)
        shown, attempts = None, 1
        while not job.is_finished:
            time.sleep(_POLL_SECONDS)
            job = self._poll(f"{path}/{job.id}", kind)
            if job.attempts > attempts:
                attempts = job.attempts
                logger.info(
                    "The job was interrupted. Attempt %d of %d.", attempts, schemas.MAX_ATTEMPTS
                )
            stage = _QUEUED if job.status == "queued" else job.progress
            # Polling misses the last step of most stages, so a stage that ended is shown as full.
            if shown and not job.error and (stage is None or stage.name != shown.name):
                progress(shown.name, shown.total, shown.total)
            if stage:
                progress(stage.name, stage.done, stage.total)
            shown = stage
        if job.result is None:
            resumable = isinstance(job, schemas.Claim) and job.resumable
            hint = " Its answers are kept, and the same command resumes it." if resumable else ""
            raise EncoderGuardError(
                f"The {job.kind} failed: {(job.error or '').rstrip('.')}.{hint}"
            )
        return job.result

    def _poll(self, path: str, kind: type[ResponseModel]) -> ResponseModel:
        """Fetch a job's state, and wait for a server that is restarting, since the job survives."""
        deadline = time.monotonic() + _MAX_RESTART_SECONDS
        while True:
            try:
                return self.get(path, kind)
            except (UnreachableError, ApiError) as error:
                is_refusal = isinstance(error, ApiError) and error.status < 500
                if is_refusal or time.monotonic() > deadline:
                    raise
                time.sleep(1)
