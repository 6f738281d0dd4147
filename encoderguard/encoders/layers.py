"""The parts of a description that format version 2 added, for imported checkpoints."""

from typing import Literal

from pydantic import Field

from encoderguard.storage.records import Frozen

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
