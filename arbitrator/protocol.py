"""The protocol: the owner commits, and only then does the arbitrator draw."""

from dataclasses import asdict
from pathlib import Path
from typing import IO

from arbitrator import wire
from arbitrator.casework import Casework
from arbitrator.jobs import AnyJob, Jobs
from arbitrator.ownership.inference import TESTS
from arbitrator.ownership.pool import MIN_IMAGES_PER_SIDE
from arbitrator.registry import Registry, new_id
from arbitrator.secret import Secret
from arbitrator.splitting import draw_split
from arbitrator.uploads import Uploads
from encoderguard.devices import resolve_device
from encoderguard.errors import ApiError
from encoderguard.images.archiving import zip_images


class Arbitrator:
    """Every method acts for one party, and reaches only that party's entries."""

    def __init__(self, state: Path, device: str) -> None:
        resolve_device(device)
        self.registry = Registry(state)
        self.uploads = Uploads(state / "uploads", device)
        self._secret = Secret.of_arbitrator(state)
        casework = Casework(state, self.registry, self.uploads, self._secret, device)
        self._jobs = Jobs(state, self.registry, casework)

    def enrol(self, party: str, request: wire.EnrolmentRequest) -> wire.Enrolment:
        dataset = self.registry.get(party, wire.Dataset, request.dataset)
        if dataset.distinct_images < 2 * MIN_IMAGES_PER_SIDE:
            message = (
                f"A pool needs at least {2 * MIN_IMAGES_PER_SIDE} distinct images, and this has "
                f"{dataset.distinct_images}. A few thousand give the tests their power."
            )
            raise ApiError(400, "pool_too_small", message, param="dataset")
        groups = self.uploads.hashes(dataset.id)

        def draw(number: int) -> wire.Enrolment:
            return wire.Enrolment(
                id=new_id(wire.Enrolment),
                number=number,
                dataset_sha256=dataset.sha256,
                tests=list(TESTS),
                **dict(request),
                **asdict(
                    draw_split(groups, self._secret.for_enrolment(party, number, dataset.sha256))
                ),
            )

        enrolment = self.registry.add_counted(party, wire.Enrolment, draw)
        self._jobs.enqueue(party, enrolment)
        return enrolment

    def write_training_set(self, party: str, enrolment_id: str, file: IO[bytes]) -> None:
        enrolment = self.registry.get(party, wire.Enrolment, enrolment_id)
        zip_images(self.uploads.images(enrolment.dataset), file, enrolment.training)

    def register(self, party: str, request: wire.RegistrationRequest) -> wire.Registration:
        registration = wire.Registration(
            id=new_id(wire.Registration),
            encoder_identity=self.registry.get(
                party, wire.UploadedEncoder, request.encoder
            ).identity,
            tests=self.registry.get(party, wire.Enrolment, request.enrolment).tests,
            **dict(request),
        )
        return self.registry.add(party, registration)

    def claim(self, party: str, request: wire.ClaimRequest) -> wire.Claim:
        self._require(party, wire.Registration, request.registration)
        self._require(party, wire.UploadedEncoder, request.suspect)
        return self._submit(party, wire.Claim(id=new_id(wire.Claim), request=request))

    def compare(self, party: str, request: wire.ComparisonRequest) -> wire.ComparisonJob:
        self._require(party, wire.UploadedEncoder, request.first, request.second)
        self._require(party, wire.Dataset, request.dataset)
        return self._submit(
            party, wire.ComparisonJob(id=new_id(wire.ComparisonJob), request=request)
        )

    def infer(self, party: str, request: wire.InferenceRequest) -> wire.InferenceJob:
        self._require(party, wire.UploadedEncoder, request.suspect, *request.references)
        self._require(party, wire.Dataset, request.members, request.held_out)
        return self._submit(party, wire.InferenceJob(id=new_id(wire.InferenceJob), request=request))

    def job(self, party: str, kind: type[AnyJob], job_id: str) -> AnyJob:
        return self._jobs.current(self.registry.get(party, kind, job_id))

    def _require(self, party: str, kind: type[wire.Entry], *entry_ids: str) -> None:
        for entry_id in entry_ids:
            self.registry.get(party, kind, entry_id)

    def _submit(self, party: str, job: AnyJob) -> AnyJob:
        self._jobs.enqueue(party, self.registry.add(party, job))
        return job
