"""The images that a thief will send, all made before anything is paid."""

import logging
from dataclasses import dataclass

import numpy as np
import torch

from attacker_client.adaptive.tactics import Tactics
from encoderguard.api.schemas import ModelCard
from encoderguard.arrays import Pixels
from encoderguard.errors import DataError
from encoderguard.images.augmentation import Augmentation
from encoderguard.images.decoder import pixel_hash
from encoderguard.images.image_set import ImageSet
from encoderguard.images.preprocessing import Preprocessing, fitting_size
from encoderguard.images.scratch import scratch_array
from encoderguard.images.tensors import to_pixels, to_tensor
from encoderguard.progress import Progress
from encoderguard.seeds import derive_seed

logger = logging.getLogger(__name__)

_VIEW = Augmentation(min_area=0.5, jitter_chance=0, grey_chance=0)


@dataclass(frozen=True)
class Queries:
    """A query's name is its view's hash, and for a repeat also its number and jitter."""

    pixels: Pixels
    """The distinct views."""
    originals: list[int]
    """For each view, the number of its image."""
    rows: dict[str, int]
    """Each query's view, in the order of sending: every view once, and then the repeats."""
    jitter: int

    def by_name(self, names: list[str]) -> Pixels:
        sent = self.pixels[[self.rows[name] for name in names]]
        for row, name in enumerate(names):
            if "#" in name:
                random = np.random.default_rng(derive_seed(name))
                steps = random.integers(-self.jitter, self.jitter + 1, sent.shape[1:])
                sent[row] = np.clip(sent[row] + steps, 0, 255)
        return sent


def choose_queries(
    images: ImageSet, budget: int, model: ModelCard, tactics: Tactics, progress: Progress
) -> Queries:
    """From the first distinct images. Each image alone decides its views, so they are paid once."""
    preprocessing = Preprocessing.square(fitting_size(images, model.input_size))
    wanted = tactics.images_within(budget)
    size, most = preprocessing.input_size, min(wanted, len(images))
    pixels = scratch_array((most * tactics.views, size, size, 3), np.uint8)
    views: dict[str, int] = {}
    originals: list[int] = []
    count = 0
    for image in map(preprocessing.prepare, images):
        if (digest := pixel_hash(image)) in views:
            continue
        for view in (image, *(_view(image, digest, n) for n in range(1, tactics.views))):
            if views.setdefault(pixel_hash(view), len(views)) == len(originals):
                pixels[len(originals)] = view
                originals.append(count)
        count += 1
        progress("Reading images", count, most)
        if count == most:
            break
    if count < 2:
        raise DataError(f"{images.name} has one distinct image, and a copy needs at least two.")
    if count < wanted:
        logger.info("%s has only %d distinct images, fewer than --budget.", images.name, count)
    repeats = {
        f"{digest}#{number}±{tactics.jitter}": row
        for number in range(1, tactics.repeats)
        for digest, row in views.items()
    }
    return Queries(pixels[: len(views)], originals, views | repeats, tactics.jitter)


def _view(image: Pixels, digest: str, number: int) -> Pixels:
    generator = torch.Generator().manual_seed(derive_seed(digest, number))
    view: Pixels = to_pixels(_VIEW(to_tensor(image[None], torch.device("cpu")), generator))[0]
    return view
