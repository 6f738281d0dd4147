"""A verdict, and its parts.

A signature covers every field, so a new field must be an `optional_field`, or the verdicts that
were signed without it would no longer verify once they are read and written again.
"""

from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated, ClassVar, Literal

from pydantic import AwareDatetime, Field

from arbitrator.dataset_inference.outcomes import (
    Histogram,
    Inference,
    InferenceOutcome,
    InferenceSettings,
    deciding_tests,
)
from encoderguard.api.routes import RemoteFormat
from encoderguard.fingerprint.detection.outcomes import FingerprintOutcome, TracedSlot, Tracing
from encoderguard.fingerprint.detection.outputs import OutputKind
from encoderguard.reports.wording import counted, listed
from encoderguard.similarity.scores import Similarity
from encoderguard.storage.records import Frozen, Record, optional_field

VERDICT_FILE = "verdict.json"

Id = Annotated[str, Field(pattern=r"^[a-z]+_[0-9a-f]{24}$")]
Sha256 = Annotated[str, Field(pattern=r"^[0-9a-f]{64}$")]
Decision = Literal["stolen", "derived", "inconclusive"]

_OUTPUT_NAMES: dict[OutputKind, str] = {
    "embeddings": "embeddings",
    "bits": "binary vectors",
    "scores": "class scores",
    "rankings": "search results",
}


def verdict_file(file_or_folder: Path) -> Path:
    """Return the path of a verdict, given either its file or the folder that holds it."""
    return file_or_folder / VERDICT_FILE if file_or_folder.is_dir() else file_or_folder


class Counts(Frozen):
    """How much the party had tried at this arbitrator when the verdict was reached."""

    enrolments: int
    registrations: int
    suspects: int

    @property
    def tries(self) -> int:
        """The number of chances that the party has had of a conviction.

        A test rests on one enrolment's split or one registration's key, and on one suspect.
        """
        return max(self.enrolments, self.registrations) * self.suspects

    @property
    def in_words(self) -> str:
        """The counts that are above zero, as in "1 registration and 3 suspects"."""
        return listed([counted(number, name.removesuffix("s")) for name, number in self if number])


class Restore(Frozen):
    """A restore of the arbitrator from a backup. Any try between the two times is not counted."""

    backup_made_at: AwareDatetime
    restored_at: AwareDatetime


class LodgedRoot(Frozen):
    """The hash of a list of slots and accounts, and when the claimant lodged it."""

    root: Sha256
    lodged_at: AwareDatetime


class Match(Frozen):
    """The finding that the suspect is the registered encoder, perhaps in disguise.

    It does not show who made that encoder.
    """

    finding: str
    by: Literal["identity", "coordinates", "linear map"]
    explained_variance: float


class OwnSplit(Inference):
    """The results of dataset inference on the owner's own split, which never decide a verdict."""

    status: Literal["unverified: supporting evidence only"] = "unverified: supporting evidence only"
    members_sha256: str
    held_out_sha256: str
    settings: InferenceSettings


class SimilarityHistograms(Frozen):
    """Histograms of how close each image's embedding is to the registered encoder's.

    In each histogram, `first` is the suspect and `second` is the baseline.
    """

    baseline: str
    """What the suspect is shown beside, in words, such as "an untrained encoder"."""
    aligned: bool
    """Whether suspect and baseline were mapped linearly to the registered encoder's dimension."""
    cosine: Histogram
    l2_score: Histogram


class RemoteAnswers(Frozen):
    """The API that the arbitrator queried, how much it sent there, and the hash of the answers."""

    url: str
    model: str | None
    format: RemoteFormat
    images: int
    queries: int
    sha256: str


class JudgedOutputs(Frozen):
    """The outputs that stood for a suspect: a file of any kind, or the scores of its API."""

    kind: OutputKind
    rows: int
    """The number of images that were answered, or of searches."""
    seems_unrelated: Literal[True] | None = optional_field()
    """Present if a file shows no mark, and seems to be for other images or in another order."""

    @property
    def name(self) -> str:
        """The outputs' kind in ordinary words, such as "search results"."""
        return _OUTPUT_NAMES[self.kind]


class Findings(Record):
    """Everything that the arbitrator learns from a suspect's answers, before it decides."""

    description = "a claim's findings"
    newest_version = 3

    tests: dict[str, InferenceOutcome | FingerprintOutcome]
    """The outcomes on the arbitrator's own key and split, by the name of their test."""
    traced: list[TracedSlot] | None = optional_field()
    """The slots whose part of the mark was found. An `inconclusive` verdict keeps none."""
    tracing: Tracing | None = optional_field()
    outputs: JudgedOutputs | None = optional_field()
    """Present if the suspect is a file or a classifier's API. It is then never found `stolen`."""
    similarity: Similarity | None = optional_field()
    """The suspect's similarity to the registered encoder, which decides nothing.

    It is present unless `outputs` is.
    """
    similarity_histograms: SimilarityHistograms | None = optional_field()
    match: Match | None = optional_field()
    own_split: OwnSplit | None = optional_field()
    suspect_identity: str
    """A bundle's identity, or the hash of an API's answers or of a file's outputs."""
    suspect_architecture: str | None = optional_field()
    remote: RemoteAnswers | None = optional_field()

    @property
    def deciding(self) -> dict[str, InferenceOutcome | FingerprintOutcome]:
        """The outcomes that decide the verdict, by the name of their test."""
        return {name: self.tests[name] for name in deciding_tests(self.tests)}

    @property
    def fingerprint(self) -> FingerprintOutcome | None:
        """The outcome of the fingerprint test, if the registration has a fingerprint."""
        return next((t for t in self.tests.values() if isinstance(t, FingerprintOutcome)), None)

    @property
    def inference(self) -> dict[str, InferenceOutcome]:
        """The outcomes of dataset inference by name, which are none without an enrolment."""
        return {
            name: test for name, test in self.tests.items() if isinstance(test, InferenceOutcome)
        }


class _DecisionFields(Record):
    """The decision on a claim. It is a base class so that a verdict's file starts with it."""

    verdict: Decision
    unverified: Literal[True] | None = optional_field()
    """Present if the evidence is a file from the claimant, who could have forged it."""
    p: float
    """The smallest p of the deciding tests, multiplied by their number.

    If `tests` has `combined`, only that and `fingerprint` decide. Otherwise every test does.
    """
    log10_p: float
    level: float
    counts: Counts | None = optional_field()
    p_all_tries: float | None = optional_field()
    """The verdict's `p`, multiplied by the party's number of tries as well."""
    log10_p_all_tries: float | None = optional_field()
    restores: list[Restore] | None = optional_field()
    """Every restore of the arbitrator before this verdict, oldest first."""


class Verdict(Findings, _DecisionFields):
    """The signed result of a claim: the decision, the findings, and what was judged and when."""

    kind: ClassVar[str] = "verdict"
    description = "a verdict"
    newest_version = 8

    format_version: int = 2
    """The version is 2, or 3 with a fingerprint, or 4 with an adapter, or 5 after a restore.

    It is 6 if only answers were committed, or if the suspect is an API in Cohere's format. It is
    7 with `outputs`, with shadows, or with a basis of version 2. It is 8 with `lodgings`.
    """
    party: str | None = optional_field()
    claim: Id
    registration: Id
    encoder_identity: str
    """The identity of the registered encoder, or of the answers that were committed for it."""
    answers_only: Literal[True] | None = optional_field()
    """Present if the claimant committed answers and no weights. There is then never a `match`."""
    adapter_identity: str | None = optional_field()
    shadow_identities: list[str] | None = optional_field()
    """The identities of the registration's shadow backbones, from shadow 1 on."""
    suspect_origin: Literal["supplied by the claimant", "queried by the arbitrator"] = (
        "supplied by the claimant"
    )
    dataset_sha256: str | None
    """The hash of the enrolled images, or None without an enrolment."""
    settings: InferenceSettings | None
    """The enrolment's settings, or None without an enrolment."""
    enrolled_at: datetime | None
    """When the images were enrolled, or None without an enrolment."""
    probes_sha256: str | None = optional_field()
    basis_sha256: str | None = optional_field()
    lodgings: list[LodgedRoot] | None = optional_field()
    """Every list that the party lodged before the claim, oldest first, if a slot was traced.

    An annex must answer for all of them, so the party cannot show only the one that suits it.
    """
    registered_at: datetime
    claimed_at: datetime | None = optional_field()
    decided_at: datetime
    encoderguard_version: str
    public_key_sha256: str | None = optional_field()
    signature: str | None = optional_field()

    @property
    def unverified_note(self) -> str | None:
        """The sentences that say that the evidence is the claimant's file, or None if it is not."""
        if not (self.unverified and self.outputs):
            return None
        return (
            f"The evidence is unverified: it is a file of {self.outputs.name} that the claimant "
            "supplied. The arbitrator did not see the suspect produce it, and the claimant, who "
            "has the key, could have forged it."
        )

    @property
    def unrelated_note(self) -> str | None:
        """The sentences that say that a file seems not to be for the probes, or else None."""
        if not (self.outputs and self.outputs.seems_unrelated):
            return None
        return (
            f"The {self.outputs.name} seem unrelated to the probes, in whole or in part, or are "
            "too few to tell. So this p shows nothing. The claim still counts as a try."
        )

    @property
    def derived_note(self) -> str | None:
        """The sentences that say what a verdict of `derived` means, or None for another verdict."""
        if self.verdict != "derived":
            return None
        slots = [str(each.slot) for each in self.traced or ()]
        buyer = f"to slot{'s' if len(slots) > 1 else ''} {', '.join(slots)}"
        return (
            f"The suspect is built on answers sold {buyer if slots else 'under this registration'}."
            " That says nothing of permission: customers build on the answers that they buy."
        )

    @property
    def answers_only_note(self) -> str | None:
        """The sentences that say that only answers were committed, or None if weights were."""
        if not self.answers_only:
            return None
        if self.outputs:
            return "Only answers were committed, and no weights. Anyone can register another's API."
        return (
            "Only answers were committed, and no weights. Anyone can register another's API, so no "
            "match is sought, and similarity does not show whose model the suspect is."
        )

    @property
    def restore_warning(self) -> str | None:
        """The sentences that disclose the arbitrator's restores, or None if it has had none."""
        if not self.restores:
            return None
        periods = ", and ".join(
            f"from {each.backup_made_at.astimezone(UTC):%Y-%m-%d %H:%M:%S} "
            f"to {each.restored_at.astimezone(UTC):%Y-%m-%d %H:%M:%S} UTC"
            for each in self.restores
        )
        return (
            f"The arbitrator was restored from a backup, and lost its records {periods}. "
            "The claimant may have made more tries than are counted, so the p for all tries may "
            "be too small."
        )
