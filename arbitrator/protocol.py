"""The protocol: the owner commits, and only then does the arbitrator draw."""

from dataclasses import asdict
from typing import IO

from arbitrator import schemas
from arbitrator.claims.fingerprint import key_of
from arbitrator.claims.image_sets import delete_kept, exhibits_of, own_split_exhibit
from arbitrator.claims.queries import exposure_of, within_budget
from arbitrator.claims.tries import require_within, suspects_of
from arbitrator.context import Context
from arbitrator.dataset_inference.duplicates import duplicate_groups
from arbitrator.dataset_inference.inference import TESTS
from arbitrator.dataset_inference.outcomes import Settings
from arbitrator.dataset_inference.pool import MIN_IMAGES
from arbitrator.dataset_inference.split import draw_split
from arbitrator.jobs.queue import JobQueue
from arbitrator.jobs.worker import JOB_KINDS, AnyJob
from arbitrator.storage.datasets import datasets_of, require_datasets
from arbitrator.storage.registry import Records, new_id
from arbitrator.suspects.remote.answer_store import zip_answers
from arbitrator.suspects.remote.hosts import listed_endpoint
from arbitrator.verdicts.verdict import Verdict
from encoderguard.api.client import checked_key
from encoderguard.errors import ApiError, EncoderGuardError
from encoderguard.fingerprint.detection.outcomes import TEST_NAME
from encoderguard.images.archives import zip_images


class Arbitrator:
    """Every method acts for one party, and reaches only that party's entries."""

    def __init__(self, office: Context, jobs: JobQueue) -> None:
        self.office, self._jobs = office, jobs
        self._registry, self._uploads, self._limits = office.registry, office.uploads, office.limits
        self._uploads.clear_incoming()
        office.suspect_keys.forget_all_but(jobs.enqueue_unfinished())

    def enrol(self, party: str, request: schemas.EnrolmentRequest) -> schemas.Enrolment:
        with self._registry.records(party) as records:
            (dataset,) = require_datasets(records, request.dataset)
        hashes = self._uploads.hashes(dataset.id)
        groups = [hashes[first] for first in duplicate_groups(self._uploads.images(dataset.id))]
        _require_enough(len(set(groups)), "dataset")
        with self._registry.records(party) as records:
            number = records.count(schemas.Enrolment) + 1
            require_within(number, self._limits.max_enrolments, "enrolments")
            secret = self.office.secret.for_enrolment(party, number, dataset.sha256)
            enrolment = schemas.Enrolment(
                id=new_id(schemas.Enrolment),
                number=number,
                dataset_sha256=dataset.sha256,
                tests=list(TESTS),
                **dict(request),
                **asdict(draw_split(groups, secret)),
            )
            records.add(enrolment)
        self._jobs.enqueue(party, enrolment)
        return enrolment

    def write_training_set(self, party: str, enrolment_id: str, file: IO[bytes]) -> None:
        enrolment = self._registry.get(party, schemas.Enrolment, enrolment_id)
        zip_images(self._uploads.images(enrolment.dataset), file, enrolment.training)

    def register(
        self, party: str, request: schemas.RegistrationRequest
    ) -> schemas.IssuedRegistration:
        if request.members and not request.settings:  # Fixed now, whatever later defaults are.
            request = request.model_copy(update={"settings": Settings()})
        with self._registry.records(party) as records:
            require_datasets(records, *datasets_of(records, request))
            probes = records.get(schemas.Dataset, request.probes) if request.probes else None
            encoder = records.get(schemas.UploadedEncoder, request.encoder)
            basis = _basis_for(records, request, encoder)
            adapter = _adapter_for(records, request, encoder)
            registration = schemas.Registration(
                id=new_id(schemas.Registration),
                encoder_identity=encoder.identity,
                adapter_identity=adapter.identity if adapter else None,
                probes_sha256=probes.sha256 if probes else None,
                tests=records.get(schemas.Enrolment, request.enrolment).tests
                if request.enrolment
                else [],
                **dict(request),
            )
        if probes:
            _require_enough(probes.distinct_images, "probes")
        own_split = own_split_exhibit(self.office, registration)
        with self._registry.records(party) as records:
            count = records.count(schemas.Registration) + 1
            require_within(count, self._limits.max_registrations, "registrations")
            if basis:
                fingerprinted = {
                    "format_version": 3,
                    "tests": [TEST_NAME, *registration.tests],
                    "basis_sha256": basis.sha256,
                    "number": count,
                }
                registration = registration.model_copy(update=fingerprinted)
            if adapter:
                registration = registration.model_copy(update={"format_version": 4})
            records.add(registration)
            key = key_of(self.office.secret, party, records, registration) if basis else None
        if own_split:
            self._jobs.enqueue(party, registration)
        return schemas.IssuedRegistration(**dict(registration), key=key)

    def exposure(self, party: str, request: schemas.ClaimRequest) -> schemas.Exposure:
        """It also makes every check of a claim that needs no query."""
        with self._registry.records(party) as records:
            registration = records.get(schemas.Registration, request.registration)
            require_datasets(records, *datasets_of(records, registration))
            if not isinstance(request.suspect, schemas.RemoteSuspect):
                records.get(schemas.UploadedEncoder, request.suspect)
                return schemas.Exposure(images=0, queries=0)
        listed_endpoint(request.suspect, self._limits.suspect_hosts)
        exhibits = exhibits_of(self.office, party, registration)
        return exposure_of(within_budget(exhibits, request.suspect.max_queries, registration))

    def claim(self, party: str, submission: schemas.ClaimSubmission) -> schemas.Claim:
        """The same request to an API joins a claim that is open, and resumes one that failed."""
        request = schemas.ClaimRequest(
            registration=submission.registration, suspect=submission.suspect
        )
        is_remote = isinstance(request.suspect, schemas.RemoteSuspect)
        key = _suspect_key(submission)
        self.exposure(party, request)
        claim = schemas.Claim(id=new_id(schemas.Claim), request=request)
        with self._registry.records(party) as records:
            same = [each for each in records.every(schemas.Claim) if each.request == request]
            if is_remote and same and not same[-1].is_finished:
                claim = same[-1]
            else:
                if same and same[-1].resumable:
                    claim = claim.model_copy(update={"continues": same[-1].first})
                if len(suspects := suspects_of(records, claim)) > len(suspects_of(records)):
                    require_within(len(suspects), self._limits.max_suspects, "suspects")
                records.add(claim)
                if key:
                    self.office.suspect_keys.keep(claim.id, key)
        self._jobs.enqueue(party, claim)
        return claim

    def verdict(self, party: str, claim_id: str) -> Verdict:
        claim = self.job(party, schemas.Claim, claim_id)
        if claim.result is None:
            raise ApiError(409, "no_verdict", f"The claim is {claim.status}, and has no verdict.")
        return claim.result

    def write_answers(self, party: str, claim_id: str, file: IO[bytes]) -> None:
        folder = self.office.answers_folder(
            self._registry.get(party, schemas.Claim, claim_id).first
        )
        if not folder.exists():
            raise ApiError(404, "not_found", "That claim has no answers from an API.")
        zip_answers(folder, file)

    def compare(self, party: str, request: schemas.ComparisonRequest) -> schemas.ComparisonJob:
        job = schemas.ComparisonJob(id=new_id(schemas.ComparisonJob), request=request)
        return self._submit(party, job, request.first, request.second)

    def infer(self, party: str, request: schemas.InferenceRequest) -> schemas.InferenceJob:
        job = schemas.InferenceJob(id=new_id(schemas.InferenceJob), request=request)
        return self._submit(party, job, request.suspect, *request.references)

    def job(self, party: str, kind: type[AnyJob], job_id: str) -> AnyJob:
        return self._jobs.current(party, self._registry.get(party, kind, job_id))

    def _submit(self, party: str, job: AnyJob, *encoder_ids: str) -> AnyJob:
        with self._registry.records(party) as records:
            for encoder_id in encoder_ids:
                records.get(schemas.UploadedEncoder, encoder_id)
            require_datasets(records, *datasets_of(records, job.request))
            records.add(job)
        self._jobs.enqueue(party, job)
        return job


def _basis_for(
    records: Records, request: schemas.RegistrationRequest, encoder: schemas.UploadedEncoder
) -> schemas.UploadedBasis | None:
    if request.fingerprint is None:
        return None
    basis = records.get(schemas.UploadedBasis, request.fingerprint.basis)
    if basis.dimension != encoder.dimension:
        message = (
            f"The basis is for dimension {basis.dimension}, and the encoder has "
            f"{encoder.dimension}. Fit it on this encoder."
        )
        raise ApiError(400, "invalid_request", message, param="fingerprint")
    return basis


def _adapter_for(
    records: Records, request: schemas.RegistrationRequest, encoder: schemas.UploadedEncoder
) -> schemas.UploadedAdapter | None:
    if request.adapter is None:
        return None
    adapter = records.get(schemas.UploadedAdapter, request.adapter)
    if (adapter.encoder_identity, adapter.dimension) != (encoder.identity, encoder.dimension):
        message = "The adapter is for another encoder. Run `emma` for this one."
        raise ApiError(400, "invalid_request", message, param="adapter")
    return adapter


def _require_enough(images: int, param: str) -> None:
    if images < MIN_IMAGES:
        message = (
            f"It takes at least {MIN_IMAGES} distinct images, and these are {images}, counting "
            "near duplicates once. A few thousand give the tests their power."
        )
        raise ApiError(400, "pool_too_small", message, param=param)


def _suspect_key(submission: schemas.ClaimSubmission) -> str | None:
    try:
        if submission.suspect_key is None:
            return None
        if not isinstance(submission.suspect, schemas.RemoteSuspect):
            raise EncoderGuardError("A key is for a suspect that is an API.")
        return checked_key(submission.suspect_key)
    except EncoderGuardError as error:
        raise ApiError(400, "invalid_request", str(error), param="suspect_key") from None


def list_datasets(office: Context, party: str) -> schemas.DatasetList:
    with office.registry.records(party) as records:
        return schemas.DatasetList(data=records.every(schemas.Dataset))


def delete_dataset(office: Context, party: str, dataset_id: str) -> schemas.Dataset:
    """Its images and their scores go. Its enrolments stay, and are still counted."""
    with office.registry.records(party) as records:
        dataset = records.get(schemas.Dataset, dataset_id)
        for job in (job for kind in JOB_KINDS.values() for job in records.every(kind)):
            if not job.is_finished and dataset.id in datasets_of(records, job.request):
                raise ApiError(409, "dataset_in_use", f"{job.id} is using it. Wait for that.")
        scored = [
            each.id for each in records.every(schemas.Enrolment) if each.dataset == dataset.id
        ]
        scored += [
            each.id
            for each in records.every(schemas.Registration)
            if dataset.id in datasets_of(records, each)
        ]
        office.uploads.delete(dataset.id)
        for entry_id in scored:
            delete_kept(office, entry_id)
        return records.change(dataset, deleted_at=dataset.deleted_at or schemas.now())
