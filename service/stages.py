"""What is done to embeddings between the encoder and the customer."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Protocol

from encoderguard.arrays import Floats, Indices, Pixels


@dataclass(frozen=True)
class Batch:
    """Each has a row for each image."""

    embeddings: Floats
    pixels: Pixels
    """As the encoder took them."""
    slots: Indices


class Stage(Protocol):
    @property
    def name(self) -> str: ...

    @property
    def identity(self) -> str:
        """A hash of all that decides its answers, which gives none of that away."""

    def __call__(self, batch: Batch) -> Floats: ...


def run_stages(stages: Sequence[Stage], batch: Batch) -> Floats:
    for stage in stages:
        batch = replace(batch, embeddings=stage(batch))
    return batch.embeddings
