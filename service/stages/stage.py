"""The interface of a stage, which changes embeddings on their way from encoder to customer."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from encoderguard.arrays import Floats, Indices, Pixels
from encoderguard.images.decoder import pixel_hash
from service.ledger.account import Account


@dataclass(frozen=True)
class Batch:
    """The images that a stage works on, with one row for each. They can be of several accounts."""

    embeddings: Floats
    """The embeddings as the earlier stages left them, N×d."""
    pixels: Pixels
    """The prepared images that the encoder was given, N×S×S×3.

    It is N×0 for texts. If only the alerts read an upstream's images, it has their `pixel_grids`.
    """
    slots: Indices
    """The slot of each image's account."""
    exempt: NDArray[np.bool_] | None = None
    """Whether each image's account is exempt from defences. None means that none is."""
    from_encoder: Floats | None = None
    """The encoder's own embeddings, N×d, or None while `embeddings` still are those."""
    accounts: Mapping[int, Account] = field(default_factory=dict)
    """The images' accounts, by their slots."""

    @property
    def clean(self) -> Floats:
        """The embeddings before any stage changed them, N×d."""
        return self.embeddings if self.from_encoder is None else self.from_encoder

    @property
    def hashes(self) -> list[str]:
        """A hash of each image's prepared pixels."""
        return [pixel_hash(image) for image in self.pixels]


class Stage(Protocol):
    """One step between the encoder and the customer. Several threads may call it at once."""

    @property
    def name(self) -> str:
        """The stage's name. Outside the defences, it is the identity's key in the revision."""

    @property
    def identity(self) -> str:
        """A hash of all that decides the stage's answers, or empty if it changes no answer."""

    def __call__(self, batch: Batch) -> Floats:
        """Return the batch's new embeddings, with a row for each image."""


class UnlessExempt:
    """Wraps a stage so that its changes do not reach exempt accounts."""

    def __init__(self, stage: Stage) -> None:
        self._stage, self.name, self.identity = stage, stage.name, stage.identity

    def __call__(self, batch: Batch) -> Floats:
        """Run the stage on the whole batch, and restore the rows of exempt accounts."""
        changed = self._stage(batch)
        if batch.exempt is None or not batch.exempt.any():
            return changed
        return np.where(batch.exempt[:, None], batch.embeddings, changed)


def run_stages(stages: Sequence[Stage], batch: Batch) -> Floats:
    """Run stages in order, each on the output of the one before, and return the last output."""
    for stage in stages:
        batch = replace(batch, embeddings=stage(batch), from_encoder=batch.clean)
    return batch.embeddings
