"""The suspect's embeddings of the probes, beside the registered encoder's."""

from dataclasses import dataclass

import numpy as np

from arbitrator.claims.committed_images import MORE_PROBES, CommittedImages
from arbitrator.claims.committed_models import adapted_embeddings, registered_embeddings
from arbitrator.claims.selection import choose_probes
from arbitrator.claims.similarity import find_match, similarity_histograms
from arbitrator.claims.suspect_answers import SuspectAnswers
from arbitrator.context import Context
from arbitrator.dataset_inference.references import References
from arbitrator.schemas import Registration
from arbitrator.verdicts.verdict import Match, SimilarityHistograms
from encoderguard.arrays import Floats, Indices
from encoderguard.seeds import derive_seed
from encoderguard.similarity.comparison import score_embeddings
from encoderguard.similarity.scores import Similarity


@dataclass(frozen=True)
class ProbeEmbeddings:
    """Several encoders' embeddings of the same N probes, which are images without augmentation."""

    role: str
    """The role of the committed set that the probes are taken from."""
    committed: CommittedImages
    rows: Indices
    """The positions of the probes in the committed set."""
    suspect: Floats
    registered: Floats
    """The registered encoder's embeddings, or the answers that were committed in its place."""
    untrained: Floats | None
    """The embeddings by the registered architecture with fresh weights, if it can be built."""
    adapted: Floats | None
    """The registered encoder's embeddings behind the registered adapter, if there is one."""

    def similarity(self, references: References | None) -> tuple[Similarity, SimilarityHistograms]:
        """Score the suspect against the registered encoder, with histograms beside a baseline.

        `references` are those of the committed set. A trained one is the histograms' baseline
        where the dimensions allow it.
        """
        registered, suspect = self.registered, self.suspect
        if self.untrained is None:
            generator = np.random.default_rng(derive_seed(self.committed.seed, "baseline"))
            baseline, baseline_name = generator.permutation(registered), "other images' embeddings"
        else:
            baseline, baseline_name = self.untrained, "an untrained encoder"
        similarity = score_embeddings(registered, suspect, baseline)
        inference = self.committed.inference
        if references and inference and inference.settings.references:
            trained = references.embeddings[self.rows]
            if suspect.shape != registered.shape or trained.shape == suspect.shape:
                baseline, baseline_name = trained, "an encoder trained independently on the pool"
        return similarity, similarity_histograms(registered, suspect, baseline, baseline_name)

    def match(self, registration: Registration, suspect_identity: str) -> Match | None:
        """Return how the suspect is the registered encoder itself, or None if it is not.

        Committed answers never match, since anyone can collect them from a rival's API.
        """
        if registration.answers_only:
            return None
        finding = f"matches the encoder registered on {registration.created_at:%Y-%m-%d}"
        if suspect_identity == registration.encoder_identity:
            return Match(finding=finding, by="identity", explained_variance=1)
        found = find_match(self.registered, self.suspect)
        if not found and self.adapted is not None:
            found = find_match(self.adapted, self.suspect)
            finding += ", behind its adapter"
        return Match(finding=finding, by=found[0], explained_variance=found[1]) if found else None


def embed_probes(
    context: Context, registration: Registration, answers: SuspectAnswers
) -> ProbeEmbeddings:
    """Choose the probes among the images that the suspect saw, and run the registered encoder.

    The probes are at most `MAX_PROBES` images of the registration's first committed set.
    """
    first_role = next(iter(answers.selections))
    committed = answers.selections[first_role].committed
    roles = [role for role in (first_role, MORE_PROBES) if role in answers.selections]
    shown = np.concatenate([answers.selections[role].rows for role in roles])
    chosen = choose_probes(committed, len(shown))
    parts = [answers.observations[role].plain for role in roles]
    # A single part is not copied whole, since it may lie on disk and be larger than memory.
    plain = np.concatenate(parts) if len(parts) > 1 else parts[0]
    rows, suspect = shown[chosen], np.asarray(plain[chosen])
    registered, untrained = registered_embeddings(context, registration, committed, rows)
    adapted = adapted_embeddings(context, registration, registered)
    return ProbeEmbeddings(first_role, committed, rows, suspect, registered, untrained, adapted)
