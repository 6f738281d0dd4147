"""The tests of dataset inference by name, and running them on one suspect."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import chain

from arbitrator.dataset_inference.blind_check import blind_check, surface_features
from arbitrator.dataset_inference.calibrated_density import (
    calibrate_density,
    calibrated_density_test,
    density_scores,
)
from arbitrator.dataset_inference.combination import CombinedTest
from arbitrator.dataset_inference.consistency import calibrate, consistency_scores, consistency_test
from arbitrator.dataset_inference.density import density_test
from arbitrator.dataset_inference.observation import Embedder, Observation, observe
from arbitrator.dataset_inference.outcomes import (
    CALIBRATED_DENSITY,
    COMBINED,
    BlindCheck,
    Inference,
    InferenceOutcome,
    InferenceSettings,
)
from arbitrator.dataset_inference.pool import Pool
from arbitrator.dataset_inference.references import References, score_references, train_references
from arbitrator.dataset_inference.views import Views
from encoderguard.arrays import Floats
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

    @cached_property
    def consistency(self) -> Floats:
        """Each image's calibrated consistency, which does not depend on the split."""
        return calibrate(consistency_scores(self.suspect.views), self.references.scores)

    @cached_property
    def density(self) -> Floats:
        """Each image's calibrated density, which does not depend on the split."""
        return calibrate_density(density_scores(self.suspect.views), self.references)


def _density(inputs: InferenceInputs) -> InferenceOutcome:
    pool, plain = inputs.pool, inputs.suspect.plain
    return density_test(
        plain[pool.members], plain[pool.held_out], derive_seed(inputs.seed, "density")
    )


def _consistency(inputs: InferenceInputs) -> InferenceOutcome:
    return consistency_test(inputs.consistency, inputs.pool.members, inputs.pool.held_out)


def _calibrated_density(inputs: InferenceInputs) -> InferenceOutcome:
    return calibrated_density_test(inputs.density, inputs.pool.members, inputs.pool.held_out)


def _combined(inputs: InferenceInputs) -> InferenceOutcome:
    pool, seed = inputs.pool, derive_seed(inputs.seed, "permutations")
    test = CombinedTest(inputs.consistency, inputs.density, len(pool.members), seed)
    return test.run(pool.members, pool.held_out)


# An enrolment stores its tests' names, so a name must keep its meaning for good.
TESTS: dict[str, Callable[[InferenceInputs], InferenceOutcome]] = {
    "density": _density,
    CALIBRATED_DENSITY: _calibrated_density,
    "consistency": _consistency,
    COMBINED: _combined,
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
