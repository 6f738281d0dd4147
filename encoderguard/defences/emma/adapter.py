"""A trained adapter, as it is stored, served and committed."""

from functools import cached_property
from pathlib import Path
from typing import Self

import numpy as np
from pydantic import model_validator

from encoderguard.arrays import Floats
from encoderguard.embeddings import require_informative, unit_rows
from encoderguard.errors import EncoderError, require_same
from encoderguard.storage.record_arrays import Array, require_shapes
from encoderguard.storage.records import Record, canonical_hash

ADAPTER_FILE = "adapter.json"


class Adapter(Record):
    """g(z) = z + max(0, z · hidden + hidden_bias) · output + output_bias."""

    description = "an EMMA adapter"

    encoder_identity: str
    unit_length: bool
    """Whether the encoder's answers have length one, which adapted answers then keep."""
    hidden: Array
    hidden_bias: Array
    output: Array
    output_bias: Array

    @model_validator(mode="after")
    def _fits_together(self) -> Self:
        if self.hidden.ndim != 2 or not self.hidden.size:
            raise ValueError("hidden must be a matrix")
        dimension, width = self.hidden.shape
        shapes = {
            "hidden_bias": (width,),
            "output": (width, dimension),
            "output_bias": (dimension,),
        }
        require_shapes(self, shapes)
        return self

    @classmethod
    def load(cls, folder_or_file: Path) -> Self:
        path = folder_or_file.expanduser()
        return cls.read(path if path.is_file() else path / ADAPTER_FILE)

    @property
    def dimension(self) -> int:
        return len(self.hidden)

    @cached_property
    def identity(self) -> str:
        return canonical_hash(self.model_dump(mode="json"))

    def require_made_for(self, encoder_identity: str) -> None:
        advice = "Run `emma` for this one."
        require_same("The adapter", "encoder", self.encoder_identity, encoder_identity, advice)

    def changed(self, scale: float, offset: Floats | float = 0) -> Self:
        """With `scale` times the change, and a constant added."""
        fields = {name: getattr(self, name) for name in type(self).model_fields}
        outputs = {"output": self.output * scale, "output_bias": self.output_bias * scale + offset}
        return type(self)(**fields | outputs)

    def shifted(self, embeddings: Floats) -> Floats:
        """Before any scaling to length one."""
        hidden = np.maximum(embeddings @ self.hidden + self.hidden_bias, 0)
        shifted: Floats = embeddings + hidden @ self.output + self.output_bias
        return shifted

    def apply(self, embeddings: Floats) -> Floats:
        shifted = self.shifted(embeddings)
        return unit_rows(shifted) if self.unit_length else shifted


def usable_adapted_embeddings(adapter: Adapter | None, embeddings: Floats) -> Floats | None:
    """None also where the answers are of no use, since the adapter is the claimant's."""
    if adapter is None:
        return None
    try:
        with np.errstate(all="ignore"):
            require_informative(adapted := adapter.apply(embeddings), "The adapter")
    except EncoderError:
        return None
    return adapted
