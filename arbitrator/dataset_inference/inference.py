"""The tests of dataset inference by name, and running them on one suspect."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import chain

from arbitrator.dataset_inference.blind_check import blind_check, surface_features
from arbitrator.dataset_inference.consistency import calibrate, consistency_scores, consistency_test
from arbitrator.dataset_inference.density import density_test
from arbitrator.dataset_inference.observation import Embedder, Observation, observe
from arbitrator.dataset_inference.outcomes import (
    BlindCheck,
    Inference,
    InferenceOutcome,
    InferenceSettings,
)
from arbitrator.dataset_inference.pool import Pool
from arbitrator.dataset_inference.references import References, score_references, train_references
from arbitrator.dataset_inference.views import Views
from encoderguard.embeddings import require_informative
from encoderguard.errors import EncoderError
from encoderguard.images.image_set import ImageSet
from encoderguard.progress import Progress, as_stage, silent
from encoderguard.seeds import derive_seed


@dataclass(frozen=True)
class InferenceInputs:
    """Everything that a test of dataset inference may use.

    The owner's encoder knows the split, and so is not included.
    """

    suspect: Observation
    pool: Pool
    references: References
    seed: int


def _density(inputs: InferenceInputs) -> InferenceOutcome:
    pool, plain = inputs.pool, inputs.suspect.plain
    return density_test(
        plain[pool.members], plain[pool.held_out], derive_seed(inputs.seed, "density")
    )


def _consistency(inputs: InferenceInputs) -> InferenceOutcome:
    calibrated = calibrate(consistency_scores(inputs.suspect.views), inputs.references.scores)
    return consistency_test(calibrated, inputs.pool.members, inputs.pool.held_out)


TESTS: dict[str, Callable[[InferenceInputs], InferenceOutcome]] = {
    "density": _density,
    "consistency": _consistency,
}


def run_tests(inputs: InferenceInputs, names: Iterable[str] = TESTS) -> dict[str, InferenceOutcome]:
    """Run the tests of dataset inference that are among `names`, and return each one's outcome."""
    return {name: TESTS[name](inputs) for name in names if name in TESTS}


def run_blind_check(pool: Pool, references: References, seed: int) -> BlindCheck:
    """Run the blind check on the pool's files and pixels, and on a reference's embeddings."""
    features = surface_features(pool.images) | {"content": references.embeddings}
    return blind_check(features, pool.members, pool.held_out, seed)


def infer(
    suspect: Embedder,
    members: ImageSet,
    held_out: ImageSet,
    settings: InferenceSettings,
    *,
    references: Iterable[Embedder] | None = None,
    seed: int = 0,
    device: str = "auto",
    progress: Progress = silent,
) -> Inference:
    """Run every test and the blind check on a split that the caller made.

    Nothing can vouch for such a split, so there is no verdict. Any `references` take the place of
    the trained reference encoders.
    """

    def supplied_references() -> Iterator[Embedder]:
        for reference in references or ():
            if reference.identity == suspect.identity:
                raise EncoderError(
                    "The suspect is also a reference, which would hide all that it knows."
                )
            yield reference

    pool = Pool.from_sets(members, held_out, seed)
    views = Views(pool.images, settings.views, seed)
    observation = observe(suspect, views, as_stage(progress, "Scoring the suspect"))
    require_informative(observation.plain, suspect.name)
    if references:
        settings = settings.model_copy(update={"references": 0})
    trained = train_references(views, settings, seed=seed, device=device, progress=progress)
    scored = score_references(chain(trained, supplied_references()), views, progress)
    return Inference(
        tests=run_tests(InferenceInputs(observation, pool, scored, seed)),
        blind_check=run_blind_check(pool, scored, seed),
    )
