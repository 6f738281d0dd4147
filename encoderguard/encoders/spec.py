"""An encoder's spec: everything about it but its weights, as a bundle's `encoder.json` holds it."""

from typing import Any, Literal, Self

from pydantic import Field, NonNegativeInt, model_validator

from encoderguard.embeddings import MAX_DIMENSION
from encoderguard.errors import EncoderError
from encoderguard.images.preprocessing import Preprocessing
from encoderguard.storage.records import Frozen, Record, optional_field

Library = Literal["encoderguard", "torchvision", "timm", "transformers", "onnx"]
Activation = Literal["relu", "gelu", "silu", "tanh"]
TokeniserKind = Literal["tokenizers", "sentencepiece"]

# The version of the format that introduced each optional field. A new field must default to None,
# which an encoder's identity leaves out. Otherwise the identities of existing encoders change.
_VERSION_OF_FIELD = {
    "stem": 2,
    "vit": 2,
    "head_layers": 2,
    "unit_length": 2,
    "mapped_from": 3,
    "text": 4,
}
_VERSION_OF_TORCH_FILTERS = 4


class Stem(Frozen):
    """A ResNet's first layers, for a checkpoint in which they differ from the architecture's."""

    padding: int = Field(ge=0, le=7)
    """The padding of the first convolution, in pixels."""
    relu: bool
    """Whether a ReLU follows the first convolution and its batch norm."""
    max_pool: bool
    """Whether the stem ends in a max-pool."""


class VitShape(Frozen):
    """The sizes and options of a vision transformer that is not one of timm's named models."""

    width: int = Field(ge=1, le=8192)
    """The width of each token."""
    depth: int = Field(ge=1, le=64)
    """The number of transformer blocks."""
    attention_heads: int = Field(ge=1, le=128)
    patch_size: int = Field(ge=1, le=64)
    """The side of a patch, in pixels."""
    mlp_width: int = Field(ge=1, le=65_536)
    """The output width of the first layer of each block's MLP. In SwiGLU it includes the gate."""
    swiglu: bool
    layer_scale: bool
    qkv_bias: bool
    registers: int = Field(ge=0, le=64)
    """The number of register tokens."""


class HeadLayer(Frozen):
    """One layer of a projection head."""

    kind: Literal["linear", "batch_norm", "layer_norm"] | Activation
    width: int = Field(ge=1, le=65_536)
    """The width of the layer's output."""


class TextSpec(Frozen):
    """Everything about a text tower but its weights and its tokeniser's file."""

    architecture: Literal["clip_text_model", "siglip_text_model"]
    """transformers' name for the tower's model type."""
    config: dict[str, Any]
    """The tower's part of the model's `config.json`."""
    dimension: int = Field(ge=1, le=MAX_DIMENSION)
    """The number of values in each embedding, which is the same as for images."""
    tokeniser: TokeniserKind
    """The library that reads the tokeniser's file."""
    max_tokens: int = Field(ge=1, le=8192)
    """The number of tokens to which every text is padded or cut."""
    start_tokens: tuple[NonNegativeInt, ...] = Field(max_length=8)
    """The special tokens that come before each text."""
    end_tokens: tuple[NonNegativeInt, ...] = Field(max_length=8)
    """The special tokens that come after each text."""
    pad_token: NonNegativeInt
    padding_side: Literal["left", "right"]
    masks_padding: bool
    """Whether the padding is hidden from the network. SigLIP was trained to read it."""


class EncoderSpec(Record):
    """Everything about an encoder but its weights: architecture, preprocessing and dimension.

    The network that it describes is a backbone, followed by whichever of these are set, in order:
    a head (`head` or `head_layers`), `unit_length` and the affine map of `mapped_from`.
    A bundle stores the spec as `encoder.json`.
    """

    description = "an encoder's description"
    error_type = EncoderError
    newest_version = 4

    library: Library
    """The library that builds the backbone."""
    architecture: str
    """The library's name for the backbone, such as `resnet50`. For ONNX it is any text."""
    pooling: str
    """How the backbone reduces its features to one vector, such as `avg` or `cls`."""
    preprocessing: Preprocessing
    """How an image is scaled, cropped and normalised before the network sees it."""
    dimension: int = Field(ge=1, le=MAX_DIMENSION)
    """The number of values in each embedding."""
    head: Literal["linear"] | None = None
    """`linear` if a single linear layer follows the backbone."""
    config: dict[str, Any] | None = None
    """The content of a transformers model's `config.json`."""
    stem: Stem | None = optional_field()
    """The first layers of a torchvision ResNet, if they are not the usual ones."""
    vit: VitShape | None = optional_field()
    """The shape of the vision transformer, if the architecture is timm's `vit`."""
    head_layers: tuple[HeadLayer, ...] | None = optional_field(min_length=1, max_length=32)
    """The layers of a projection head that follows the backbone."""
    unit_length: bool | None = optional_field()
    """Whether the output of the backbone and any head is scaled to length one."""
    mapped_from: int | None = optional_field(ge=1, le=MAX_DIMENSION)
    """The input width of a last affine map, which follows everything else and gives `dimension`."""
    # A training checkpoint hashes the spec's `repr`, which must therefore stay as it is.
    text: TextSpec | None = optional_field(repr=False)
    """The text tower of a two-tower model. All the other fields describe the image tower."""

    @classmethod
    def of(cls, **fields: Any) -> Self:
        """Make a spec with the lowest format version that can hold the given fields.

        The version is part of an encoder's identity, so it must not be higher than necessary.
        """
        used = [since for name, since in _VERSION_OF_FIELD.items() if fields.get(name) is not None]
        spec = cls(**fields | {"format_version": max(used, default=1)})
        return spec.with_preprocessing(spec.preprocessing)

    def with_preprocessing(self, preprocessing: Preprocessing) -> Self:
        """Return the spec with another preprocessing, and a format version that can hold it."""
        needed = _VERSION_OF_TORCH_FILTERS if preprocessing.scales_with_torch else 1
        version = max(needed, self.format_version)
        return self.model_copy(update={"preprocessing": preprocessing, "format_version": version})

    def with_text(self, text: TextSpec | None) -> Self:
        """Return the spec with that text tower or with none, in a version that can hold it."""
        version = max(_VERSION_OF_FIELD["text"] if text else 1, self.format_version)
        return self.model_copy(update={"text": text, "format_version": version})

    @model_validator(mode="after")
    def _refuse_inapplicable_fields(self) -> Self:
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
        if self.text and (self.library != "transformers" or self.mapped_from):
            raise ValueError("only an unmapped transformers model has a text tower")
        if self.text and self.text.dimension != self.dimension:
            raise ValueError("its two towers have different dimensions")
        return self
