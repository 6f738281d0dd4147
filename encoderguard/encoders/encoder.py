"""An encoder, whatever runs it: images in, embeddings out."""

import hashlib
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from encoderguard.arrays import Floats, Pixels
from encoderguard.embeddings import require_finite, require_informative
from encoderguard.encoders.spec import EncoderSpec
from encoderguard.errors import DataError, EncoderError, reported_as
from encoderguard.images.image_set import ImageSet
from encoderguard.images.preprocessing import Preprocessing, in_batches
from encoderguard.images.scratch import scratch_array
from encoderguard.progress import Progress, silent
from encoderguard.storage.records import canonical_json


def normalise(images: Tensor, preprocessing: Preprocessing) -> Tensor:
    """N×3×H×W in [0, 1] to a network's input."""
    mean = images.new_tensor(preprocessing.mean)[:, None, None]
    std = images.new_tensor(preprocessing.std)[:, None, None]
    return (images - mean).div_(std).contiguous(memory_format=torch.channels_last)


class Encoder(ABC):
    weights_file: str
    """The name of its weights in a bundle."""

    def __init__(self, spec: EncoderSpec, name: str, device: torch.device) -> None:
        self.spec = spec
        self.name = name
        self.device = device

    @abstractmethod
    def weights(self) -> bytes:
        """The content of `weights_file`."""

    @abstractmethod
    def untrained(self, seed: int) -> "Encoder | None":
        """The same architecture with fresh weights, if it can be built."""

    @abstractmethod
    def _forward(self, pixels: Pixels) -> Floats:
        """From N images that are already at the input size."""

    @abstractmethod
    def _identifying_bytes(self) -> Iterator[bytes]: ...

    @cached_property
    def identity(self) -> str:
        """SHA-256 of the description and the weights' values, however they were saved."""
        digest = hashlib.sha256(canonical_json(self.spec.model_dump(exclude_none=True)))
        for part in self._identifying_bytes():
            digest.update(part)
        return digest.hexdigest()

    def embed(
        self, images: ImageSet | list[Pixels] | Pixels, progress: Progress = silent
    ) -> Floats:
        """float32 N×d, from a set, a list of RGB images, or a uint8 array of images."""
        if isinstance(images, np.ndarray):
            images = ImageSet.from_array(images)
        if len(images) == 0:
            raise DataError("There are no images to embed.")
        embeddings, done = scratch_array((len(images), self.spec.dimension), np.float32), 0
        for batch in in_batches(map(self.spec.preprocessing.prepare, images)):
            embeddings[done : done + len(batch)] = self.embed_prepared(batch)
            done += len(batch)
            progress("Embedding", done, len(images))
        return embeddings

    def embed_batches(self, batches: Iterable[Pixels]) -> Iterator[Floats]:
        return map(self.embed, batches)

    def embed_prepared(self, pixels: Pixels) -> Floats:
        """One batch that has been scaled and cropped already."""
        rows = self._forward(pixels)
        if rows.shape != (len(pixels), self.spec.dimension):
            raise EncoderError(
                f"{self.name} returns the shape {rows.shape} for {len(pixels)} images, "
                f"and its description says dimension {self.spec.dimension}."
            )
        require_finite(rows, self.name)
        return rows

    def check(self) -> None:
        """Run a few unlike images, so that a broken encoder is refused before any work."""
        side = self.spec.preprocessing.input_size
        noise = np.random.default_rng(0).integers(0, 256, (side, side, 3), dtype=np.uint8)
        images = [noise, np.sort(noise, axis=0), np.zeros_like(noise), np.full_like(noise, 255)]
        with reported_as(EncoderError, f"{self.name} does not run on {side}×{side} images"):
            require_informative(self.embed(images), self.name)
