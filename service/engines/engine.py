"""The description of an engine, and the check that its answers are close to the encoder's own."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from encoderguard.arrays import Floats, Pixels
from encoderguard.encoders.encoder import Encoder
from encoderguard.encoders.trials import (
    FP32_TOLERANCE,
    Network,
    one_by_one,
    relative_distance,
    trial_images,
)
from encoderguard.images.image_set import FileSource, ImageSet
from service.engines.interface import Inputs

__all__ = [
    "TOLERANCES",
    "Engine",
    "Int8Cost",
    "Network",
    "one_by_one",
    "relative_distance",
    "require_agreement",
    "trial_images",
]

# How far an engine's answer may be from the encoder's own, as a share of that answer's length.
TOLERANCES = {"fp32": FP32_TOLERANCE, "fp16": 2e-2}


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
    least_jpeg_side: int | None = None
    """With `--fast-jpeg`, the size in pixels down to which a JPEG is scaled as it is decoded."""

    def load(self, items: ImageSet) -> Inputs:
        """Decode images, and scale and crop them to the input size."""
        if self.least_jpeg_side and isinstance(items.source, FileSource):
            source = replace(items.source, least_jpeg_side=self.least_jpeg_side)
            items = replace(items, source=source)
        return Inputs(np.stack([self.prepare(image) for image in items]))

    def run(self, inputs: Inputs, *, is_alone: bool) -> Floats:
        """Return a batch's N×d embeddings, on every core if no other batch is under way."""
        return ((is_alone and self.all_core_network) or self.network)(inputs.array)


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
