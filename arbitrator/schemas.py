"""The bodies of the arbitrator's API. What it answers is also what it stores."""

from datetime import UTC, datetime
from typing import Annotated, ClassVar, Generic, Literal, Self, TypeVar

from pydantic import Field, field_validator, model_validator

from arbitrator.dataset_inference.outcomes import MAX_REFERENCES, Inference, Settings
from arbitrator.verdicts.verdict import ApiFormat, Id, Verdict
from encoderguard.errors import reported_as
from encoderguard.fingerprint.detection.outcomes import DetectionSettings
from encoderguard.fingerprint.settings import Key
from encoderguard.similarity.scores import Similarity
from encoderguard.storage.records import Frozen, Record, optional

DEFAULT_LEVEL = 0.01
MAX_LEVEL = 0.05
DEFAULT_MAX_QUERIES = 20_000
MAX_ATTEMPTS = 5

Seed = Annotated[int, Field(ge=0)]


def now() -> datetime:
    return datetime.now(UTC)


class Entry(Record):
    """Something in the registry. Its id starts with its kind."""

    kind: ClassVar[str]

    id: Id
    created_at: datetime = Field(default_factory=now)


class Dataset(Entry):
    kind = "dataset"

    images: int
    distinct_images: int
    sha256: str
    """Over the images' pixel hashes, in order."""
    deleted_at: datetime | None = optional()


class DatasetList(Frozen):
    data: list[Dataset]


class UploadedEncoder(Entry):
    kind = "encoder"

    identity: str
    architecture: str
    dimension: int


class UploadedBasis(Entry):
    kind = "basis"

    sha256: str
    dimension: int


class UploadedAdapter(Entry):
    kind = "adapter"

    identity: str
    encoder_identity: str
    dimension: int


class EnrolmentRequest(Frozen):
    dataset: Id
    settings: Settings = Settings()


class Enrolment(Entry, EnrolmentRequest):
    """The lists are positions in the dataset."""

    kind = "enrolment"
    description = "an enrolment"

    number: int
    """The party's count of enrolments, this one included."""
    dataset_sha256: str
    tests: list[str]
    training: list[int]
    """Every image that the owner may train on, duplicates included."""
    members: list[int]
    held_out: list[int]
    """These two are what is tested: one image for each group of duplicates, in equal numbers."""


class Fingerprint(DetectionSettings):
    basis: Id


class RegistrationRequest(Frozen):
    encoder: Id
    enrolment: Id | None = None
    probes: Id | None = optional()
    """The images that a suspect is shown. By default those of the enrolment, or of the split."""
    members: Id | None = optional()
    held_out: Id | None = optional()
    """These two are the owner's own split."""
    settings: Settings | None = optional()
    """For that split. An enrolment's were fixed when it was made."""
    level: float = Field(default=DEFAULT_LEVEL, gt=0, le=MAX_LEVEL)
    fingerprint: Fingerprint | None = optional()
    adapter: Id | None = optional()
    """The EMMA adapter that the encoder will be served behind."""

    @property
    def own_datasets(self) -> list[str]:
        return [dataset for dataset in (self.members, self.held_out) if dataset]

    @model_validator(mode="after")
    def _names_its_images(self) -> Self:
        if (self.members is None) != (self.held_out is None):
            raise ValueError("a split of your own needs both members and held_out")
        if self.settings and not self.members:
            raise ValueError("settings are for a split of your own; an enrolment's are fixed")
        if self.enrolment and self.probes:
            raise ValueError("name an enrolment or probes, and not both")
        if not (self.enrolment or self.probes or self.members):
            raise ValueError("name an enrolment, probes, or members and held_out")
        return self


class Registration(Entry, RegistrationRequest):
    kind = "registration"
    description = "a registration"
    newest_version = 4

    format_version: int = 2
    """3 with a fingerprint, and 4 with an adapter."""
    encoder_identity: str
    adapter_identity: str | None = optional()
    probes_sha256: str | None = optional()
    tests: list[str]
    basis_sha256: str | None = optional()
    number: int | None = optional()
    """The party's count of registrations, this one included. These two are a fingerprint's."""


class IssuedRegistration(Registration):
    key: Key | None = optional(repr=False)
    """The fingerprint's. It is sent this once."""


class RemoteSuspect(Frozen):
    url: str = Field(max_length=2000)
    model: str | None = Field(default=None, max_length=200)
    format: ApiFormat = "encoderguard"
    max_queries: int = Field(default=DEFAULT_MAX_QUERIES, ge=1)


class ClaimRequest(Frozen):
    registration: Id
    suspect: Id | RemoteSuspect

    @field_validator("suspect", mode="before")
    @classmethod
    def _is_one_form(cls, value: object) -> object:
        """Pydantic would complain once for each form that the value is not."""
        if isinstance(value, dict):
            with reported_as(ValueError, "as an API"):
                return RemoteSuspect.model_validate(value)
        return value


class ClaimSubmission(ClaimRequest):
    """The key is no part of what is stored."""

    suspect_key: str | None = Field(default=None, max_length=8192, repr=False)


class Exposure(Frozen):
    """What a claim would send to an API: private images, each plain and in augmented views."""

    images: int
    queries: int


class ComparisonRequest(Frozen):
    first: Id
    second: Id
    dataset: Id
    seed: Seed = 0


class InferenceRequest(Frozen):
    suspect: Id
    members: Id
    held_out: Id
    references: list[Id] = Field(default=[], max_length=MAX_REFERENCES)
    settings: Settings = Settings()
    seed: Seed = 0


class JobProgress(Frozen):
    name: str
    done: int
    total: int


Request = TypeVar("Request")
Result = TypeVar("Result")


class Job(Entry, Generic[Request, Result]):
    """One that is `done` has a result, and one that `failed` has an error instead."""

    request: Request
    status: Literal["queued", "running", "done", "failed"] = "queued"
    progress: JobProgress | None = None
    attempts: int = 0
    """How often a worker has started it."""
    error: str | None = None
    result: Result | None = None

    @property
    def is_finished(self) -> bool:
        return self.status in ("done", "failed")


class Claim(Job[ClaimRequest, Verdict]):
    kind = "claim"

    continues: Id | None = optional()
    """The first claim on this API, whose stored answers this one adds to."""
    resumable: bool | None = optional()
    """On a failed claim: whether the same request would go on from the stored answers."""

    @property
    def first(self) -> str:
        return self.continues or self.id


class ComparisonJob(Job[ComparisonRequest, Similarity]):
    kind = "comparison"


class InferenceJob(Job[InferenceRequest, Inference]):
    kind = "inference"
