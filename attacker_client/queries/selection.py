"""The images that a thief will send, all prepared before anything is paid."""

import logging
from dataclasses import dataclass

import numpy as np
import torch

from attacker_client.adaptive.tactics import Tactics
from encoderguard.arrays import Pixels
from encoderguard.errors import DataError
from encoderguard.images.augmentation import Augmentation
from encoderguard.images.decoder import pixel_hash
from encoderguard.images.image_set import ImageSet
from encoderguard.images.preprocessing import Preprocessing, fitting_input_size
from encoderguard.images.scratch import scratch_array
from encoderguard.images.tensors import to_pixels, to_tensor
from encoderguard.progress import Progress
from encoderguard.seeds import derive_seed

logger = logging.getLogger(__name__)

_CROP = Augmentation(min_area=0.5, jitter_chance=0, grey_chance=0)


@dataclass(frozen=True)
class Queries:
    """The queries to send, by name.

    A query is one sending of a view. Its name is the view's hash, followed for a repeat by the
    repeat's number and jitter. Where several accounts buy one query, the name of each further
    purchase ends in "@" and the account's number.
    """

    pixels: Pixels
    """The distinct views, as N×H×W×3."""
    originals: list[int]
    """The number of the image that each view was made from."""
    rows: dict[str, int]
    """Each query's row in `pixels`, in the order of sending: every view, and then the repeats."""
    jitter: int
    """The most by which a repeat changes a pixel value."""
    images_read: int = 0
    """The number of the thief's images that were read to make the views, duplicates included."""

    @property
    def image_count(self) -> int:
        """The number of distinct images that the views were made from."""
        return self.originals[-1] + 1

    def pixels_to_send(self, names: list[str]) -> Pixels:
        """Return the images of the named queries, as N×H×W×3. A repeat's name seeds its jitter."""
        sent = self.pixels[[self.rows[name] for name in names]]
        for row, name in enumerate(names):
            if "#" in name:  # Only the name of a repeat holds a "#".
                random = np.random.default_rng(derive_seed(name.partition("@")[0]))
                steps = random.integers(-self.jitter, self.jitter + 1, sent.shape[1:])
                sent[row] = np.clip(sent[row] + steps, 0, 255)
        return sent


def choose_queries(
    images: ImageSet, wanted: int, max_side: int, tactics: Tactics, progress: Progress
) -> Queries:
    """Make the queries of the first `wanted` distinct images, as squares up to `max_side`.

    An image's views depend on that image alone, so a later run makes the same ones and does not pay
    for them again.
    """
    preprocessing = Preprocessing.square(fitting_input_size(images, max_side))
    size, max_images = preprocessing.input_size, min(wanted, len(images))
    pixels = scratch_array((max_images * tactics.views, size, size, 3), np.uint8)
    views: dict[str, int] = {}
    originals: list[int] = []
    count = read = 0
    for image in map(preprocessing.prepare, images):
        read += 1
        if (digest := pixel_hash(image)) in views:
            continue
        for view in (image, *(_cropped_view(image, digest, n) for n in range(1, tactics.views))):
            if (name := pixel_hash(view)) not in views:
                pixels[len(views)] = view
                views[name] = len(views)
                originals.append(count)
        count += 1
        progress("Reading images", count, max_images)
        if count == max_images:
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
    return Queries(pixels[: len(views)], originals, views | repeats, tactics.jitter, read)


def _cropped_view(image: Pixels, digest: str, number: int) -> Pixels:
    generator = torch.Generator().manual_seed(derive_seed(digest, number))
    view: Pixels = to_pixels(_CROP(to_tensor(image[None], torch.device("cpu")), generator))[0]
    return view
