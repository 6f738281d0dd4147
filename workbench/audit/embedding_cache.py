"""A cache of embeddings, so that the encoder runs once for each image of a whole audit."""

import secrets
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path

import numpy as np
import torch
from typing_extensions import override

from encoderguard.arrays import Floats, Pixels
from encoderguard.encoders.encoder import Encoder
from encoderguard.encoders.torch_encoder import TorchEncoder
from encoderguard.errors import EncoderGuardError, reported_as
from encoderguard.images.decoder import pixel_hash
from encoderguard.storage.files import atomic_write
from service.engines.engine import Engine
from service.engines.selection import start_engine
from service.settings import EngineSettings

FORMAT_VERSION = 1
_MAX_UNSAVED_ROWS = 2_000


class CachingEncoder(Encoder):
    """Wraps an encoder, and keeps every embedding in memory and in files under `folder`.

    Its length is the number of cached embeddings. Only one thread may use it at a time.
    """

    def __init__(self, encoder: Encoder, folder: Path) -> None:
        super().__init__(encoder.spec, encoder.name, encoder.device, encoder.text_tower)
        self._encoder, self.weights_file = encoder, encoder.weights_file
        self._folder = folder / f"{encoder.identity[:16]}.v{FORMAT_VERSION}"
        self._embeddings: dict[str, Floats] = {}
        self._unsaved: list[str] = []
        for path in self._folder.glob("*.npz"):
            with reported_as(EncoderGuardError, f"Delete {path}"), np.load(path) as stored:
                self._embeddings.update(zip(stored["hashes"].tolist(), stored["rows"], strict=True))

    def __len__(self) -> int:
        return len(self._embeddings)

    @override
    def weights(self) -> bytes:
        return self._encoder.weights()

    @override
    def untrained(self, seed: int) -> Encoder | None:
        return self._encoder.untrained(seed)

    @override
    def _identifying_bytes(self) -> Iterator[bytes]:
        return self._encoder._identifying_bytes()

    @cached_property
    def _engine(self) -> Engine:
        # Exporting a `tiny` encoder to ONNX would take longer than all of its answers.
        is_tiny = isinstance(self._encoder, TorchEncoder) and self.spec.architecture == "tiny"
        settings = EngineSettings(
            self._folder, runtime="torch" if is_tiny else "auto", precision="fp32"
        )
        return start_engine(self._encoder, settings)

    def _embed_uncached(self, pixels: Pixels) -> Floats:
        engine = self._engine
        network = engine.network if torch.get_num_threads() == 1 else engine.all_core_network
        starts = range(0, len(pixels), engine.batch_size)
        parts = [(network or engine.network)(pixels[n : n + engine.batch_size]) for n in starts]
        return np.concatenate(parts)

    @override
    def _forward(self, pixels: Pixels) -> Floats:
        hashes = [pixel_hash(image) for image in pixels]
        if new := {each: row for row, each in enumerate(hashes) if each not in self._embeddings}:
            rows = self._embed_uncached(pixels[list(new.values())])
            self._embeddings.update(zip(new, rows, strict=True))
            self._unsaved += new
        if len(self._unsaved) >= _MAX_UNSAVED_ROWS:
            self.save()
        return np.stack([self._embeddings[each] for each in hashes])

    def save(self) -> None:
        """Write the embeddings that no file holds yet to a new file."""
        if hashes := self._unsaved:
            rows = np.stack([self._embeddings[each] for each in hashes])
            with atomic_write(self._folder / f"{secrets.token_hex(8)}.npz") as file:
                np.savez(file, hashes=hashes, rows=rows)
            self._unsaved = []
