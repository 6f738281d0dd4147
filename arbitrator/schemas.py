"""The requests and answers of the arbitrator's API. The registry stores the same answers."""

from datetime import UTC, datetime
from typing import Annotated, Any, ClassVar, Generic, Literal, Self, TypeVar

from pydantic import Field, field_validator, model_validator

from arbitrator.dataset_inference.outcomes import MAX_REFERENCES, Inference, InferenceSettings
from arbitrator.verdicts.verdict import Id, Verdict
from encoderguard.api.routes import RemoteFormat
from encoderguard.errors import ApiError, reported_as
from encoderguard.fingerprint.detection.outcomes import DetectionSettings
from encoderguard.fingerprint.detection.outputs import OutputKind
from encoderguard.fingerprint.settings import Key
from encoderguard.similarity.scores import Similarity
from encoderguard.storage.records import Frozen, Record, optional_field

DEFAULT_LEVEL = 0.01
MAX_LEVEL = 0.05
DEFAULT_MAX_QUERIES = 20_000
MAX_SHADOWS = 4
"""How many public backbones a registration's shadow panel may have."""
MAX_ATTEMPTS = 5
"""How many times a job may be started. If the last attempt is interrupted too, the job fails."""

Seed = Annotated[int, Field(ge=0)]


def now() -> datetime:
    """Return the current time in UTC."""
    return datetime.now(UTC)


class Entry(Record):
    """Anything that a party has in the registry. Its id starts with its kind."""

    kind: ClassVar[str]

    id: Id
    created_at: datetime = Field(default_factory=now)


class Upload(Entry):
    """An entry that stands for a file. The party can delete the file, and the entry stays."""

    deleted_at: datetime | None = optional_field()


class Dataset(Upload):
    """An uploaded set of images."""

    kind = "dataset"

    images: int
    distinct_images: int
    sha256: str
    """The hash of the images' pixel hashes, in order."""


class DatasetList(Frozen):
    """All of a party's datasets, with those that it has deleted."""

    data: list[Dataset]


class UploadedEncoder(Upload):
    """An uploaded bundle, which may serve as an owner's encoder, a suspect or a reference."""

    kind = "encoder"

    identity: str
    architecture: str
    dimension: int


class UploadedAnswers(Upload):
    """A model's uploaded answers to the probes, which a registration commits in its place."""

    kind = "answers"

    identity: str
    """The hash of the answers and of `side`."""
    images: int
    dimension: int
    side: int
    """The side, in pixels, of the squares that were answered. A suspect is shown the same ones."""


class UploadedOutputs(Upload):
    """An uploaded file of a suspect's outputs for a registration's first probes."""

    kind = "outputs"

    output_kind: OutputKind
    identity: str
    """The hash of the outputs and of their kind."""
    images: int
    """The number of leading probes that the outputs speak of."""


class UploadedBasis(Upload):
    """An uploaded basis for a fingerprint."""

    kind = "basis"

    sha256: str
    dimension: int
    basis_version: int | None = optional_field()
    """The basis's own `format_version`, if that is over 1."""


class UploadedAdapter(Upload):
    """An uploaded EMMA adapter."""

    kind = "adapter"

    identity: str
    encoder_identity: str
    dimension: int


UPLOAD_KINDS: dict[str, type[Upload]] = {
    kind.kind: kind
    for kind in (
        Dataset,
        UploadedEncoder,
        UploadedAnswers,
        UploadedOutputs,
        UploadedBasis,
        UploadedAdapter,
    )
}


class StoredUpload(Frozen):
    """An upload of any kind, and how much of the arbitrator's disk it takes."""

    id: Id
    created_at: datetime
    bytes: int


class UploadList(Frozen):
    """The uploads that a party has not deleted, their total size, and the party's cap."""

    data: list[StoredUpload]
    used_bytes: int
    limit_bytes: int


class EnrolmentRequest(Frozen):
    """A request to split a dataset, before the owner trains on it."""

    dataset: Id
    settings: InferenceSettings = InferenceSettings()


class Enrolment(Entry, EnrolmentRequest):
    """A dataset with the split that the arbitrator drew, as lists of positions in the dataset."""

    kind = "enrolment"
    description = "an enrolment"

    number: int
    """The party's count of enrolments, this one included."""
    dataset_sha256: str
    tests: list[str]
    """The names of the tests that a claim on this enrolment runs."""
    training: list[int]
    """Every image that the owner may train on, duplicates included."""
    members: list[int]
    """The training images that are tested: one for each group of duplicates."""
    held_out: list[int]
    """The held-out images that are tested, which are as many as the members."""


class FingerprintCommitment(DetectionSettings):
    """What an owner commits for a fingerprint before its key is drawn: the basis and settings."""

    basis: Id


class RegistrationRequest(Frozen):
    """What an owner commits before it serves an encoder."""

    encoder: Id
    """An uploaded encoder, or the uploaded answers that stand in for one."""
    enrolment: Id | None = None
    probes: Id | None = optional_field()
    """The dataset that a suspect is shown. By default it is shown the enrolment or the split."""
    members: Id | None = optional_field()
    """The dataset of training images in the owner's own split."""
    held_out: Id | None = optional_field()
    """The dataset of held-out images in the owner's own split."""
    settings: InferenceSettings | None = optional_field()
    """The settings for the owner's own split. An enrolment's were fixed when it was made."""
    level: float = Field(default=DEFAULT_LEVEL, gt=0, le=MAX_LEVEL)
    fingerprint: FingerprintCommitment | None = optional_field()
    adapter: Id | None = optional_field()
    """The EMMA adapter that the encoder will be served behind."""
    shadows: list[Id] | None = optional_field(min_length=1, max_length=MAX_SHADOWS)
    """The shadow panel: uploaded public backbones, on which a thief may have built its copy."""

    @property
    def own_datasets(self) -> list[str]:
        """The ids of the two datasets of the owner's own split, members first, if it has one."""
        return [dataset for dataset in (self.members, self.held_out) if dataset]

    @property
    def commits_answers(self) -> bool:
        """Whether answers to the probes are committed, and no weights."""
        return self.encoder.startswith(f"{UploadedAnswers.kind}_")

    @model_validator(mode="after")
    def _require_images(self) -> Self:
        if self.commits_answers and not self.probes:
            raise ValueError("answers need the probes that they answer, and take no enrolment")
        if (self.members is None) != (self.held_out is None):
            raise ValueError("a split of your own needs both members and held_out")
        if self.settings and not self.members:
            raise ValueError("settings are for a split of your own; an enrolment's are fixed")
        if self.enrolment and self.probes:
            raise ValueError("name an enrolment or probes, and not both")
        if not (self.enrolment or self.probes or self.members):
            raise ValueError("name an enrolment, probes, or members and held_out")
        if self.shadows and not self.fingerprint:
            raise ValueError("shadows are for reading a fingerprint, and need one")
        return self


class Registration(Entry, RegistrationRequest):
    """An owner's commitment as the registry stores it, which is without the fingerprint's key."""

    kind = "registration"
    description = "a registration"
    newest_version = 7

    format_version: int = 2
    """The version is 2, or 3 with a fingerprint, or 4 with an adapter, or 6 with answers only.

    It is 7 with shadows, or with a basis of version 2.
    """
    encoder_identity: str
    """The identity of the uploaded encoder, or of the uploaded answers."""
    answers_only: Literal[True] | None = optional_field()
    """Present if answers were committed in place of an encoder."""
    adapter_identity: str | None = optional_field()
    shadow_identities: list[str] | None = optional_field()
    """The identities of the shadow panel's backbones, in the order of `shadows`."""
    probes_sha256: str | None = optional_field()
    tests: list[str]
    """The names of the tests that a claim on this registration runs."""
    basis_sha256: str | None = optional_field()
    """The hash of the fingerprint's basis, if there is a fingerprint."""
    number: int | None = optional_field()
    """The party's count of registrations, this one included. Only a fingerprint needs it."""

    def require_fingerprint(self) -> None:
        """Refuse a claim on a file or on class scores, unless there is a fingerprint to test."""
        if not self.fingerprint:
            message = (
                "Only a fingerprint can be found in a file or in class scores, and this "
                "registration has none. Name the suspect's encoder, or its embedding API."
            )
            raise ApiError(400, "no_fingerprint", message, param="registration")


class IssuedRegistration(Registration):
    """A new registration as its owner receives it."""

    key: Key | None = optional_field(repr=False)
    """The fingerprint's key, which is sent only this once."""


class RemoteSuspect(Frozen):
    """A suspect that is someone else's API, and how many queries a claim may send to it."""

    url: str = Field(max_length=2000)
    model: str | None = Field(default=None, max_length=200)
    format: RemoteFormat = "encoderguard"
    max_queries: int = Field(default=DEFAULT_MAX_QUERIES, ge=1)
    # The default is left out of the JSON, since earlier clients refuse a field that is new.
    kind: Literal["embeddings", "scores"] = Field(
        default="embeddings", exclude_if=lambda kind: kind == "embeddings"
    )
    """What the API is asked for: embeddings, or a classifier's scores."""


class ClaimRequest(Frozen):
    """A claim that a suspect derives from a registered encoder."""

    registration: Id
    suspect: Id | RemoteSuspect
    """An uploaded encoder, an uploaded file of outputs, or an API."""

    @property
    def names_file(self) -> bool:
        """Whether the suspect is an uploaded file of outputs."""
        return isinstance(self.suspect, str) and self.suspect.startswith(f"{UploadedOutputs.kind}_")

    @property
    def is_on_outputs(self) -> bool:
        """Whether the suspect is a file or a classifier's API, which only the fingerprint tests."""
        is_classifier = isinstance(self.suspect, RemoteSuspect) and self.suspect.kind == "scores"
        return self.names_file or is_classifier

    @property
    def is_remote(self) -> bool:
        """Whether the suspect is an API, and not an upload."""
        return isinstance(self.suspect, RemoteSuspect)

    @field_validator("suspect", mode="before")
    @classmethod
    def _parse_remote_suspect(cls, value: object) -> object:
        """Parse an object as an API, so that a mistake gets one error and not one for each type."""
        if isinstance(value, dict):
            with reported_as(ValueError, "as an API"):
                return RemoteSuspect.model_validate(value)
        return value


class ClaimSubmission(ClaimRequest):
    """A claim as it is posted, with any key to the suspect's API. The registry never gets that."""

    suspect_key: str | None = Field(default=None, max_length=8192, repr=False)


class Exposure(Frozen):
    """How many private images a claim would send to an API, and in how many queries.

    An image takes one query plain, and one for each augmented view.
    """

    images: int
    queries: int


class ComparisonRequest(Frozen):
    """A request to score the similarity of two uploaded encoders on a dataset."""

    first: Id
    second: Id
    dataset: Id
    seed: Seed = 0

    @property
    def encoder_ids(self) -> list[str]:
        """The ids of the uploaded encoders that the job runs."""
        return [self.first, self.second]


class InferenceRequest(Frozen):
    """A request to run dataset inference on the caller's own split, with no verdict."""

    suspect: Id
    members: Id
    held_out: Id
    references: list[Id] = Field(default=[], max_length=MAX_REFERENCES)
    settings: InferenceSettings = InferenceSettings()
    seed: Seed = 0

    @property
    def encoder_ids(self) -> list[str]:
        """The ids of the uploaded encoders that the job runs."""
        return [self.suspect, *self.references]


AnalysisRequest = ComparisonRequest | InferenceRequest


class JobProgress(Frozen):
    """The stage that a running job is in, and how much of that stage is done."""

    name: str
    done: int
    total: int


Request = TypeVar("Request")
Result = TypeVar("Result")


class Job(Entry, Generic[Request, Result]):
    """A long computation that a party has asked for.

    A job that is `done` has a `result`, and one that `failed` has an `error` instead. A job
    that was cancelled or ran out of time is `failed` too.
    """

    request: Request
    status: Literal["queued", "running", "done", "failed"] = "queued"
    progress: JobProgress | None = None
    attempts: int = 0
    """How many times a worker has started the job, or started it again after an interruption."""
    error: str | None = None
    result: Result | None = None

    @property
    def is_finished(self) -> bool:
        """Whether the job is done or has failed, after which it never changes."""
        return self.status in ("done", "failed")


class Claim(Job[ClaimRequest, Verdict]):
    """The job that evaluates a claim, and ends in a verdict."""

    kind = "claim"

    continues: Id | None = optional_field()
    """The first claim on this API, whose stored answers this one adds to."""
    resumable: bool | None = optional_field()
    """Whether posting this failed claim again would go on from the API's stored answers."""

    @property
    def first_claim_id(self) -> str:
        """The id of the claim that this one resumes, or else its own. It names the answers."""
        return self.continues or self.id


class ComparisonJob(Job[ComparisonRequest, Similarity]):
    """The job that scores the similarity of two encoders."""

    kind = "comparison"


class InferenceJob(Job[InferenceRequest, Inference]):
    """The job that runs dataset inference on the caller's own split."""

    kind = "inference"


class JobHistory(Entry):
    """What has happened in a job over all its attempts. It is stored, and never sent.

    It is an entry of its own because earlier clients refuse a job with a field that is new to them.
    """

    kind = "history"

    job: Id
    """The job, or the enrolment or registration whose references are trained."""
    seconds: float = 0
    """How long workers have spent on the job."""
    answered: bool = False
    """Whether a claim's suspect has given any answer, usable or not."""


AnyJob = TypeVar("AnyJob", bound=Job[Any, Any])

JOB_KINDS: dict[str, type[Job[Any, Any]]] = {
    kind.kind: kind for kind in (Claim, ComparisonJob, InferenceJob)
}
