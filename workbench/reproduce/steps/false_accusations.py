"""How often dataset inference accuses a fixed encoder, over fresh splits of one pool.

A claim for each split would take days, so this calls the arbitrator's own functions.
"""

import io
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image

from arbitrator.claims.decision import decide
from arbitrator.dataset_inference.consistency import calibrate, compare_sides, consistency_scores
from arbitrator.dataset_inference.density import density_test
from arbitrator.dataset_inference.duplicates import duplicate_groups
from arbitrator.dataset_inference.observation import Observation, observe
from arbitrator.dataset_inference.outcomes import Settings
from arbitrator.dataset_inference.references import References, score_references, train_references
from arbitrator.dataset_inference.split import draw_split
from arbitrator.dataset_inference.views import Views
from encoderguard.arrays import Pixels
from encoderguard.encoders.loader import load_encoder
from encoderguard.images.image_set import ImageSet
from encoderguard.images.loader import load_images
from encoderguard.progress import silent
from workbench.reproduce.datasets import Images
from workbench.reproduce.lab import Lab, secret_of
from workbench.reproduce.step import Figures, Step
from workbench.reproduce.steps.encoders import Made, Stock

LEVELS = (0.01, 0.05)
COUNTED = ("density", "consistency", "verdict")
_REFERENCES = "references.npz"


def _jpeg(image: Pixels, quality: int) -> Pixels:
    buffer = io.BytesIO()
    Image.fromarray(image).save(buffer, "JPEG", quality=quality)
    return np.asarray(Image.open(buffer))


def with_near_duplicates(images: ImageSet, seed: int) -> ImageSet:
    """Five of each: itself, a JPEG, a noisy one, a brighter mirror image, and a shifted one.

    The grouping misses the last, so the pool also has duplicates on both sides.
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
        self, suspect: Observation, references: References, name: str, splits: int
    ) -> dict[str, list[int]]:
        """For each test and for the verdict, the number of splits that reach each level."""
        calibrated = calibrate(consistency_scores(suspect.views), references.scores)
        logs = []
        for number in range(splits):
            secret = secret_of(name).for_enrolment("owner", number, "pool")
            split = draw_split(self._groups, secret)
            members, held_out = np.array(split.members), np.array(split.held_out)
            tests = [
                density_test(suspect.plain[members], suspect.plain[held_out], seed=number),
                compare_sides(calibrated, members, held_out),
            ]
            logs.append([*(test.log10_p for test in tests), decide(tests, LEVELS[0])[1]])
        counts = (np.array(logs)[..., None] <= np.log10(LEVELS)).sum(axis=0)
        return dict(zip(COUNTED, counts.tolist(), strict=True))


@dataclass(frozen=True)
class Pooled(Stock):
    """A pool, and its references' scores."""

    images: Images
    has_duplicates: bool
    settings: Settings

    @property
    def title(self) -> str:
        return f"training references on {self.images}"

    def data(self, lab: Lab) -> Path:
        return lab.folder(self) / "pool.npy"

    def opened(self, lab: Lab) -> tuple[Splits, Views]:
        splits = Splits(load_images(self.data(lab)))
        return splits, Views(splits.tested, self.settings.views, lab.seed)

    def run(self, lab: Lab, folder: Path) -> Figures:
        images = self.images.load()
        pool = with_near_duplicates(images, lab.seed) if self.has_duplicates else images
        np.save(self.data(lab), np.stack(list(pool)))
        views = self.opened(lab)[1]
        trained = train_references(
            views, self.settings, seed=lab.seed, device=lab.device, progress=silent
        )
        score_references(trained, views, silent).write(folder / _REFERENCES)
        return {}


@dataclass(frozen=True)
class Accused(Step):
    """A figure is `TEST at LEVEL`."""

    pool: Pooled
    suspect: Made
    splits: int

    @property
    def title(self) -> str:
        return f"testing an independent encoder on {self.splits:,} splits"

    def run(self, lab: Lab, folder: Path) -> Figures:
        drawn, views = self.pool.opened(lab)
        seen = observe(load_encoder(self.suspect.bundle(lab), device=lab.device), views, silent)
        references = References.read(lab.folder(self.pool) / _REFERENCES)
        counts = drawn.count_accusations(seen, references, str(lab.seed_for(self)), self.splits)
        return {
            f"{test} at {level}": count
            for test, each in counts.items()
            for level, count in zip(LEVELS, each, strict=True)
        }
