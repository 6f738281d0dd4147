"""Plain vision transformers and DINOv2, in Meta's, timm's or transformers' layout."""

import math
import re
from collections.abc import Iterator
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from encoderguard.encoders import timm_models
from encoderguard.encoders.spec import VitShape
from encoderguard.errors import EncoderError
from encoderguard.importers.backbones.backbone import (
    OTHER_ARCHITECTURE,
    Backbone,
    ConvertedBackbone,
)
from encoderguard.importers.backbones.vit_names import split_vit
from encoderguard.importers.choices import Choices, Question
from encoderguard.importers.state_dicts import Tensors

VIT_KEY = re.compile(
    r"(?P<prefix>(.+\.)?)(blocks\.0(\.0)?\.attn\.qkv\.weight|embeddings\.cls_token)"
)
"""Matches the name of a weight that every ViT has, and captures the ViT's prefix."""

_POSITION_SCALINGS = ("offset", "antialiased", "plain")
# The depth and the number of attention heads of the published models, by their width.
_USUAL = {192: (12, 3), 384: (12, 6), 768: (12, 12), 1024: (24, 16), 1280: (32, 16), 1536: (40, 24)}
_EMBEDDING_KEYS = ("cls_token", "pos_embed", "patch_embed.proj.weight")
_DINOV2_INPUT_SIZE = 518
# The classes of the layers, and the names of the weights, that a `VitShape` can describe.
_PLAIN_LAYER = re.compile(
    r"VisionTransformer|PatchEmbed|Conv2d|Sequential|Block|Attention|Linear|LayerNorm|LayerScale"
    r"|Mlp|GELU|GluMlp|SiLU|Dropout|DropPath|Identity"
)
_PLAIN_WEIGHT = re.compile(
    r"cls_token|reg_token|pos_embed"
    r"|(patch_embed\.proj|norm|blocks\.\d+\.(norm\d|ls\d|attn\.(qkv|proj)|mlp\.fc\d))\.\w+"
)


@dataclass(frozen=True)
class NamedVit:
    """The sizes of one of timm's named models that is a plain ViT."""

    name: str
    width: int
    patch_size: int
    depth: int
    attention_heads: int


def named_vit(architecture: str) -> NamedVit | None:
    """Return the sizes of a timm model, or None if it has a layer or pooling that `Vit` lacks."""
    with torch.device("meta"):
        model = timm_models.build_as_published(architecture)
    layers, weights = list(model.modules()), model.state_dict()
    is_plain = (
        all(_PLAIN_LAYER.fullmatch(type(layer).__name__) for layer in layers)
        and all(getattr(layer, "eps", 1e-6) == 1e-6 for layer in layers)
        and all(_PLAIN_WEIGHT.fullmatch(key) for key in weights)
        and weights.keys() >= {*_EMBEDDING_KEYS, "patch_embed.proj.bias", "norm.weight"}
        and model.global_pool == "token"
    )
    if not is_plain:
        return None
    width, _, patch_size, _ = weights["patch_embed.proj.weight"].shape
    heads = model.blocks[0].attn.num_heads
    return NamedVit(architecture, width, patch_size, len(model.blocks), heads)


class Vit(Backbone):
    """A vision transformer, whose weights have Meta's, timm's or transformers' names."""

    def __init__(self, tensors: Tensors, prefix: str, named: NamedVit | None) -> None:
        self._tensors, self.extras = split_vit(tensors)
        for key in (*_EMBEDDING_KEYS, "blocks.0.mlp.fc1.weight", "blocks.0.mlp.fc2.weight"):
            if key not in self._tensors:
                raise EncoderError(f"The ViT has a missing weight: {key}. {OTHER_ARCHITECTURE}")
        self._is_moco = "base_encoder" in prefix
        self.has_transformers_layout = any(key.startswith("embeddings.") for key in tensors)
        self._has_meta_layout = "mask_token" in tensors
        self.width, _, self._patch_size, _ = self._tensors["patch_embed.proj.weight"].shape
        if named and (named.width, named.patch_size) != (self.width, self._patch_size):
            raise EncoderError(
                f"The ViT has a width of {self.width} and patches of {self._patch_size}, where "
                f"{named.name} has {named.width} and {named.patch_size}. Leave --arch out."
            )
        self._named = named
        blocks = [int(key.split(".")[1]) for key in self._tensors if key.startswith("blocks.")]
        self._depth = 1 + max(blocks)
        self._registers = self._tensors["reg_token"].shape[1] if "reg_token" in self._tensors else 0
        self._has_layer_scale = any(".ls1." in key for key in self._tensors)
        self.is_often_given_a_head = self._has_layer_scale
        self._grid = math.isqrt(self._tensors["pos_embed"].shape[1])
        kind = "DINOv2" if self._has_layer_scale else "ViT"
        layout = "Meta's" if self._has_meta_layout else "timm's"
        layout = "transformers'" if self.has_transformers_layout else layout
        self.description = (
            f"{kind} in {layout} layout (width {self.width}, {self._depth} blocks, "
            f"patches of {self._patch_size}, {self._registers} registers)"
        )

    def head_inputs(self) -> set[int]:
        """Return the width, and twice the width for the pooling `cls+avg`."""
        return {self.width, 2 * self.width}

    def questions(self, choices: Choices, head_input: int | None) -> Iterator[Question]:
        """Yield the questions about the input size, the pooling and the transformer's shape."""
        # With timm's name for the model, and its names for the weights, timm's habits are assumed.
        is_timms = self._named and not (self._has_meta_layout or self.has_transformers_layout)
        native = self._grid * self._patch_size
        if native == _DINOV2_INPUT_SIZE and not is_timms:
            hint = "Meta's and transformers' code use 224, and timm's 518"
            yield Question("input_size", [224, native], hint)
        else:
            yield Question("input_size", [native, 224])
        # At the native size every scaling gives the same positions, so any that is given holds.
        if choices.input_size != native or choices.position_scaling:
            yield Question("position_scaling", [self._usual_scaling(), *_POSITION_SCALINGS])
        if "fc_norm.weight" in self._tensors:
            yield Question("pool", ["avg-then-norm"])
        elif head_input == 2 * self.width:
            yield Question("pool", ["cls+avg"])
        else:
            pools = ["cls", "avg"] if head_input else ["cls", "avg", "cls+avg"]
            yield Question("pool", pools, None if is_timms else f"{', '.join(pools)}; cls is usual")
        yield from self._shape_questions()

    def _shape_questions(self) -> Iterator[Question]:
        depth, heads = _USUAL.get(self.width, (self._depth, None))
        if self._named:
            depth, heads = self._named.depth, self._named.attention_heads
        hint = f"it has {self._depth} blocks where {depth} are usual, so some may be missing"
        yield Question("depth", [self._depth], hint if self._depth < depth else None)
        possible = [count for count in range(1, 33) if self.width % count == 0]
        if heads is None:
            yield Question("attention_heads", possible, "how many each block has")
        else:
            # MoCo v3's small model has twice the usual number.
            usual = 12 if self._is_moco and self.width == 384 else heads
            yield Question("attention_heads", [usual, heads, 2 * heads])

    def _usual_scaling(self) -> str:
        if self._registers:
            return "antialiased"
        if self.has_transformers_layout:
            return "plain"
        return "offset" if self._has_meta_layout or not self._has_layer_scale else "antialiased"

    def convert(self, choices: Choices) -> ConvertedBackbone:
        """Return the ViT under timm's names, with its positions scaled to the input size."""
        size, heads = choices.input_size or 0, choices.attention_heads or 1
        if size % self._patch_size:
            raise EncoderError(
                f"--input-size must be a multiple of the patch size, {self._patch_size}."
            )
        if self.width % heads:
            raise EncoderError(f"--attention-heads must divide the width, {self.width}.")
        mlp_width = len(self._tensors["blocks.0.mlp.fc1.weight"])
        shape = VitShape(
            width=self.width,
            depth=choices.depth or self._depth,
            attention_heads=heads,
            patch_size=self._patch_size,
            mlp_width=mlp_width,
            swiglu=mlp_width == 2 * self._tensors["blocks.0.mlp.fc2.weight"].shape[1],
            layer_scale=self._has_layer_scale,
            qkv_bias=any(key.endswith("qkv.bias") for key in self._tensors),
            registers=self._registers,
        )
        pooling = "cls" if choices.pool == "token" else choices.pool  # `token` is timm's word.
        if pooling == "avg" and "fc_norm.weight" in self._tensors:
            pooling = "avg-then-norm"
        fields = {
            "library": "timm",
            "architecture": "vit",
            "pooling": pooling,
            "dimension": self.width * (2 if choices.pool == "cls+avg" else 1),
            "vit": shape,
        }
        positions = self._positions(size // self._patch_size, choices.position_scaling)
        return ConvertedBackbone(fields, self._tensors | positions)

    def _positions(self, grid: int, scaling: str | None) -> Tensors:
        """Return the tensors that change when the position embedding covers only the patches.

        The patches' positions are scaled to `grid`×`grid`. The position of a class or register
        token is added into that token.
        """
        positions = self._tensors["pos_embed"]
        leading = positions.shape[1] - self._grid**2
        if leading not in (0, 1, 1 + self._registers):
            raise EncoderError("The ViT's position embedding is not for square images.")
        changed = {"pos_embed": _scale_positions(positions[:, leading:], grid, scaling)}
        if leading:
            changed["cls_token"] = self._tensors["cls_token"] + positions[:, :1]
        if leading > 1:
            changed["reg_token"] = self._tensors["reg_token"] + positions[:, 1:leading]
        return changed


def _scale_positions(positions: Tensor, grid: int, scaling: str | None) -> Tensor:
    """Scale the 1×P×d position embedding of a square of P patches to `grid`×`grid` patches.

    Each library does this in its own way, and the embeddings show the difference.
    """
    old = math.isqrt(positions.shape[1])
    if old == grid:
        return positions
    image = positions.reshape(1, old, old, -1).permute(0, 3, 1, 2)
    if scaling == "offset":
        image = nn.functional.interpolate(image, scale_factor=(grid + 0.1) / old, mode="bicubic")
    else:
        antialias = scaling == "antialiased"
        image = nn.functional.interpolate(image, (grid, grid), mode="bicubic", antialias=antialias)
    return image.flatten(2).transpose(1, 2)
