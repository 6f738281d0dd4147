"""The suspect's answers to plain images, beside the registered encoder's."""

import hashlib
from dataclasses import dataclass

import numpy as np

from arbitrator.claims.image_sets import Exhibit, kept_path
from arbitrator.claims.similarity import find_match, similarity_histograms
from arbitrator.context import Context
from arbitrator.dataset_inference.observation import embed_plain
from arbitrator.schemas import Registration
from arbitrator.verdicts.verdict import Match, SimilarityHistograms
from encoderguard.arrays import Floats, Indices
from encoderguard.defences.emma.adapter import usable_adapted_embeddings
from encoderguard.embeddings import require_informative
from encoderguard.seeds import derive_seed
from encoderguard.similarity.comparison import score_embeddings
from encoderguard.similarity.scores import Similarity
from encoderguard.storage.files import atomic_write

FORMAT_VERSION = 1


@dataclass(frozen=True)
class PlainAnswers:
    exhibit: Exhibit
    rows: Indices
    suspect: Floats
    registered: Floats
    untrained: Floats | None
    """The registered architecture's with fresh weights, if it can be built."""
    adapted: Floats | None = None
    """The registered encoder's, behind the registered adapter."""

    def compared(self, trained_reference: Floats | None) -> tuple[Similarity, SimilarityHistograms]:
        registered, suspect = self.registered, self.suspect
        if self.untrained is None:
            order = np.random.default_rng(derive_seed(self.exhibit.seed, "baseline"))
            baseline = order.permutation(registered), "other images' embeddings"
        else:
            baseline = self.untrained, "an untrained encoder"
        similarity = score_embeddings(registered, suspect, baseline[0])
        if trained_reference is not None and (
            suspect.shape != registered.shape or trained_reference.shape[1] == suspect.shape[1]
        ):
            baseline = trained_reference[self.rows], "an encoder trained independently on the pool"
        return similarity, similarity_histograms(registered, suspect, *baseline)

    def match(self, registration: Registration, suspect_identity: str) -> Match | None:
        finding = f"matches the encoder registered on {registration.created_at:%Y-%m-%d}"
        if suspect_identity == registration.encoder_identity:
            return Match(finding=finding, by="identity", explained_variance=1)
        found = find_match(self.registered, self.suspect)
        if not found and self.adapted is not None:
            found = find_match(self.adapted, self.suspect)
            finding += ", behind its adapter"
        return Match(finding=finding, by=found[0], explained_variance=found[1]) if found else None


def beside_registered(
    office: Context, registration: Registration, exhibit: Exhibit, rows: Indices, suspect: Floats
) -> PlainAnswers:
    """The registered encoder runs once for these rows, however many suspects there are."""
    digest = hashlib.sha256(rows.astype("<i8").tobytes()).hexdigest()[:16]
    path = kept_path(office, registration.id, f"{digest}.v{FORMAT_VERSION}")
    if not path.exists():
        name = "The registered encoder"
        with office.uploads.encoder(registration.encoder, name) as encoder:
            arrays = {"registered": embed_plain(encoder, exhibit.views, rows)}
            if twin := encoder.untrained(derive_seed(exhibit.seed, "baseline")):
                arrays["untrained"] = embed_plain(twin, exhibit.views, rows)
        require_informative(arrays["registered"], name)
        with atomic_write(path) as file:
            np.savez(file, allow_pickle=False, **arrays)
    with np.load(path) as stored:
        registered, untrained = stored["registered"], stored.get("untrained")
    adapter = office.uploads.adapter(registration.adapter) if registration.adapter else None
    return PlainAnswers(
        exhibit,
        rows,
        suspect,
        registered,
        untrained,
        usable_adapted_embeddings(adapter, registered),
    )
