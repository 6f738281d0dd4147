"""The bodies of the arbitrator's API. What it answers is also what it stores."""

from datetime import UTC, datetime
from typing import Annotated, ClassVar, Generic, Literal, TypeVar

from pydantic import Field

from arbitrator.ownership.results import MAX_REFERENCES, Inference, Outcome, Settings
from encoderguard.records import Frozen, Record
from encoderguard.similarity.scores import Similarity

DEFAULT_LEVEL = 0.01
MAX_LEVEL = 0.05

Id = Annotated[str, Field(pattern=r"^[a-z]+_[0-9a-f]{24}$")]
Seed = Annotated[int, Field(ge=0)]
Finding = Literal["stolen", "inconclusive"]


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


class UploadedEncoder(Entry):
    kind = "encoder"

    identity: str
    architecture: str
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


class RegistrationRequest(Frozen):
    encoder: Id
    enrolment: Id
    level: float = Field(default=DEFAULT_LEVEL, gt=0, le=MAX_LEVEL)


class Registration(Entry, RegistrationRequest):
    kind = "registration"
    description = "a registration"

    encoder_identity: str
    tests: list[str]


class Verdict(Record):
    description = "a verdict"

    verdict: Finding
    p: float
    """The smallest test's, multiplied by the number of tests."""
    log10_p: float
    level: float
    tests: dict[str, Outcome]
    similarity: Similarity
    """Of the registered encoder and the suspect. It decides nothing."""
    claim: Id
    registration: Id
    encoder_identity: str
    suspect_identity: str
    suspect_origin: Literal["supplied by the claimant"] = "supplied by the claimant"
    dataset_sha256: str
    settings: Settings
    enrolled_at: datetime
    registered_at: datetime
    decided_at: datetime
    encoderguard_version: str


class ClaimRequest(Frozen):
    registration: Id
    suspect: Id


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


class Stage(Frozen):
    name: str
    done: int
    total: int


Request = TypeVar("Request")
Result = TypeVar("Result")


class Job(Entry, Generic[Request, Result]):
    """One that is `done` has a result, and one that `failed` has an error instead."""

    request: Request
    status: Literal["queued", "running", "done", "failed"] = "queued"
    progress: Stage | None = None
    error: str | None = None
    result: Result | None = None

    @property
    def is_finished(self) -> bool:
        return self.status in ("done", "failed")


class Claim(Job[ClaimRequest, Verdict]):
    kind = "claim"


class ComparisonJob(Job[ComparisonRequest, Similarity]):
    kind = "comparison"


class InferenceJob(Job[InferenceRequest, Inference]):
    kind = "inference"
