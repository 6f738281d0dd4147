"""Thieves who know how the fingerprint works, but not its key."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np
from sklearn.linear_model import LinearRegression

from attacker_client.attacks import copies
from attacker_client.attacks.catalogue import find_attack
from encoderguard.arrays import Floats
from encoderguard.devices import resolve_device
from encoderguard.embeddings import principal_axes
from encoderguard.encoders.bundle import save_bundle
from encoderguard.encoders.loader import load_encoder
from encoderguard.fingerprint.pixel_statistics import pixel_statistics, random_filters, thumbnails
from encoderguard.images.image_set import ImageSet
from encoderguard.progress import silent
from encoderguard.training.loop import Schedule
from workbench.reproduce.datasets import Images
from workbench.reproduce.lab import Lab
from workbench.reproduce.step import Figures
from workbench.reproduce.steps.buying import buy_as_each
from workbench.reproduce.steps.encoders import Made, Seller

_PIXEL_FEATURES = 320  # Twice the mark's.
_SPARED = 32

Method = Literal["regressing", "regressing where quiet", "comparing two accounts"]


def without_pixel_features(images: ImageSet, answers: Floats, seed: int, spared: int) -> Floats:
    """Regresses out the scheme's own kind of features, but along the `spared` leading axes."""
    filters = random_filters(np.random.default_rng(seed))
    statistics = pixel_statistics(thumbnails(np.stack(list(images))), filters)
    statistics /= statistics.std(axis=0) + 1e-3
    features = statistics @ principal_axes(statistics, _PIXEL_FEATURES)[1]
    centred = answers - answers.mean(axis=0)
    explained = LinearRegression().fit(features, centred).predict(features)
    axes = principal_axes(answers)[1][:, spared:]
    return np.asarray(answers - explained @ axes @ axes.T)


def without_differences(first: Floats, second: Floats) -> Floats:
    """Two accounts' mean answer, less every direction in which they differ."""
    variances, axes = principal_axes(first - second)
    axes = axes[:, variances > 1e-6 * variances[0]]
    mean = (first + second) / 2
    return np.asarray(mean - (mean - mean.mean(axis=0)) @ axes @ axes.T)


@dataclass(frozen=True)
class Scrubbed(Made):
    """A copy by `mse`, of answers that the thief has cleaned first."""

    seller: Seller
    queries: Images
    method: Method
    architecture: str
    schedule: Schedule

    @property
    def title(self) -> str:
        return f"stealing with {self.queries}, {self.method}"

    @property
    def accounts(self) -> int:
        return 2 if self.method == "comparing two accounts" else 1

    def run(self, lab: Lab, folder: Path) -> Figures:
        images, seed = self.queries.load(), lab.seed_for(self)
        bought, *others = buy_as_each(lab, self.seller, self.queries, self.accounts)
        if others:
            answers = without_differences(bought, *others)
        else:
            spared = 0 if self.method == "regressing" else _SPARED
            answers = without_pixel_features(images, bought, seed, spared)
        copy = copies.train(
            copies.InitialCopy.of(self.architecture, images, None, resolve_device(lab.device)),
            images,
            answers.astype(np.float32),
            find_attack("mse"),
            self.schedule,
            seed=seed,
            checkpoint=None,
            progress=silent,
        )
        save_bundle(copy, self.bundle(lab), force=True)
        return {}


@dataclass(frozen=True)
class Projected(Made):
    """A copy's leading components. Without a number it is whitened, and then rotated."""

    copy: Made
    images: Images
    components: int | None = None

    @property
    def title(self) -> str:
        return "projecting a copy" if self.components else "whitening a copy"

    def run(self, lab: Lab, folder: Path) -> Figures:
        bundle = self.copy.bundle(lab)
        embeddings = load_encoder(bundle, device=lab.device).embed(self.images.load())
        variances, matrix = principal_axes(embeddings, self.components)
        if not self.components:
            drawn = np.random.default_rng(lab.seed_for(self)).normal(size=(len(variances),) * 2)
            matrix = matrix / np.sqrt(variances) @ np.linalg.qr(drawn)[0]
        np.save(folder / "map.npy", matrix)
        return self.make(lab, "launder", bundle, "--linear-map", folder / "map.npy")
