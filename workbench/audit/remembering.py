"""An encoder that runs once for each image, however many services answer with it."""

import secrets
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path

import numpy as np
import torch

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
_ROWS_IN_A_FILE = 2_000


class Remembering(Encoder):
    """For one thread at a time."""

    def __init__(self, encoder: Encoder, folder: Path) -> None:
        super().__init__(encoder.spec, encoder.name, encoder.device)
        self._encoder, self.weights_file = encoder, encoder.weights_file
        self._folder = folder / f"{encoder.identity[:16]}.v{FORMAT_VERSION}"
        self._known: dict[str, Floats] = {}
        self._unsaved: list[str] = []
        for path in self._folder.glob("*.npz"):
            with reported_as(EncoderGuardError, f"Delete {path}"), np.load(path) as stored:
                self._known.update(zip(stored["hashes"].tolist(), stored["rows"], strict=True))

    def __len__(self) -> int:
        return len(self._known)

    def weights(self) -> bytes:
        return self._encoder.weights()

    def untrained(self, seed: int) -> Encoder | None:
        return self._encoder.untrained(seed)

    def _identifying_bytes(self) -> Iterator[bytes]:
        return self._encoder._identifying_bytes()

    @cached_property
    def _engine(self) -> Engine:
        # Exporting so small an encoder would take longer than all of its answers.
        is_tiny = isinstance(self._encoder, TorchEncoder) and self.spec.architecture == "tiny"
        settings = EngineSettings(self._folder, runtime="torch" if is_tiny else "auto")
        return start_engine(self._encoder, settings)

    def _run(self, pixels: Pixels) -> Floats:
        engine = self._engine
        network = engine.network if torch.get_num_threads() == 1 else engine.lone_network
        starts = range(0, len(pixels), engine.batch_size)
        parts = [(network or engine.network)(pixels[n : n + engine.batch_size]) for n in starts]
        return np.concatenate(parts)

    def _forward(self, pixels: Pixels) -> Floats:
        hashes = [pixel_hash(image) for image in pixels]
        if new := {each: row for row, each in enumerate(hashes) if each not in self._known}:
            rows = self._run(pixels[list(new.values())])
            self._known.update(zip(new, rows, strict=True))
            self._unsaved += new
        if len(self._unsaved) >= _ROWS_IN_A_FILE:
            self.save()
        return np.stack([self._known[each] for each in hashes])

    def save(self) -> None:
        if hashes := self._unsaved:
            with atomic_write(self._folder / f"{secrets.token_hex(8)}.npz") as file:
                np.savez(file, hashes=hashes, rows=np.stack([self._known[h] for h in hashes]))
            self._unsaved = []
