"""`encoder.json`: everything about an encoder but its weights."""

from typing import Any, Literal

from pydantic import Field

from encoderguard.errors import EncoderError
from encoderguard.images.preprocessing import Preprocessing
from encoderguard.records import Record

Library = Literal["encoderguard", "torchvision", "timm", "transformers", "onnx"]


class EncoderSpec(Record):
    """A new field must default to None, which the identity leaves out, or identities change."""

    description = "an encoder's description"
    error_type = EncoderError

    library: Library
    architecture: str
    pooling: str
    preprocessing: Preprocessing
    dimension: int = Field(ge=1, le=65_536)
    head: Literal["linear"] | None = None
    """A projection from the backbone's width to `dimension`."""
    config: dict[str, Any] | None = None
    """A transformers model's `config.json`."""
