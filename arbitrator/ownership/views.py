"""The augmented views that every encoder in a test sees."""

from collections.abc import Sequence

import numpy as np
import torch

from arbitrator.ownership.consistency import consistency_scores
from encoderguard.arrays import Floats
from encoderguard.encoders.encoder import Encoder
from encoderguard.images.augmentation import Augmentation
from encoderguard.images.image_set import ImageSet
from encoderguard.images.preprocessing import Preprocessing, fitting_size
from encoderguard.images.scratch import scratch_array
from encoderguard.images.tensors import to_pixels, to_tensor
from encoderguard.progress import Progress
from encoderguard.seeds import derive_seed

_MAX_VIEW_SIZE = 224
_PIXELS_PER_BLOCK = 1 << 19


def score_views(
    encoders: Sequence[Encoder], images: ImageSet, views: int, seed: int, progress: Progress
) -> Floats:
    """N×k consistency scores. The same images and seed give the same views in every call.

    Views are plain 8-bit images, to which each encoder applies its own preprocessing.
    """
    square = Preprocessing.square(fitting_size(images, _MAX_VIEW_SIZE))
    block_size = max(1, _PIXELS_PER_BLOCK // (views * square.input_size**2))
    generator = torch.Generator().manual_seed(derive_seed(seed, "views"))
    augment = Augmentation()
    embeddings = [
        scratch_array((len(images), views, encoder.spec.dimension), np.float32)
        for encoder in encoders
    ]
    for start in range(0, len(images), block_size):
        block = slice(start, start + block_size)
        originals = square.prepare_all(images.select(block))
        repeated = to_tensor(originals.repeat(views, axis=0), torch.device("cpu"))
        seen = to_pixels(augment(repeated, generator))
        for encoder, rows in zip(encoders, embeddings, strict=True):
            rows[block] = encoder.embed(seen).reshape(len(originals), views, -1)
        progress("Scoring views", start + len(originals), len(images))
    return np.column_stack([consistency_scores(rows) for rows in embeddings])
