"""How often independent encoders are found `stolen`, over fresh splits of one pool.

python -m benchmarks.false_accusations DATA --foreign DATA --out runs/false-accusations
"""

import io
import json
from collections.abc import Callable
from pathlib import Path
from typing import Annotated

import numpy as np
import typer
from PIL import Image
from scipy import stats

from arbitrator.judging import decide
from arbitrator.ownership.consistency import calibrate, compare_sides, consistency_scores
from arbitrator.ownership.density import density_test
from arbitrator.ownership.duplicates import duplicate_groups
from arbitrator.ownership.observation import Observation, observe
from arbitrator.ownership.references import References
from arbitrator.ownership.results import Settings
from arbitrator.ownership.views import Views
from arbitrator.splitting import draw_split
from benchmarks.cast import Cast, in_memory, kept_references, secret_of
from encoderguard import Encoder, ImageSet, Schedule, load_encoder, load_images
from encoderguard.encoders.torch_encoder import TorchEncoder
from encoderguard.files import write_atomically
from encoderguard.images.preprocessing import Preprocessing
from encoderguard.progress import silent

LEVELS = (0.01, 0.05)
_INDEPENDENT = Schedule(epochs=60, batch_size=64)


def _jpeg(image: np.ndarray, quality: int) -> np.ndarray:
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
        groups = duplicate_groups(pool)
        firsts = np.unique(groups)
        # With an even number of groups every split tests the same images, which are embedded once.
        self._firsts = firsts[: len(firsts) // 2 * 2]
        self._groups = [str(group) for group in self._firsts]
        self.tested = pool.select(self._firsts)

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
        return dict(zip(("density", "consistency", "verdict"), counts.tolist(), strict=True))


def chance_of(accusations: int, splits: int, level: float) -> float:
    """Of so many or more, if the true rate were the level itself."""
    return float(stats.binom.sf(accusations - 1, splits, level))


def _pretrained(name: str, size: int) -> Encoder:
    """At the images' own size, for speed."""
    full = load_encoder(name)
    colours = full.spec.preprocessing.model_dump(include={"mean", "std"})
    small = Preprocessing(input_size=size, resize=size, **colours)
    spec = full.spec.model_copy(update={"preprocessing": small})
    return TorchEncoder(spec, full.network, name=name, device=full.device)


def main(
    data: str,
    foreign: Annotated[str, typer.Option(help="Images of another distribution.")],
    out: Annotated[Path, typer.Option(help="Keeps every step, so that a run resumes.")],
    pretrained: str = "hf:timm/resnet18.a1_in1k",
    pool: int = 1000,
    splits: int = 1000,
    seed: int = 0,
) -> None:
    cast = Cast(load_images(data), pool, seed, out)
    pools = {
        "plain": cast.pool,
        "near duplicates": with_near_duplicates(cast.pool.select(slice(pool // 4)), seed),
    }
    path = out / "results.json"
    results = json.loads(path.read_text()) if path.exists() else {}
    for kind, images in pools.items():
        drawn = Splits(images)
        views = Views(drawn.tested, Settings().views, seed)
        references = kept_references(out / f"{kind}.npz", views, Settings(), seed)
        suspects: dict[str, Callable[[], Encoder]] = {
            "other data": lambda: cast.train(
                "foreign", lambda: in_memory(load_images(foreign).sample(pool, seed)), _INDEPENDENT
            ),
            "same distribution": lambda: cast.train(
                "same", lambda: cast.others(pool), _INDEPENDENT
            ),
            "the whole pool": lambda k=kind: cast.train(k, lambda: pools[k], _INDEPENDENT),
            "untrained": lambda: cast.train("untrained", lambda: cast.pool, Schedule(0)),
            "pretrained": lambda: _pretrained(pretrained, len(cast.pool[0])),
        }
        for name, make in suspects.items():
            if (row := f"{kind} ({len(images)} in {len(views)} groups) | {name}") not in results:
                observation = observe(make(), views, silent)
                counts = drawn.count_accusations(observation, references, row, splits)
                results[row] = {"splits": splits, "counts": counts}
                write_atomically(path, json.dumps(results, indent=2).encode())

    print(f"Splits; density, consistency and verdict at the levels {LEVELS}; the last one's chance")
    for row, result in results.items():
        cells = [" / ".join(map(str, each)) for each in result["counts"].values()]
        chance = chance_of(result["counts"]["verdict"][0], result["splits"], LEVELS[0])
        print("|", " | ".join([row, f"{result['splits']:,}", *cells, f"{chance:.2f}"]), "|")


if __name__ == "__main__":
    typer.run(main)
