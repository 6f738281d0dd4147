"""An encoder's trained adapter, as it is stored, served and committed in a registration."""

import logging
from functools import cached_property
from pathlib import Path
from typing import Self

import numpy as np
from pydantic import model_validator

from encoderguard.arrays import Floats
from encoderguard.embeddings import require_informative, unit_rows
from encoderguard.errors import EncoderError, require_same_identity
from encoderguard.storage.record_arrays import Array, require_shapes
from encoderguard.storage.records import Record, canonical_hash

logger = logging.getLogger(__name__)

ADAPTER_FILE = "adapter.json"


class Adapter(Record):
    """A small residual network that changes an encoder's embeddings before they are served.

    g(z) = z + max(0, z · hidden + hidden_bias) · output + output_bias
    """

    description = "an EMMA adapter"

    encoder_identity: str
    unit_length: bool
    """Whether the encoder's answers have length one, which adapted answers then keep."""
    hidden: Array
    """The first layer's weights, as d × hidden units."""
    hidden_bias: Array
    output: Array
    """The second layer's weights, as hidden units × d."""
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
        """Read an adapter from its file, or from the folder that holds `adapter.json`."""
        path = folder_or_file.expanduser()
        return cls.read(path if path.is_file() else path / ADAPTER_FILE)

    @property
    def dimension(self) -> int:
        """The dimension d of the embeddings that the adapter takes and returns."""
        return len(self.hidden)

    @cached_property
    def identity(self) -> str:
        """The SHA-256 of the adapter's canonical JSON."""
        return canonical_hash(self.model_dump(mode="json"))

    def require_made_for(self, encoder_identity: str) -> None:
        """Refuse any encoder but the one that the adapter was trained for."""
        advice = "Run `emma` for this one."
        require_same_identity(
            "The adapter", "encoder", self.encoder_identity, encoder_identity, advice
        )

    def scaled(self, scale: float, offset: Floats | float = 0) -> Self:
        """Return an adapter that makes `scale` times this one's change, and adds `offset`."""
        fields = {name: getattr(self, name) for name in type(self).model_fields}
        outputs = {"output": self.output * scale, "output_bias": self.output_bias * scale + offset}
        return type(self)(**fields | outputs)

    def apply_unnormalised(self, embeddings: Floats) -> Floats:
        """Return g(z) for N×d embeddings, before any scaling to length one."""
        hidden = np.maximum(embeddings @ self.hidden + self.hidden_bias, 0)
        answers: Floats = embeddings + hidden @ self.output + self.output_bias
        return answers

    def apply(self, embeddings: Floats) -> Floats:
        """Return the adapted answers to N×d embeddings, of length one if the encoder's are."""
        answers = self.apply_unnormalised(embeddings)
        return unit_rows(answers) if self.unit_length else answers


def usable_adapted_embeddings(adapter: Adapter | None, embeddings: Floats) -> Floats | None:
    """Return the adapter's N×d answers, or None if there is no adapter or they are unusable.

    The claimant supplies the adapter, so answers that are constant or not finite are no error.
    """
    if adapter is None:
        return None
    try:
        with np.errstate(all="ignore"):
            require_informative(adapted := adapter.apply(embeddings), "The adapter")
    except EncoderError:
        return None
    return adapted


def warn_of_spoilt_text_search(name: str) -> None:
    """Warn that an adapter is about to be used on the model `name`, which also embeds text."""
    logger.warning(
        f"{name} also embeds text, and an adapter changes the image side alone. It will spoil "
        "search by text, so use it only if customers compare images with images."
    )
