"""Steps of thieves who know how the fingerprint works, but not its key."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
from sklearn.linear_model import LinearRegression
from typing_extensions import override

from attacker_client.attacks import copies
from attacker_client.attacks.catalogue import find_attack
from attacker_client.laundering.recipe import Recipe
from encoderguard.arrays import Floats
from encoderguard.devices import resolve_device
from encoderguard.embeddings import principal_axes
from encoderguard.encoders.bundle import save_bundle
from encoderguard.encoders.loader import load_encoder
from encoderguard.fingerprint.pixel_statistics import pixel_statistics, random_filters, thumbnails
from encoderguard.images.image_set import ImageSet
from encoderguard.storage.files import atomic_write
from encoderguard.training.loop import Schedule
from workbench.reproduce.datasets import ImageSlice
from workbench.reproduce.steps.base import StepContext
from workbench.reproduce.steps.models import DisguiseStep, ModelStep, ServableStep
from workbench.reproduce.steps.purchases import buy_with_each_account

_PIXEL_FEATURES = 320  # Twice as many as the mark is built from.
_SPARED_AXES = 32

CleaningMethod = Literal["regressing", "regressing where quiet", "comparing two accounts"]


def without_pixel_features(images: ImageSet, answers: Floats, seed: int, spared: int) -> Floats:
    """Remove from N×d answers what pixel features of the fingerprint's own kind predict.

    The answers' `spared` leading principal axes are left as they are.
    """
    filters = random_filters(np.random.default_rng(seed))
    statistics = pixel_statistics(thumbnails(np.stack(list(images))), filters)
    statistics /= statistics.std(axis=0) + 1e-3
    features = statistics @ principal_axes(statistics, _PIXEL_FEATURES)[1]
    centred = answers - answers.mean(axis=0)
    explained = LinearRegression().fit(features, centred).predict(features)
    axes = principal_axes(answers)[1][:, spared:]
    return np.asarray(answers - explained @ axes @ axes.T)


def without_differences(first: Floats, second: Floats) -> Floats:
    """Return the mean of two accounts' N×d answers, less every direction in which they differ."""
    variances, axes = principal_axes(first - second)
    axes = axes[:, variances > 1e-6 * variances[0]]
    mean = (first + second) / 2
    return np.asarray(mean - (mean - mean.mean(axis=0)) @ axes @ axes.T)


@dataclass(frozen=True)
class InformedStealStep(ModelStep):
    """Buys answers, tries to clean the fingerprint out of them, and trains a copy with `mse`."""

    title_format = "stealing with {queries}, {method}"
    description_format = (
        "Scrubbed(seller={served}, queries={queries}, method={method}, "
        "architecture={architecture}, schedule={schedule})"
    )

    served: ServableStep
    queries: ImageSlice
    method: CleaningMethod
    architecture: str
    schedule: Schedule

    @property
    def accounts(self) -> int:
        """How many accounts the thief buys with."""
        return 2 if self.method == "comparing two accounts" else 1

    @override
    def run(self, context: StepContext) -> None:
        images, seed = self.queries.load(), self.own_seed(context)
        bought, *others = buy_with_each_account(context, self.served, self.queries, self.accounts)
        if others:
            answers = without_differences(bought, *others)
        else:
            spared = 0 if self.method == "regressing" else _SPARED_AXES
            answers = without_pixel_features(images, bought, seed, spared)
        copy = copies.train(
            copies.InitialCopy.of(self.architecture, images, None, resolve_device(context.device)),
            images,
            answers.astype(np.float32),
            find_attack("mse"),
            self.schedule,
            seed=seed,
            checkpoint=None,
            progress=context.progress,
        )
        save_bundle(copy, self.bundle(context), force=True)


@dataclass(frozen=True)
class ProjectionStep(DisguiseStep):
    """Projects a copy onto the leading principal components of its embeddings of `images`.

    Without a number of `components`, it whitens the embeddings and rotates them at random.
    """

    description_format = "Projected(copy={copy}, images={images}, components={components})"

    images: ImageSlice
    components: int | None = None

    @property
    @override
    def title(self) -> str:
        return "projecting a copy" if self.components else "whitening a copy"

    @override
    def recipe(self, context: StepContext) -> Recipe:
        copy = load_encoder(self.copy.bundle(context), device=context.device)
        variances, matrix = principal_axes(copy.embed(self.images.load()), self.components)
        if not self.components:
            generator, size = np.random.default_rng(self.own_seed(context)), len(variances)
            rotation = np.linalg.qr(generator.normal(size=(size, size)))[0]
            matrix = matrix / np.sqrt(variances) @ rotation
        with atomic_write(self.folder(context) / "map.npy") as file:
            np.save(file, matrix)
        return Recipe(linear_map=matrix.astype(np.float64))
