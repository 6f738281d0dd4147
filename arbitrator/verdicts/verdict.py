"""A verdict, and its parts.

A signature covers every field, so a field that is added must be `optional`, or the verdicts that
were signed without it would no longer verify once they are read and written again.
"""

from datetime import datetime
from pathlib import Path
from typing import Annotated, Literal

from pydantic import Field

from arbitrator.dataset_inference.outcomes import Histogram, Inference, Outcome, Settings
from encoderguard.fingerprint.detection.outcomes import FingerprintOutcome, TracedSlot, Tracing
from encoderguard.similarity.scores import Similarity
from encoderguard.storage.records import Frozen, Record, optional

VERDICT_FILE = "verdict.json"

Id = Annotated[str, Field(pattern=r"^[a-z]+_[0-9a-f]{24}$")]
Decision = Literal["stolen", "inconclusive"]
ApiFormat = Literal["encoderguard", "infinity", "jina"]


def verdict_file(file_or_folder: Path) -> Path:
    return file_or_folder / VERDICT_FILE if file_or_folder.is_dir() else file_or_folder


class Counts(Frozen):
    """All that the party had tried at this arbitrator when the verdict was reached."""

    enrolments: int
    registrations: int
    suspects: int

    @property
    def tries(self) -> int:
        """A test rests on one enrolment's split or one registration's key, and on one suspect."""
        return max(self.enrolments, self.registrations) * self.suspects


class Match(Frozen):
    """The suspect is the registered encoder, perhaps in disguise. That shows no authorship."""

    finding: str
    by: Literal["identity", "coordinates", "linear map"]
    explained_variance: float


class OwnSplit(Inference):
    status: Literal["unverified: supporting evidence only"] = "unverified: supporting evidence only"
    members_sha256: str
    held_out_sha256: str
    settings: Settings


class SimilarityHistograms(Frozen):
    """For each image, the suspect against the registered encoder, and then the baseline."""

    baseline: str
    aligned: bool
    """Whether both were first mapped linearly to the registered encoder's dimension."""
    cosine: Histogram
    l2_score: Histogram


class RemoteAnswers(Frozen):
    url: str
    model: str | None
    format: ApiFormat
    images: int
    queries: int
    sha256: str


class Findings(Record):
    """All that comes from looking at the suspect."""

    description = "a claim's findings"
    newest_version = 2

    tests: dict[str, Outcome | FingerprintOutcome]
    traced: list[TracedSlot] | None = optional()
    """A verdict keeps them only if it is `stolen`."""
    tracing: Tracing | None = optional()
    similarity: Similarity
    """Of the registered encoder and the suspect. It decides nothing."""
    similarity_histograms: SimilarityHistograms | None = optional()
    match: Match | None = optional()
    own_split: OwnSplit | None = optional()
    suspect_identity: str
    """A bundle's identity, or the hash of an API's answers."""
    suspect_architecture: str | None = optional()
    remote: RemoteAnswers | None = optional()

    @property
    def fingerprint(self) -> FingerprintOutcome | None:
        return next((t for t in self.tests.values() if isinstance(t, FingerprintOutcome)), None)

    @property
    def inference(self) -> dict[str, Outcome]:
        return {name: test for name, test in self.tests.items() if isinstance(test, Outcome)}


class _Ruling(Record):
    """A base of its own, so that a verdict's file starts with these."""

    verdict: Decision
    p: float
    """The smallest test's, multiplied by the number of tests."""
    log10_p: float
    level: float
    counts: Counts | None = optional()
    p_all_tries: float | None = optional()
    """Multiplied by the party's tries as well."""
    log10_p_all_tries: float | None = optional()


class Verdict(Findings, _Ruling):
    description = "a verdict"
    newest_version = 4

    format_version: int = 2
    """3 with a fingerprint, and 4 with an adapter."""
    party: str | None = optional()
    claim: Id
    registration: Id
    encoder_identity: str
    adapter_identity: str | None = optional()
    suspect_origin: Literal["supplied by the claimant", "queried by the arbitrator"] = (
        "supplied by the claimant"
    )
    dataset_sha256: str | None
    settings: Settings | None
    enrolled_at: datetime | None
    """These three are None without an enrolment."""
    probes_sha256: str | None = optional()
    basis_sha256: str | None = optional()
    registered_at: datetime
    claimed_at: datetime | None = optional()
    decided_at: datetime
    encoderguard_version: str
    public_key_sha256: str | None = optional()
    signature: str | None = optional()
