"""The images as every encoder in a test sees them: each once plain, and in augmented views."""

from collections.abc import Iterator

import numpy as np
import torch

from arbitrator.limits import MAX_VIEW_SIZE
from encoderguard.arrays import Indices, Pixels
from encoderguard.images.augmentation import DRAWS_PER_IMAGE, Augmentation
from encoderguard.images.image_set import ImageSet
from encoderguard.images.preprocessing import Preprocessing, fitting_input_size
from encoderguard.images.tensors import to_pixels, to_tensor
from encoderguard.seeds import derive_seed

_PIXELS_PER_BATCH = 1 << 19
# Views alternate between training's augmentation and a gentle one. A copy that never saw a
# recoloured image is faithful only on the gentle views.
_AUGMENTATIONS = (Augmentation(), Augmentation(min_area=0.5, jitter_chance=0, grey_chance=0))


def view_side(images: ImageSet) -> int:
    """Return the side, in pixels, of the squares that suit the images."""
    return fitting_input_size(images, MAX_VIEW_SIZE)


class Views:
    """The plain and augmented views of some images, which are made on demand from a seed.

    A cell is the number of one view: cell `image × per_image + k` is that image's k-th view, and
    view 0 is the image itself. Any cell can be made alone, so that an API can be asked in any
    order. Views are 8-bit squares, to which each encoder applies its own preprocessing. Their
    `side` is by default the one that suits the images.
    """

    def __init__(self, images: ImageSet, views: int, seed: int, side: int | None = None) -> None:
        self.per_image = views + 1
        size = side or view_side(images)
        self.originals = Preprocessing.square(size).prepare_all(images)
        generator = np.random.default_rng(derive_seed(seed, "views"))
        self._draws = generator.random(
            (len(images) * self.per_image, DRAWS_PER_IMAGE), dtype=np.float32
        )

    def cells(self, rows: Indices, *, plain_only: bool = False) -> Indices:
        """Return the cells of the images at `rows`: of all their views, or of the plain one."""
        views = np.arange(1 if plain_only else self.per_image)
        return (rows[:, None] * self.per_image + views).ravel()

    def pixels(self, cells: Indices) -> Pixels:
        """Return the views at `cells`, as N×H×W×3."""
        rows, views = np.divmod(cells, self.per_image)
        pixels = np.array(self.originals[rows])
        for turn, augmentation in enumerate(_AUGMENTATIONS):
            chosen = (views > 0) & ((views - 1) % len(_AUGMENTATIONS) == turn)
            if chosen.any():
                originals = to_tensor(pixels[chosen], torch.device("cpu"))
                draws = torch.from_numpy(self._draws[cells[chosen]].T.copy())
                pixels[chosen] = to_pixels(augmentation.apply(originals, draws))
        return pixels

    def batches(self, cells: Indices) -> Iterator[Pixels]:
        """Yield the views at `cells` in order, in batches of a bounded number of pixels."""
        size = max(1, _PIXELS_PER_BATCH // self.originals.shape[1] ** 2)
        return (self.pixels(cells[start : start + size]) for start in range(0, len(cells), size))
