"""The description of an engine, and the check that its answers are close to the encoder's own."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
from PIL import Image

from encoderguard.arrays import Floats, Pixels
from encoderguard.encoders.encoder import Encoder

Network: TypeAlias = Callable[[Pixels], Floats]
"""A function from prepared images, N×S×S×3 at the input size S, to embeddings, N×d."""

# How far an engine's answer may be from the encoder's own, as a share of that answer's length.
TOLERANCES = {"fp32": 1e-4, "fp16": 2e-2}


@dataclass(frozen=True)
class Int8Cost:
    """The accuracy that int8 costs: its answers' cosines to the exact ones, on held-out images."""

    mean_cosine: float
    least_cosine: float
    images: int


@dataclass(frozen=True)
class Engine:
    """An encoder that is ready to run in one runtime, at one precision, on one device."""

    prepare: Callable[[Pixels], Pixels]
    """A function that scales and crops one decoded image, H×W×3, to the input size."""
    network: Network
    runtime: str
    precision: str
    device: str
    batch_size: int
    workers: int
    """The number of worker threads, each of which runs one batch at a time."""
    all_core_network: Network | None = None
    """A form of `network` that uses every core, for a batch that runs while no other does."""
    calibration: str | None = None
    """A hash of whatever decides an int8 engine's answers."""
    cost: Int8Cost | None = None
    """The accuracy that an int8 engine loses."""


def trial_images(side: int) -> Pixels:
    """Return three fixed images, 3×`side`×`side`×3, for checking and timing a network.

    They are patches of colour at three scales, which a network treats more like photos than noise.
    """
    random = np.random.default_rng(0)
    grids = [random.integers(0, 256, (cells, cells, 3), dtype=np.uint8) for cells in (3, 9, 27)]
    return np.stack([np.asarray(Image.fromarray(grid).resize((side, side))) for grid in grids])


def relative_distance(found: Floats, expected: Floats) -> float:
    """Return the largest distance between matching rows, as a share of the expected row's length.

    It is infinite if the shapes differ, or if `found` is not finite.
    """
    if found.shape != expected.shape or not np.isfinite(found).all():
        return np.inf
    lengths = np.linalg.norm(expected, axis=1).clip(np.finfo(np.float32).tiny)
    return float(np.max(np.linalg.norm(found - expected, axis=1) / lengths))


def one_by_one(network: Network, images: Pixels) -> Floats:
    """Return the N×d embeddings of N prepared images, each run in a batch of its own."""
    return np.concatenate([network(image[None]) for image in images])


def require_agreement(network: Network, encoder: Encoder, precision: str) -> None:
    """Raise `ValueError` unless a network gives the encoder's answers, within the tolerance.

    It tries a batch and a single image, since an export can fix the batch size unnoticed.
    """
    images = trial_images(encoder.spec.preprocessing.input_size)
    expected = encoder.embed_prepared(images)
    worst = max(
        relative_distance(network(images), expected),
        relative_distance(network(images[:1]), expected[:1]),
    )
    if worst > TOLERANCES[precision]:
        raise ValueError(f"its answers differ from the encoder's by {worst:.2g} of their length")
