"""`encoder.json`: everything about an encoder but its weights."""

from typing import Any, Literal, Self

from pydantic import Field, model_validator

from encoderguard.encoders.layers import HeadLayer, Stem, VitShape
from encoderguard.errors import EncoderError
from encoderguard.images.preprocessing import Preprocessing
from encoderguard.records import Record

Library = Literal["encoderguard", "torchvision", "timm", "transformers", "onnx"]

_SINCE_VERSION_2 = ("stem", "vit", "head_layers", "unit_length")


def _optional(**limits: Any) -> Any:
    return Field(None, exclude_if=lambda value: value is None, **limits)


class EncoderSpec(Record):
    """A new field must default to None, which the identity leaves out, or identities change.

    The version is part of the identity too, so a description has the lowest that can hold it.
    """

    description = "an encoder's description"
    error_type = EncoderError
    newest_version = 2

    library: Library
    architecture: str
    pooling: str
    preprocessing: Preprocessing
    dimension: int = Field(ge=1, le=65_536)
    head: Literal["linear"] | None = None
    """A projection from the backbone's width to `dimension`."""
    config: dict[str, Any] | None = None
    """A transformers model's `config.json`."""
    stem: Stem | None = _optional()
    vit: VitShape | None = _optional()
    head_layers: tuple[HeadLayer, ...] | None = _optional(min_length=1, max_length=32)
    unit_length: bool | None = _optional()

    @classmethod
    def of(cls, **fields: Any) -> Self:
        is_plain = all(fields.get(name) is None for name in _SINCE_VERSION_2)
        return cls(format_version=1 if is_plain else 2, **fields)

    @model_validator(mode="after")
    def _has_no_idle_field(self) -> Self:
        if self.stem and self.library != "torchvision":
            raise ValueError("only a torchvision ResNet has a stem")
        if self.vit and (self.library, self.architecture) != ("timm", "vit"):
            raise ValueError("vit is for timm's architecture 'vit'")
        if self.head and self.head_layers:
            raise ValueError("it has both head and head_layers")
        if (self.head_layers or self.unit_length) and self.library in ("transformers", "onnx"):
            raise ValueError(f"{self.library} takes neither head_layers nor unit_length")
        return self
