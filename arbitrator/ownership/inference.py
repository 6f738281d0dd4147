"""The ownership tests by name, and running them all on one suspect."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from arbitrator.ownership.consistency import consistency_test
from arbitrator.ownership.density import density_test
from arbitrator.ownership.pool import Pool
from arbitrator.ownership.references import score_references
from arbitrator.ownership.results import Inference, Outcome, Settings
from arbitrator.ownership.views import score_views
from encoderguard.arrays import Floats
from encoderguard.embeddings import require_informative
from encoderguard.encoders.encoder import Encoder
from encoderguard.errors import EncoderError
from encoderguard.images.image_set import ImageSet
from encoderguard.progress import Progress, renamed, silent
from encoderguard.seeds import derive_seed


@dataclass(frozen=True)
class Trial:
    """All that a test may use. The owner's encoder knows the split, and so is not here."""

    suspect: Encoder
    pool: Pool
    settings: Settings
    reference_scores: Floats
    seed: int
    progress: Progress


def _density(trial: Trial) -> Outcome:
    pool = trial.pool
    embeddings = trial.suspect.embed(pool.images, renamed(trial.progress, "Embedding the pool"))
    require_informative(embeddings, trial.suspect.name)
    seed = derive_seed(trial.seed, "density")
    return density_test(embeddings[pool.members], embeddings[pool.held_out], seed)


def _consistency(trial: Trial) -> Outcome:
    pool, progress = trial.pool, renamed(trial.progress, "Scoring the suspect")
    scores = score_views([trial.suspect], pool.images, trial.settings.views, trial.seed, progress)
    return consistency_test(scores[:, 0], trial.reference_scores, pool.members, pool.held_out)


TESTS: dict[str, Callable[[Trial], Outcome]] = {"density": _density, "consistency": _consistency}


def run_tests(trial: Trial, names: Sequence[str]) -> dict[str, Outcome]:
    return {name: TESTS[name](trial) for name in names}


def infer(
    suspect: Encoder,
    members: ImageSet,
    held_out: ImageSet,
    settings: Settings,
    *,
    references: Sequence[Encoder] = (),
    seed: int = 0,
    device: str = "auto",
    progress: Progress = silent,
) -> Inference:
    """On the caller's own split, which nothing here can vouch for. So there is no verdict."""
    if any(reference.identity == suspect.identity for reference in references):
        raise EncoderError("The suspect is also a reference, which would hide all that it knows.")
    pool = Pool.from_sets(members, held_out, seed)
    reference_scores = score_references(
        pool.images, settings, seed=seed, device=device, progress=progress, supplied=references
    )
    trial = Trial(suspect, pool, settings, reference_scores, seed, progress)
    return Inference(tests=run_tests(trial, list(TESTS)))
