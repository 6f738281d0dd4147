"""What is done to embeddings between the encoder and the customer."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from encoderguard.arrays import Floats, Indices, Pixels
from encoderguard.images.decoder import pixel_hash


@dataclass(frozen=True)
class Batch:
    """Each has a row for each image."""

    embeddings: Floats
    """As the stages before left them."""
    pixels: Pixels
    """As the encoder took them."""
    slots: Indices
    exempt: NDArray[np.bool_] | None = None
    from_encoder: Floats | None = None

    @property
    def clean(self) -> Floats:
        return self.embeddings if self.from_encoder is None else self.from_encoder

    @property
    def hashes(self) -> list[str]:
        return [pixel_hash(image) for image in self.pixels]


class Stage(Protocol):
    @property
    def name(self) -> str: ...

    @property
    def identity(self) -> str:
        """A hash of all that decides its answers. Empty if it changes none."""

    def __call__(self, batch: Batch) -> Floats: ...


class UnlessExempt:
    """A stage whose changes do not reach exempt accounts."""

    def __init__(self, stage: Stage) -> None:
        self._stage, self.name, self.identity = stage, stage.name, stage.identity

    def __call__(self, batch: Batch) -> Floats:
        changed = self._stage(batch)
        if batch.exempt is None or not batch.exempt.any():
            return changed
        return np.where(batch.exempt[:, None], batch.embeddings, changed)


def run_stages(stages: Sequence[Stage], batch: Batch) -> Floats:
    for stage in stages:
        batch = replace(batch, embeddings=stage(batch), from_encoder=batch.clean)
    return batch.embeddings
