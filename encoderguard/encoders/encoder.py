"""The interface that every encoder has, whether PyTorch or ONNX Runtime runs it."""

import hashlib
import logging
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from functools import cache, cached_property

import numpy as np
import torch
from torch import Tensor

from encoderguard.arrays import Floats, Pixels
from encoderguard.embeddings import require_finite, require_informative
from encoderguard.encoders.spec import EncoderSpec
from encoderguard.encoders.text_tower import TEXTS_PER_BATCH, TextTower
from encoderguard.errors import DataError, EncoderError, reported_as
from encoderguard.images.image_set import ImageSet
from encoderguard.images.preprocessing import Preprocessing, in_batches
from encoderguard.images.scratch import scratch_array
from encoderguard.progress import Progress, silent
from encoderguard.storage.records import canonical_json
from encoderguard.texts import Truncation

logger = logging.getLogger(__name__)


def normalise(images: Tensor, preprocessing: Preprocessing) -> Tensor:
    """Turn N×3×H×W images in [0, 1] into a network's input, by each channel's mean and std."""
    mean = images.new_tensor(preprocessing.mean)[:, None, None]
    std = images.new_tensor(preprocessing.std)[:, None, None]
    return (images - mean).div_(std).contiguous(memory_format=torch.channels_last)


class Encoder(ABC):
    """A network with its preprocessing, which turns images of any size into embeddings.

    Get one from `load_encoder` or `train_simclr`, and save it with `save_bundle`:

        encoder = load_encoder("my-bundle")
        embeddings = encoder.embed(load_images("photos"))  # N × encoder.spec.dimension

    `spec` describes the architecture and the preprocessing, `name` is what error messages call the
    encoder, and `device` is the device that it was loaded for. A two-tower model, such as CLIP
    or SigLIP, also has a `text_tower`, with which `embed_texts` puts texts in the same space.
    """

    weights_file: str
    """The name of the file that holds the weights in a bundle."""

    text_tower: TextTower | None = None

    def __init__(
        self,
        spec: EncoderSpec,
        name: str,
        device: torch.device,
        text_tower: TextTower | None = None,
    ) -> None:
        # An encoder that is made from another's spec does not inherit its text tower, which would
        # no longer match the images.
        self.spec = spec.with_text(text_tower.spec if text_tower else None)
        self.text_tower = text_tower
        self.name = name
        self.device = device

    @abstractmethod
    def weights(self) -> bytes:
        """Return the image side's weights as a bundle stores them, in the file `weights_file`."""

    @abstractmethod
    def untrained(self, seed: int) -> "Encoder | None":
        """Return an encoder of the same architecture, with random weights drawn from `seed`.

        Returns None for an ONNX encoder, whose architecture cannot be rebuilt.
        """

    @abstractmethod
    def _forward(self, pixels: Pixels) -> Floats:
        """Return the N×d embeddings of N×H×W×3 images that are already at the input size."""

    @abstractmethod
    def _identifying_bytes(self) -> Iterator[bytes]:
        """Yield the weights in the form that `identity` hashes."""

    @cached_property
    def identity(self) -> str:
        """The encoder's SHA-256 in hex, over its spec and weights, however they were saved."""
        digest = hashlib.sha256(canonical_json(self.spec.model_dump(exclude_none=True)))
        for part in self._identifying_bytes():
            digest.update(part)
        for part in self.text_tower.identifying_bytes() if self.text_tower else ():
            digest.update(part)
        return digest.hexdigest()

    @cached_property
    def depends_on_batch(self) -> bool:
        """Whether an image's embedding changes with the other images that are run beside it."""
        return False

    def embed(
        self, images: ImageSet | list[Pixels] | Pixels, progress: Progress = silent
    ) -> Floats:
        """Return the images' embeddings as a float32 N×d array, in the images' order.

        `images` is an `ImageSet`, a list of uint8 H×W×3 images of any sizes, or a uint8 array of
        N×H×W or N×H×W×C. They are scaled, cropped, normalised and batched here. Raises `DataError`
        if there are none or one is unreadable, and `EncoderError` if an embedding is not finite.
        """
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

    def embed_texts(
        self, texts: Sequence[str], *, truncate: Truncation = "end", progress: Progress = silent
    ) -> Floats:
        """Return the texts' embeddings as a float32 N×d array, in the same space as the images'.

        A text that is too long for the model loses its `end` or its `start`, as `truncate` says,
        and with `none` it raises `TextTooLongError`. Raises `EncoderError` if the encoder has no
        text tower, and `DataError` if there are no texts or one is not valid Unicode.
        """
        if self.text_tower is None:
            raise EncoderError(
                f"{self.name} embeds images only. For text, use a model that has a text tower, "
                "such as CLIP or SigLIP."
            )
        if len(texts) == 0:
            raise DataError("There are no texts to embed.")
        tokens = self.text_tower.tokenise(texts, truncate=truncate)
        embeddings = scratch_array((len(texts), self.spec.dimension), np.float32)
        for start in range(0, len(texts), TEXTS_PER_BATCH):
            end = min(start + TEXTS_PER_BATCH, len(texts))
            embeddings[start:end] = self.text_tower.embed_tokens(tokens[start:end])
            progress("Embedding texts", end, len(texts))
        return embeddings

    def embed_batches(self, batches: Iterable[Pixels]) -> Iterator[Floats]:
        """Yield the N×d embeddings of each uint8 N×H×W×3 batch, as it is asked for."""
        return map(self.embed, batches)

    def embed_prepared(self, pixels: Pixels) -> Floats:
        """Return the N×d embeddings of one uint8 N×H×W×3 batch that is scaled and cropped."""
        rows = self._forward(pixels)
        if rows.shape != (len(pixels), self.spec.dimension):
            raise EncoderError(
                f"{self.name} returns the shape {rows.shape} for {len(pixels)} images, "
                f"and its description says dimension {self.spec.dimension}."
            )
        require_finite(rows, self.name)
        return rows

    def check(self) -> None:
        """Raise `EncoderError` if the encoder fails on four trial images, or embeds them all alike.

        This refuses a broken encoder before any work is spent on it. An encoder whose answers
        depend on their batch gets a warning.
        """
        side = self.spec.preprocessing.input_size
        noise = np.random.default_rng(0).integers(0, 256, (side, side, 3), dtype=np.uint8)
        images = [noise, np.sort(noise, axis=0), np.zeros_like(noise), np.full_like(noise, 255)]
        with reported_as(EncoderError, f"{self.name} does not run on {side}×{side} images"):
            require_informative(self.embed(images), self.name)
            if self.depends_on_batch:
                _warn_of_batch_dependence(self.name)


def warn_of_dropped_text_tower(encoder: Encoder, change: str) -> None:
    """Warn, if the encoder has a text tower, that the result of a `change` to it has none."""
    if encoder.text_tower:
        logger.warning(
            f"{change} changes the image side of {encoder.name} alone, so its text tower would no "
            "longer match. The result embeds images only."
        )


@cache  # One warning is enough for an encoder that a command checks several times.
def _warn_of_batch_dependence(name: str) -> None:
    logger.warning(
        f"The answers of {name} depend on their batch, and only `serve` runs each image alone. "
        "`encoderguard import BUNDLE --out NEW` writes a bundle that always does, "
        "with a new identity."
    )
