"""An engine, and how far its answers may be from the encoder's own."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
from PIL import Image

from encoderguard.arrays import Floats, Pixels
from encoderguard.encoders.encoder import Encoder

Network: TypeAlias = Callable[[Pixels], Floats]
"""From N images at the input size to N×d."""

# The distance between two answers for one image, as a share of the answer's length.
TOLERANCES = {"fp32": 1e-4, "fp16": 2e-2}


@dataclass(frozen=True)
class Cost:
    """The cosine of an engine's answers to the exact ones."""

    mean_cosine: float
    least_cosine: float
    images: int


@dataclass(frozen=True)
class Engine:
    prepare: Callable[[Pixels], Pixels]
    """From one decoded image to the input size."""
    network: Network
    runtime: str
    precision: str
    device: str
    batch_size: int
    lanes: int
    """How many batches it runs at once."""
    lone_network: Network | None = None
    """One that uses every core, for a batch that has them to itself."""
    calibration: str | None = None
    """A hash of whatever decides an int8 engine's answers."""
    cost: Cost | None = None


def trial_images(side: int) -> Pixels:
    """Patches of colour at several scales, which a network treats more like photos than noise."""
    random = np.random.default_rng(0)
    grids = [random.integers(0, 256, (cells, cells, 3), dtype=np.uint8) for cells in (3, 9, 27)]
    return np.stack([np.asarray(Image.fromarray(grid).resize((side, side))) for grid in grids])


def distance(found: Floats, expected: Floats) -> float:
    """The largest over the rows, in the units of `TOLERANCES`."""
    if found.shape != expected.shape or not np.isfinite(found).all():
        return np.inf
    lengths = np.linalg.norm(expected, axis=1).clip(np.finfo(np.float32).tiny)
    return float(np.max(np.linalg.norm(found - expected, axis=1) / lengths))


def one_by_one(network: Network, images: Pixels) -> Floats:
    return np.concatenate([network(image[None]) for image in images])


def require_agreement(network: Network, encoder: Encoder, precision: str) -> None:
    """Both in a batch and alone, since an export can fix the batch size unnoticed."""
    images = trial_images(encoder.spec.preprocessing.input_size)
    expected = encoder.embed_prepared(images)
    worst = max(distance(network(images), expected), distance(network(images[:1]), expected[:1]))
    if worst > TOLERANCES[precision]:
        raise ValueError(f"its answers differ from the encoder's by {worst:.2g} of their length")
