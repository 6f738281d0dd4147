"""The images as every encoder in a test sees them: each once plain, and in augmented views."""

from collections.abc import Iterator

import numpy as np
import torch

from encoderguard.arrays import Indices, Pixels
from encoderguard.images.augmentation import DRAWS, Augmentation
from encoderguard.images.image_set import ImageSet
from encoderguard.images.preprocessing import Preprocessing, fitting_size
from encoderguard.images.tensors import to_pixels, to_tensor
from encoderguard.seeds import derive_seed

_MAX_VIEW_SIZE = 224
_PIXELS_PER_BATCH = 1 << 19
# Views take turns. A copy that never saw a recoloured image is faithful only on the gentle ones.
_AUGMENTATIONS = (Augmentation(), Augmentation(min_area=0.5, jitter_chance=0, grey_chance=0))


class Views:
    """Cell `image × per_image + k` is that image's k-th view, and view 0 is the image itself.

    Views are plain 8-bit squares, to which each encoder applies its own preprocessing. Any cell
    can be made alone, so that an API can be asked in any order.
    """

    def __init__(self, images: ImageSet, views: int, seed: int) -> None:
        self.per_image = views + 1
        self.originals = Preprocessing.square(fitting_size(images, _MAX_VIEW_SIZE)).prepare_all(
            images
        )
        generator = np.random.default_rng(derive_seed(seed, "views"))
        self._draws = generator.random((len(images) * self.per_image, DRAWS), dtype=np.float32)

    def __len__(self) -> int:
        return len(self.originals)

    def cells(self, rows: Indices, *, plain_only: bool = False) -> Indices:
        return (
            rows[:, None] * self.per_image + np.arange(1 if plain_only else self.per_image)
        ).ravel()

    def pixels(self, cells: Indices) -> Pixels:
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
        size = max(1, _PIXELS_PER_BATCH // self.originals.shape[1] ** 2)
        return (self.pixels(cells[start : start + size]) for start in range(0, len(cells), size))
