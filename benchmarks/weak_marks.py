"""What a mark can show when it is fitted on few images, or is held to tight limits.

python -m benchmarks.weak_marks DATA FIRST_ENCODER SECOND_ENCODER

DATA needs 10,000 images. Each encoder is the owner's in turn, and the other is then the backbone of
the thief's copy. One line of JSON is printed for each registration.
"""

import json
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from itertools import product
from typing import Any, Self

import numpy as np
import typer

from arbitrator.schemas import DEFAULT_LEVEL
from attacker_client.adaptive.regression import fit_ridge
from encoderguard import Encoder, ImageSet, load_encoder, load_images
from encoderguard.arrays import Floats
from encoderguard.fingerprint.basis_fit import UnmarkableError, fit_basis
from encoderguard.fingerprint.detection.outcomes import DetectionSettings
from encoderguard.fingerprint.detection.readings import Readings
from encoderguard.fingerprint.detection.significance import evaluate_statistics
from encoderguard.fingerprint.detection.statistic import SignStatistic
from encoderguard.fingerprint.detection.suspect import read_suspect
from encoderguard.fingerprint.mark import Marker
from encoderguard.fingerprint.outlook import Outlook, relative_strength
from encoderguard.fingerprint.sample import Sample
from encoderguard.fingerprint.settings import DEFAULT_SLOTS, MAX_PROBES, QualityLimits
from encoderguard.fingerprint.signs import common_signs, slot_signs
from encoderguard.fingerprint.strength import strongest_mark
from encoderguard.images.preprocessing import Preprocessing
from encoderguard.p_values import bonferroni
from workbench.reproduce.products import Product

_QUERIES, _FEW_QUERIES, _SLOT = 6_000, 500, 7
# Each setting is a number of images and a --min-recall.
_SETTINGS = [(images, 0.9) for images in (40, 64, 125, 250, 500, 1_000, 2_000)]
_SETTINGS += [(images, recall) for images in (500, 2_000) for recall in (0.95, 0.98, 0.995)]


@dataclass(frozen=True)
class Embedded:
    """One encoder's embeddings of the owner's images and of the thief's queries."""

    name: str
    preprocessing: Preprocessing
    owned: Sample
    queries: Sample

    @classmethod
    def of(cls, encoder: Encoder, owned: ImageSet, queries: ImageSet) -> Self:
        """Run an encoder on both sets of images."""
        preprocessing = encoder.spec.preprocessing
        samples = (Sample.of(each, encoder.embed(each), preprocessing) for each in (owned, queries))
        return cls(encoder.name, preprocessing, *samples)


def _best_log10_p(
    statistics: Mapping[str, SignStatistic], signs: Callable[[int], Floats], looks: int
) -> float:
    """Return the smallest log10 p of the readings, corrected for them and for `looks` more."""
    values = evaluate_statistics(statistics, lambda _, length: signs(length), 1)
    best = min(statistics[name].log10_p(each)[0] for name, each in values.items())
    return round(bonferroni(float(best), len(statistics) * looks), 1)


def _log10_ps(readings: Readings, key: str) -> list[float]:
    """Return log10 of the p of the mark, and of the buyer's slot, as a claim corrects them."""
    return [
        _best_log10_p(readings.common, partial(common_signs, key), 1),
        _best_log10_p(readings.slot, partial(slot_signs, key, _SLOT), DEFAULT_SLOTS),
    ]


def measure(
    owner: Embedded, backbone: Embedded, images: int, recall: float, seed: int, *, pixels: bool
) -> dict[str, Any]:
    """Fit a mark on so many of the owner's images, and read each kind of rival on the same ones."""
    generator = np.random.default_rng([seed, images])
    rows, key = generator.permutation(len(owner.owned))[:images], generator.bytes(32).hex()
    assert owner.owned.thumbnails is not None
    probes = Sample(owner.owned.embeddings[rows], owner.owned.thumbnails[rows])
    basis = fit_basis(probes, owner.preprocessing, seed, embedding_only=not pixels)
    strength, _ = strongest_mark(basis, key, probes, QualityLimits(recall=recall))
    marker = Marker(basis, key, strength)

    def bought(sample: Sample) -> Floats:
        features = basis.features(sample.embeddings, sample.thumbnails)
        return marker.mark(sample.embeddings, features, _SLOT)

    def copied(queries: int) -> Floats:
        head = fit_ridge(backbone.queries.embeddings[:queries], answers[:queries])
        return np.asarray(head.predict(backbone.owned.embeddings[rows]))

    resold, answers = bought(probes), bought(owner.queries)
    rivals = {
        "resold vectors": Product().as_outputs(resold),
        "resold search": Product("search", min(images, 1_000), 300).as_outputs(resold),
        "copy": Product().as_outputs(copied(_QUERIES)),
        "copy of few": Product().as_outputs(copied(_FEW_QUERIES)),
    }
    names = DetectionSettings.for_basis(basis).readings
    outlook = Outlook.of(relative_strength(strength, probes.embeddings), images, DEFAULT_LEVEL)
    return {"outlook": outlook.model_dump()} | {
        name: _log10_ps(read_suspect(basis, probes, outputs, names), key)
        for name, outputs in rivals.items()
    }


def measurements(first: Embedded, second: Embedded, seeds: int) -> Iterator[dict[str, Any]]:
    """Yield a row for each seed, setting, owner and kind of mark."""
    pairs = (first, second), (second, first)
    for seed, (images, recall), (owner, backbone), pixels in product(
        range(seeds), _SETTINGS, pairs, (True, False)
    ):
        row = {"owner": owner.name, "images": images, "recall": recall, "pixels": pixels}
        try:
            yield row | measure(owner, backbone, images, recall, seed, pixels=pixels)
        except UnmarkableError:
            yield row | {"outlook": None}


def main(data: str, first_encoder: str, second_encoder: str, seeds: int = 2) -> None:
    """Print each registration's outlook, and log10 p of the mark and the slot in each rival."""
    images = load_images(data)
    owned = images.select(slice(MAX_PROBES))
    queries = images.select(slice(MAX_PROBES, MAX_PROBES + _QUERIES))
    first, second = (
        Embedded.of(load_encoder(each), owned, queries) for each in (first_encoder, second_encoder)
    )
    for row in measurements(first, second, seeds):
        print(json.dumps(row), flush=True)


if __name__ == "__main__":
    typer.run(main)
