"""What the arbitrator does for each request of a party.

The rule behind every verdict is that the owner commits first, and only then does the arbitrator
draw the split or the key that a test relies on.
"""

import logging
from dataclasses import asdict
from typing import IO

from arbitrator import schemas
from arbitrator.claims.committed_images import (
    enrolment_secret,
    images_by_role,
    own_split_images,
    probe_set,
)
from arbitrator.claims.fingerprint import derive_key
from arbitrator.claims.selection import exposure_of, probe_rows, select_for_api
from arbitrator.context import Context
from arbitrator.dataset_inference.duplicates import duplicate_groups
from arbitrator.dataset_inference.inference import TESTS
from arbitrator.dataset_inference.outcomes import InferenceSettings
from arbitrator.dataset_inference.pool import MIN_IMAGES
from arbitrator.dataset_inference.split import draw_split
from arbitrator.jobs.queue import JobQueue
from arbitrator.lodgings.schemas import Lodging, LodgingList, LodgingRequest
from arbitrator.schemas import JOB_KINDS, AnyJob
from arbitrator.storage.registry import PartyRecords, new_id
from arbitrator.storage.upload_space import AnyUpload, PartySpace
from arbitrator.suspects.remote.answer_store import zip_answers
from arbitrator.suspects.remote.hosts import allowed_endpoint
from arbitrator.verdicts.verdict import Verdict
from encoderguard.api.client import checked_key
from encoderguard.errors import ApiError, EncoderGuardError, summarise_error
from encoderguard.fingerprint.detection.outcomes import TEST_NAME
from encoderguard.images.archives import zip_images

logger = logging.getLogger(__name__)

EncoderOrAnswers = schemas.UploadedEncoder | schemas.UploadedAnswers


class Arbitrator:
    """The operations behind the routes. Each acts for one party, and reaches only its entries.

    Creating it cleans up after any crash, and queues the jobs that are not finished.
    """

    def __init__(self, context: Context, queue: JobQueue) -> None:
        self.context, self._queue, self._limits = context, queue, context.limits
        self._registry, self._uploads = context.registry, context.uploads
        self._spaces: dict[str, PartySpace] = {}
        self._uploads.clear_incoming()
        context.suspect_keys.delete_all_but(queue.enqueue_unfinished())

    def list_datasets(self, party: str) -> schemas.DatasetList:
        """Return the party's datasets, oldest first."""
        with self._registry.records(party) as records:
            return schemas.DatasetList(data=records.all(schemas.Dataset))

    def space_of(self, party: str) -> PartySpace:
        """Return the party's room on disk, through which its uploads are received and listed."""
        new = PartySpace(party, self._registry, self._uploads, self._limits.max_party_bytes)
        return self._spaces.setdefault(party, new)

    def delete_dataset(self, party: str, dataset_id: str) -> schemas.Dataset:
        """Delete a dataset's images and what was computed from them, unless a job needs them.

        The dataset's enrolments stay in the registry, and still count as tries.
        """
        with self._registry.records(party) as records:
            return self._delete(records, records.get(schemas.Dataset, dataset_id))

    def delete_upload(self, party: str, upload_id: str) -> schemas.StoredUpload:
        """Delete an upload of any kind, and return it with the number of bytes that were freed."""
        with self._registry.records(party) as records:
            upload = records.get_upload(upload_id)
            if dependants := _dependants_of(records, upload.id):
                message = (
                    f"Every claim on {', '.join(dependants)} needs this dataset. To give them up "
                    f"for good, run `encoderguard delete-pool {upload.id}`."
                )
                raise ApiError(409, "dataset_in_use", message)
            size = self._uploads.size(upload.id)
            self._delete(records, upload)
        return schemas.StoredUpload(id=upload.id, created_at=upload.created_at, bytes=size)

    def _delete(self, records: PartyRecords, upload: AnyUpload) -> AnyUpload:
        _require_unused(records, upload)
        self._uploads.delete(upload.id)
        for entry_id in _dependants_of(records, upload.id):
            self.context.delete_cached(entry_id)
        return records.update(upload, deleted_at=upload.deleted_at or schemas.now())

    def enrol(self, party: str, request: schemas.EnrolmentRequest) -> schemas.Enrolment:
        """Draw and record a dataset's split, and queue the training of its reference encoders."""
        with self._registry.records(party) as records:
            (dataset,) = records.require_datasets(request)
        hashes = self._uploads.hashes(dataset.id)
        groups = [hashes[first] for first in duplicate_groups(self._uploads.images(dataset.id))]
        _require_enough_images(len(set(groups)), "dataset", counted_once="near duplicates")
        with self._registry.records(party) as records:
            number = records.count(schemas.Enrolment) + 1
            _require_within_limit(number, self._limits.max_enrolments, "enrolments")
            secret = enrolment_secret(self.context, records, number, dataset.sha256)
            enrolment = schemas.Enrolment(
                id=new_id(schemas.Enrolment),
                number=number,
                dataset_sha256=dataset.sha256,
                tests=list(TESTS),
                **dict(request),
                **asdict(draw_split(groups, secret)),
            )
            records.add(enrolment)
        self._queue_references(party, enrolment)
        return enrolment

    def _queue_references(self, party: str, entry: schemas.Entry) -> None:
        """Queue the training of an entry's references, which its first claim does otherwise.

        A failure is only logged, since the try has counted and the party must get its reply.
        """
        try:
            self._queue.enqueue(party, entry)
        except Exception as error:
            logger.warning("%s was not queued: %s", entry.id, summarise_error(error))

    def write_training_set(self, party: str, enrolment_id: str, file: IO[bytes]) -> None:
        """Write the images that the owner may train on to `file`, as a zip."""
        enrolment = self._registry.get(party, schemas.Enrolment, enrolment_id)
        zip_images(self._uploads.images(enrolment.dataset), file, enrolment.training)

    def register(
        self, party: str, request: schemas.RegistrationRequest
    ) -> schemas.IssuedRegistration:
        """Record what an owner commits, and only then derive and return any fingerprint's key."""
        if request.members and not request.settings:
            # The defaults are stored, so that a later release's cannot take their place.
            request = request.model_copy(update={"settings": InferenceSettings()})
        with self._registry.records(party) as records:
            records.require_datasets(request)
            probes = records.get(schemas.Dataset, request.probes) if request.probes else None
            encoder = _committed_encoder(records, request, probes)
            basis = _committed_basis(records, request, encoder)
            adapter = _committed_adapter(records, request, encoder)
            shadows = _committed_shadows(records, request)
            tests = [TEST_NAME] if basis else []
            if request.enrolment:
                tests += records.get(schemas.Enrolment, request.enrolment).tests
        if probes:
            _require_enough_images(probes.distinct_images, "probes", counted_once="exact copies")
        registration = schemas.Registration(
            format_version=_format_version(request, basis),
            id=new_id(schemas.Registration),
            encoder_identity=encoder.identity,
            answers_only=request.commits_answers or None,
            adapter_identity=adapter.identity if adapter else None,
            shadow_identities=shadows or None,
            probes_sha256=probes.sha256 if probes else None,
            basis_sha256=basis.sha256 if basis else None,
            tests=tests,
            **dict(request),
        )
        # This refuses an unusable split before the registration counts as a try.
        own_split = own_split_images(self.context, registration)
        with self._registry.records(party) as records:
            number = records.count(schemas.Registration) + 1
            _require_within_limit(number, self._limits.max_registrations, "registrations")
            records.require_models(request)
            if basis:
                registration = registration.model_copy(update={"number": number})
            records.add(registration)
            key = derive_key(self.context.secret, records, registration) if basis else None
        if own_split:
            self._queue_references(party, registration)
        return schemas.IssuedRegistration(**dict(registration), key=key)

    def write_probes(self, party: str, registration_id: str, file: IO[bytes]) -> None:
        """Write a registration's probes to `file`, as a zip of the squares that a suspect is shown.

        Neither their names nor their order tell an enrolment's members from its held-out images.
        """
        with self._registry.records(party) as records:
            registration = records.get(schemas.Registration, registration_id)
            records.require_datasets(registration)
        committed = probe_set(images_by_role(self.context, party, registration))
        zip_images(committed.as_shown(probe_rows(committed)), file)

    def lodge(self, party: str, request: LodgingRequest) -> Lodging:
        """Record and sign the hash of a list of slots, unless it is the party's latest already."""
        with self._registry.records(party) as records:
            earlier = records.all(Lodging)
            if earlier and earlier[-1].root == request.root:
                return earlier[-1]
            number = len(earlier) + 1
            _require_within_limit(number, self._limits.max_lodgings, "lodgings")
            lodging = Lodging(id=new_id(Lodging), root=request.root, party=party, number=number)
            return records.add(self.context.signer.sign(lodging))

    def list_lodgings(self, party: str) -> LodgingList:
        """Return the party's lodgings, oldest first."""
        with self._registry.records(party) as records:
            return LodgingList(data=records.all(Lodging))

    def exposure(self, party: str, request: schemas.ClaimRequest) -> schemas.Exposure:
        """Return how many images and queries a claim would send to its suspect's API.

        This also makes every check of the claim that needs no query.
        """
        with self._registry.records(party) as records:
            registration = records.get(schemas.Registration, request.registration)
            records.require_datasets(registration)
        if request.is_on_outputs:
            registration.require_fingerprint()
        if not isinstance(request.suspect, schemas.RemoteSuspect):
            self._check_uploaded_suspect(party, request, registration)
            return schemas.Exposure(images=0, queries=0)
        allowed_endpoint(request.suspect, self._limits.suspect_hosts)
        images = images_by_role(self.context, party, registration)
        return exposure_of(select_for_api(images, request.suspect, registration))

    def _check_uploaded_suspect(
        self, party: str, request: schemas.ClaimRequest, registration: schemas.Registration
    ) -> None:
        """Refuse an upload that is unknown or deleted, or a file with more rows than probes."""
        assert isinstance(request.suspect, str)
        with self._registry.records(party) as records:
            kind = schemas.UploadedOutputs if request.names_file else schemas.UploadedEncoder
            upload = records.get(kind, request.suspect)
            records.require_models(request)
        if isinstance(upload, schemas.UploadedOutputs):
            probes = len(probe_rows(probe_set(images_by_role(self.context, party, registration))))
            if upload.images > probes:
                message = (
                    f"The file speaks of {upload.images:,} images, and the registration has "
                    f"{probes:,} probes. It must be for the first of the images that "
                    "`encoderguard probes` saves, which count from 0."
                )
                raise ApiError(400, "too_many_outputs", message, param="suspect")

    def submit_claim(self, party: str, submission: schemas.ClaimSubmission) -> schemas.Claim:
        """Check a claim, record it, and queue it for a worker.

        Repeating a claim against an API joins the earlier one if that is still open, and resumes it
        from its stored answers if it failed.
        """
        request = schemas.ClaimRequest(
            registration=submission.registration, suspect=submission.suspect
        )
        key = _checked_suspect_key(submission)
        self.exposure(party, request)  # This refuses a claim that could not run.
        claim = schemas.Claim(id=new_id(schemas.Claim), request=request)
        with self._registry.records(party) as records:
            earlier = records.all(schemas.Claim)
            previous = next((each for each in reversed(earlier) if each.request == request), None)
            if request.is_remote and previous and not previous.is_finished:
                claim = previous
            else:
                if previous and previous.resumable:
                    claim = claim.model_copy(update={"continues": previous.first_claim_id})
                counted = records.counted_suspects()
                if not records.distinct_suspects([claim]) <= counted:
                    _require_within_limit(len(counted) + 1, self._limits.max_suspects, "suspects")
                records.require_models(request)
                records.add(claim)
                if key:
                    self.context.suspect_keys.save(claim.id, key)
        self._queue.enqueue(party, claim)
        return claim

    def get_verdict(self, party: str, claim_id: str) -> Verdict:
        """Return a claim's verdict, or raise a 409 if it has none."""
        claim = self.get_job(party, schemas.Claim, claim_id)
        if claim.result is None:
            raise ApiError(409, "no_verdict", f"The claim is {claim.status}, and has no verdict.")
        return claim.result

    def write_answers(self, party: str, claim_id: str, file: IO[bytes]) -> None:
        """Write the answers that a claim got from an API to `file`, as a zip."""
        claim = self._registry.get(party, schemas.Claim, claim_id)
        folder = self.context.answers_folder(claim.first_claim_id)
        if not folder.exists():
            raise ApiError(404, "not_found", "That claim has no answers from an API.")
        zip_answers(folder, file)

    def submit_analysis(
        self, party: str, kind: type[AnyJob], request: schemas.AnalysisRequest
    ) -> AnyJob:
        """Record and queue a comparison, or dataset inference on the party's own split."""
        with self._registry.records(party) as records:
            for encoder_id in request.encoder_ids:
                records.get(schemas.UploadedEncoder, encoder_id)
            records.require_datasets(request)
            records.require_models(request)
            job = records.add(kind(id=new_id(kind), request=request))
        self._queue.enqueue(party, job)
        return job

    def get_job(self, party: str, kind: type[AnyJob], job_id: str) -> AnyJob:
        """Return a job as it stands, with its progress, result or error."""
        return self._queue.fail_if_abandoned(party, self._registry.get(party, kind, job_id))

    def cancel_job(self, party: str, kind: type[AnyJob], job_id: str) -> AnyJob:
        """End a job as `failed` and return it, or raise a 409 if it has its result already."""
        job = self._queue.cancel(party, self._registry.get(party, kind, job_id))
        if job.status == "done":
            message = f"{job.id} has its result already, so there is nothing to cancel."
            raise ApiError(409, "job_done", message)
        return job


def _dependants_of(records: PartyRecords, dataset_id: str) -> list[str]:
    """Return the ids of the enrolments and registrations that need a dataset."""
    entries = (*records.all(schemas.Enrolment), *records.all(schemas.Registration))
    return [entry.id for entry in entries if dataset_id in records.dataset_ids(entry)]


def _require_unused(records: PartyRecords, upload: schemas.Upload) -> None:
    """Refuse to delete what an open job needs, or what claims on a registration would need.

    A registration is given up by deleting its images, so those are never refused for its sake.
    """
    for job in (job for kind in JOB_KINDS.values() for job in records.all(kind)):
        if job.is_finished:
            continue
        if upload.id in (*records.dataset_ids(job.request), *records.model_ids(job.request)):
            message = f"{job.id} is using this {upload.kind}. Wait for that job, or cancel it."
            raise ApiError(409, f"{upload.kind}_in_use", message)
    for registration in records.all(schemas.Registration):
        if upload.id not in records.model_ids(registration):
            continue
        datasets = records.dataset_ids(registration)
        if not any(records.get(schemas.Dataset, each).deleted_at for each in datasets):
            message = (
                f"Every claim on {registration.id} needs this {upload.kind}. It can be deleted "
                f"after `encoderguard delete-pool {datasets[0]}`, which ends for good the use of "
                f"{', '.join(_dependants_of(records, datasets[0]))}."
            )
            raise ApiError(409, f"{upload.kind}_in_use", message)


def _committed_encoder(
    records: PartyRecords, request: schemas.RegistrationRequest, probes: schemas.Dataset | None
) -> EncoderOrAnswers:
    if not (request.commits_answers and probes):
        return records.get(schemas.UploadedEncoder, request.encoder)
    answers = records.get(schemas.UploadedAnswers, request.encoder)
    if not answers.images == probes.images == probes.distinct_images:
        message = (
            f"There are {answers.images:,} answers for {probes.images:,} probes, of which "
            f"{probes.distinct_images:,} are distinct. Give distinct probes, and one answer each."
        )
        raise ApiError(400, "invalid_request", message, param="encoder")
    return answers


def _committed_basis(
    records: PartyRecords, request: schemas.RegistrationRequest, encoder: EncoderOrAnswers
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


def _committed_adapter(
    records: PartyRecords, request: schemas.RegistrationRequest, encoder: EncoderOrAnswers
) -> schemas.UploadedAdapter | None:
    if request.adapter is None:
        return None
    adapter = records.get(schemas.UploadedAdapter, request.adapter)
    # Answers do not show which weights gave them. No bound on a verdict rests on this check.
    is_foreign = not request.commits_answers and adapter.encoder_identity != encoder.identity
    if is_foreign or adapter.dimension != encoder.dimension:
        message = "The adapter is for another encoder. Run `emma` for this one."
        raise ApiError(400, "invalid_request", message, param="adapter")
    return adapter


def _committed_shadows(records: PartyRecords, request: schemas.RegistrationRequest) -> list[str]:
    """Return the identities of the shadow panel's backbones, and refuse one that comes twice."""
    uploads = [records.get(schemas.UploadedEncoder, each) for each in request.shadows or ()]
    identities = [upload.identity for upload in uploads]
    if len(set(identities)) < len(identities):
        message = "Two shadows are the same backbone, which would only weaken p. Give each once."
        raise ApiError(400, "invalid_request", message, param="shadows")
    return identities


def _format_version(
    request: schemas.RegistrationRequest, basis: schemas.UploadedBasis | None
) -> int:
    """Return the lowest version that can hold a registration, for earlier releases to read it."""
    if request.shadows or (basis and basis.basis_version):
        return 7
    return 6 if request.commits_answers else 4 if request.adapter else 3 if basis else 2


def _require_within_limit(count: int, limit: int, what: str) -> None:
    if count > limit:
        message = (
            f"This arbitrator allows a party {limit:,} {what}, and yours has used them. "
            f"Its operator can raise --max-{what}."
        )
        raise ApiError(403, f"too_many_{what}", message)


def _require_enough_images(images: int, param: str, *, counted_once: str) -> None:
    if images < MIN_IMAGES:
        message = (
            f"The tests need at least {MIN_IMAGES} distinct images, and these are {images}, "
            f"counting {counted_once} once. A few thousand give the tests their power."
        )
        raise ApiError(400, "pool_too_small", message, param=param)


def _checked_suspect_key(submission: schemas.ClaimSubmission) -> str | None:
    try:
        if submission.suspect_key is None:
            return None
        if not submission.is_remote:
            raise EncoderGuardError("A key is for a suspect that is an API.")
        return checked_key(submission.suspect_key)
    except EncoderGuardError as error:
        raise ApiError(400, "invalid_request", str(error), param="suspect_key") from None
