"""`encoder.json`: everything about an encoder but its weights."""

from typing import Any, Literal, Self

from pydantic import Field, model_validator

from encoderguard.errors import EncoderError
from encoderguard.images.preprocessing import Preprocessing
from encoderguard.storage.records import Frozen, Record, optional

Activation = Literal["relu", "gelu", "silu", "tanh"]


class Stem(Frozen):
    """How a ResNet's first layers differ from its architecture's."""

    padding: int = Field(ge=0, le=7)
    relu: bool
    max_pool: bool


class VitShape(Frozen):
    width: int = Field(ge=1, le=8192)
    depth: int = Field(ge=1, le=64)
    attention_heads: int = Field(ge=1, le=128)
    patch_size: int = Field(ge=1, le=64)
    mlp_width: int = Field(ge=1, le=65_536)
    """Of its first layer, which in SwiGLU holds the gate too."""
    swiglu: bool
    layer_scale: bool
    qkv_bias: bool
    registers: int = Field(ge=0, le=64)


class HeadLayer(Frozen):
    kind: Literal["linear", "batch_norm", "layer_norm"] | Activation
    width: int = Field(ge=1, le=65_536)
    """Of its output."""


Library = Literal["encoderguard", "torchvision", "timm", "transformers", "onnx"]

MAX_DIMENSION = 65_536

_VERSION_OF_FIELD = {"stem": 2, "vit": 2, "head_layers": 2, "unit_length": 2, "mapped_from": 3}


class EncoderSpec(Record):
    """A new field must default to None, which the identity leaves out, or identities change.

    The version is part of the identity too, so a description has the lowest that can hold it.
    """

    description = "an encoder's description"
    error_type = EncoderError
    newest_version = 3

    library: Library
    architecture: str
    pooling: str
    preprocessing: Preprocessing
    dimension: int = Field(ge=1, le=MAX_DIMENSION)
    head: Literal["linear"] | None = None
    """A projection from the backbone's width to `dimension`."""
    config: dict[str, Any] | None = None
    """A transformers model's `config.json`."""
    stem: Stem | None = optional()
    vit: VitShape | None = optional()
    head_layers: tuple[HeadLayer, ...] | None = optional(min_length=1, max_length=32)
    unit_length: bool | None = optional()
    mapped_from: int | None = optional(ge=1, le=MAX_DIMENSION)
    """The width from which a last affine map, after everything else, leads to `dimension`."""

    @classmethod
    def of(cls, **fields: Any) -> Self:
        used = [since for name, since in _VERSION_OF_FIELD.items() if fields.get(name) is not None]
        return cls(**fields | {"format_version": max(used, default=1)})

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
        if self.mapped_from and self.library == "onnx":
            raise ValueError("onnx takes no mapped_from")
        return self
