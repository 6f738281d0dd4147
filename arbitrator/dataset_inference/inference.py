"""The ownership tests by name, and running them all on one suspect."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain

from arbitrator.dataset_inference.blind_check import blind_check, surface_features
from arbitrator.dataset_inference.consistency import calibrate, compare_sides, consistency_scores
from arbitrator.dataset_inference.density import density_test
from arbitrator.dataset_inference.observation import Embedder, Observation, observe
from arbitrator.dataset_inference.outcomes import BlindCheck, Inference, Outcome, Settings
from arbitrator.dataset_inference.pool import Pool
from arbitrator.dataset_inference.references import References, score_references, train_references
from arbitrator.dataset_inference.views import Views
from encoderguard.embeddings import require_informative
from encoderguard.errors import EncoderError
from encoderguard.images.image_set import ImageSet
from encoderguard.progress import Progress, renamed, silent
from encoderguard.seeds import derive_seed


@dataclass(frozen=True)
class Trial:
    """All that a test may use. The owner's encoder knows the split, and so is not here."""

    suspect: Observation
    pool: Pool
    references: References
    seed: int


def _density(trial: Trial) -> Outcome:
    pool, plain = trial.pool, trial.suspect.plain
    return density_test(
        plain[pool.members], plain[pool.held_out], derive_seed(trial.seed, "density")
    )


def _consistency(trial: Trial) -> Outcome:
    calibrated = calibrate(consistency_scores(trial.suspect.views), trial.references.scores)
    return compare_sides(calibrated, trial.pool.members, trial.pool.held_out)


TESTS: dict[str, Callable[[Trial], Outcome]] = {"density": _density, "consistency": _consistency}


def run_tests(trial: Trial, names: Sequence[str]) -> dict[str, Outcome]:
    return {name: TESTS[name](trial) for name in names}


def check_blindly(pool: Pool, references: References, seed: int) -> BlindCheck:
    features = surface_features(pool.images) | {"content": references.embeddings}
    return blind_check(features, pool.members, pool.held_out, seed)


def infer(
    suspect: Embedder,
    members: ImageSet,
    held_out: ImageSet,
    settings: Settings,
    *,
    references: Iterable[Embedder] | None = None,
    seed: int = 0,
    device: str = "auto",
    progress: Progress = silent,
) -> Inference:
    """On the caller's own split, which nothing here can vouch for. So there is no verdict.

    `references` take the place of the trained ones.
    """

    def supplied() -> Iterator[Embedder]:
        for reference in references or ():
            if reference.identity == suspect.identity:
                raise EncoderError(
                    "The suspect is also a reference, which would hide all that it knows."
                )
            yield reference

    pool = Pool.from_sets(members, held_out, seed)
    views = Views(pool.images, settings.views, seed)
    observation = observe(suspect, views, renamed(progress, "Scoring the suspect"))
    require_informative(observation.plain, suspect.name)
    if references:
        settings = settings.model_copy(update={"references": 0})
    trained = train_references(views, settings, seed=seed, device=device, progress=progress)
    scored = score_references(chain(trained, supplied()), views, progress)
    return Inference(
        tests=run_tests(Trial(observation, pool, scored, seed), list(TESTS)),
        blind_check=check_blindly(pool, scored, seed),
    )
