"""Count how often dataset inference accuses an innocent encoder, over many splits of one pool.

A claim for each split would take days, so this calls the arbitrator's own functions.
"""

import io
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image
from typing_extensions import override

from arbitrator.claims.decision import decide
from arbitrator.dataset_inference.calibrated_density import (
    calibrate_density,
    calibrated_density_test,
    density_scores,
)
from arbitrator.dataset_inference.combination import CombinedTest
from arbitrator.dataset_inference.consistency import calibrate, consistency_scores, consistency_test
from arbitrator.dataset_inference.density import density_test
from arbitrator.dataset_inference.duplicates import duplicate_groups
from arbitrator.dataset_inference.observation import Observation, observe
from arbitrator.dataset_inference.outcomes import CALIBRATED_DENSITY, COMBINED, InferenceSettings
from arbitrator.dataset_inference.references import References, score_references, train_references
from arbitrator.dataset_inference.split import draw_split
from arbitrator.dataset_inference.views import Views
from encoderguard.arrays import Pixels
from encoderguard.encoders.loader import load_encoder
from encoderguard.images.image_set import ImageSet
from encoderguard.images.loader import reopen_images
from encoderguard.seeds import derive_seed
from encoderguard.storage.files import atomic_write
from workbench.reproduce.datasets import ImageSlice
from workbench.reproduce.steps.base import Figures, Step, StepContext, reproducible_secret
from workbench.reproduce.steps.models import ModelStep, TrainingSetStep

LEVELS = (0.01, 0.05)
TWO_TEST_VERDICT = "two-test verdict"
"""The verdict on an enrolment that has only the tests `density` and `consistency`."""
TESTS = ("density", CALIBRATED_DENSITY, "consistency", COMBINED, TWO_TEST_VERDICT)


def _jpeg(image: Pixels, quality: int) -> Pixels:
    buffer = io.BytesIO()
    Image.fromarray(image).save(buffer, "JPEG", quality=quality)
    return np.asarray(Image.open(buffer))


def with_near_duplicates(images: ImageSet, seed: int) -> ImageSet:
    """Return five versions of each image, shuffled: itself, a JPEG, noisy, mirrored and shifted.

    The mirrored one is also brighter. The arbitrator's grouping of duplicates misses the shifted
    one, so a split of this pool has duplicates on both sides.
    """
    generator, pool = np.random.default_rng(seed), []
    for image in images:
        noisy = image + generator.normal(0, 3, image.shape)
        altered = [each.clip(0, 255).astype(np.uint8) for each in (noisy, image[:, ::-1] * 1.1)]
        pool += [image, _jpeg(image, 80), *altered, np.roll(image, 2, axis=1)]
    return ImageSet.from_array(generator.permutation(np.stack(pool)))


class Splits:
    """A pool, from which the arbitrator's own code draws one split after another."""

    def __init__(self, pool: ImageSet) -> None:
        firsts = np.unique(duplicate_groups(pool))
        # With an even number of groups every split tests the same images, which are embedded once.
        firsts = firsts[: len(firsts) // 2 * 2]
        self._groups = [str(group) for group in firsts]
        self.tested = pool.select(firsts)

    def count_accusations(
        self, suspect: Observation, references: References, phrase: str, splits: int
    ) -> dict[str, list[int]]:
        """Count, for each of `TESTS`, the splits whose p reaches each of `LEVELS`.

        The splits are drawn from a secret that `phrase` decides.
        """
        calibrated = calibrate(consistency_scores(suspect.views), references.scores)
        densities = calibrate_density(density_scores(suspect.views), references)
        combined = CombinedTest(calibrated, densities, len(densities) // 2, derive_seed(0, phrase))
        logs = []
        for number in range(splits):
            secret = reproducible_secret(phrase).for_enrolment("owner", number, "pool")
            split = draw_split(self._groups, secret)
            members, held_out = np.array(split.members), np.array(split.held_out)
            density = density_test(suspect.plain[members], suspect.plain[held_out], seed=number)
            consistency = consistency_test(calibrated, members, held_out)
            tests = [
                density,
                calibrated_density_test(densities, members, held_out),
                consistency,
                combined.run(members, held_out),
            ]
            two_tests = decide([density, consistency], LEVELS[0])[1]
            logs.append([*(test.log10_p for test in tests), two_tests])
        counts = (np.array(logs)[..., None] <= np.log10(LEVELS)).sum(axis=0)
        return dict(zip(TESTS, counts.tolist(), strict=True))


@dataclass(frozen=True)
class PoolStep(TrainingSetStep):
    """Saves a pool of images, with near duplicates if asked, and scores its reference encoders."""

    title_format = "training references on {images}"
    description_format = (
        "Pooled(images={images}, has_duplicates={has_duplicates}, settings={settings})"
    )

    images: ImageSlice
    has_duplicates: bool
    settings: InferenceSettings

    @override
    def training_set(self, context: StepContext) -> Path:
        return self.folder(context) / "pool.npy"

    def references_file(self, context: StepContext) -> Path:
        """Return the file that holds the reference encoders' scores."""
        return self.folder(context) / "references.npz"

    def load(self, context: StepContext) -> tuple[Splits, Views]:
        """Return the source of the pool's splits, and the views of the images that they test."""
        splits = Splits(reopen_images(self.training_set(context)))
        return splits, Views(splits.tested, self.settings.views, context.seed)

    @override
    def run(self, context: StepContext) -> None:
        images = self.images.load()
        pool = with_near_duplicates(images, context.seed) if self.has_duplicates else images
        with atomic_write(self.training_set(context)) as file:
            np.save(file, np.stack(list(pool)))
        (_, views), progress = self.load(context), context.progress
        trained = train_references(
            views, self.settings, seed=context.seed, device=context.device, progress=progress
        )
        score_references(trained, views, progress).write(self.references_file(context))


@dataclass(frozen=True)
class FreshSplitsStep(Step):
    """Tests an innocent suspect on many fresh splits, and counts the splits that accuse it.

    Its figures are named `TEST at LEVEL`.
    """

    title_format = "testing an independent encoder on {splits:,} splits"
    description_format = "Accused(pool={pool}, suspect={suspect}, splits={splits}, tests=4)"

    pool: PoolStep
    suspect: ModelStep
    splits: int

    @override
    def run(self, context: StepContext) -> Figures:
        splits, views = self.pool.load(context)
        suspect = load_encoder(self.suspect.bundle(context), device=context.device)
        observed = observe(suspect, views, context.progress)
        references = References.read(self.pool.references_file(context))
        phrase = str(self.own_seed(context))
        counts = splits.count_accusations(observed, references, phrase, self.splits)
        return {
            f"{test} at {level}": count
            for test, each in counts.items()
            for level, count in zip(LEVELS, each, strict=True)
        }
