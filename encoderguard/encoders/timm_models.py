"""timm's architectures, and its models as they are published."""

import math
import re
from collections.abc import Mapping
from functools import cache
from typing import Any

import numpy as np
import timm
import torch
from timm.layers.mlp import SwiGLUPacked
from timm.models.vision_transformer import VisionTransformer
from torch import Tensor, nn

from encoderguard.encoders.networks import output_width, seeded_initialisation
from encoderguard.encoders.spec import EncoderSpec, VitShape
from encoderguard.errors import EncoderError, reported_as
from encoderguard.images.image_set import ImageSet
from encoderguard.images.preprocessing import Preprocessing, fitting_size

DEFAULT_POOLING = "default"
# Of a saved model's `model_args`, those that a description keeps or that an embedding ignores.
_UNDERSTOOD_ARGUMENTS = re.compile(r"global_pool|img_size|dynamic_img_size|num_classes|\w*drop\w*")


@cache
def names() -> frozenset[str]:
    return frozenset(timm.list_models())


def _defaults(architecture: str) -> Any:
    # timm reads some other names as downloads or paths, so only listed ones may reach it.
    if architecture not in names():
        raise EncoderError(f"timm {timm.__version__} has no architecture {architecture!r}.")
    return timm.get_pretrained_cfg(architecture) or timm.models.PretrainedCfg()


def build(architecture: str, pooling: str, input_size: int) -> nn.Module:
    options: dict[str, Any] = {} if pooling == DEFAULT_POOLING else {"global_pool": pooling}
    defaults = _defaults(architecture)
    if defaults.fixed_input_size and input_size != defaults.input_size[-1]:
        options["img_size"] = input_size
    return timm.create_model(architecture, pretrained=False, num_classes=0, **options)


def new_spec(architecture: str, images: ImageSet, input_size: int | None) -> EncoderSpec:
    defaults = _defaults(architecture)
    native = defaults.input_size[-1]
    size = input_size or (native if defaults.fixed_input_size else fitting_size(images, native))
    context = f"{architecture} does not run on {size}×{size} images (try --input-size {native})"
    with reported_as(EncoderError, context), seeded_initialisation(0):
        width = output_width(build(architecture, DEFAULT_POOLING, size), size)
    return EncoderSpec(
        library="timm",
        architecture=architecture,
        pooling=DEFAULT_POOLING,
        preprocessing=Preprocessing.square(size),
        dimension=width,
    )


def _input_size(published: Mapping[str, Any], built_for: int | list[int] | None) -> int:
    """What timm feeds the model. `img_size` overrides the published size only if that is fixed."""
    fed = published["input_size"][1:]
    sides = {int(side) for side in np.atleast_1d(built_for or fed)}
    if len(sides) > 1:
        raise ValueError("it takes images that are not square")
    if not published.get("fixed_input_size") and sides != set(fed):
        raise ValueError(
            f"its img_size={built_for} is not its input size, {fed}; use an ONNX bundle"
        )
    return sides.pop()


def convert(
    config: Mapping[str, Any], tensors: Mapping[str, Tensor]
) -> tuple[EncoderSpec, dict[str, Tensor]]:
    """From a published `config.json` and weights to a bundle's, without the classifier."""
    arguments = config.get("model_args") or {}
    for name, value in arguments.items():
        if not _UNDERSTOOD_ARGUMENTS.fullmatch(name) and (name, value) != ("in_chans", 3):
            raise ValueError(f"its {name}={value} changes the architecture; use an ONNX bundle")
    published = config.get("pretrained_cfg", config)
    size = _input_size(published, arguments.get("img_size"))
    preprocessing = Preprocessing(
        input_size=size,
        resize=math.floor(size / published.get("crop_pct", 0.875)),
        resize_mode="squash" if published.get("crop_mode") == "squash" else "shorter_side",
        interpolation=published.get("interpolation", "bicubic"),
        mean=published["mean"],
        std=published["std"],
    )
    pooling = arguments.get("global_pool") or config.get("global_pool") or DEFAULT_POOLING
    with seeded_initialisation(0):
        backbone = build(config["architecture"], pooling, size)
    spec = EncoderSpec(
        library="timm",
        architecture=config["architecture"],
        pooling=pooling,
        preprocessing=preprocessing,
        dimension=output_width(backbone, size),
    )
    heads = published.get("classifier") or []
    dropped = tuple(f"{head}." for head in ([heads] if isinstance(heads, str) else heads))
    kept = {key: tensor for key, tensor in tensors.items() if not key.startswith(dropped)}
    return spec, {f"backbone.{key}": tensor for key, tensor in kept.items()}


# timm's name for each. `avg` is over the patches, after the last norm.
POOLINGS = {"cls": "token", "avg": "avg", "cls+avg": "token", "avg-then-norm": "avg"}


class _ClassTokenBesideMean(VisionTransformer):
    def forward_head(self, x: Tensor, pre_logits: bool = False) -> Tensor:
        return torch.cat([x[:, 0], x[:, self.num_prefix_tokens :].mean(dim=1)], dim=1)


def build_vit(shape: VitShape, pooling: str, input_size: int) -> nn.Module:
    """Its position embedding is for `input_size`, and covers the patches alone."""
    if pooling not in POOLINGS:
        raise EncoderError(f"A ViT pools by {', '.join(POOLINGS)}, not by {pooling!r}.")
    options: dict[str, Any] = {"global_pool": POOLINGS[pooling]}
    if shape.swiglu:
        options |= {"mlp_layer": SwiGLUPacked, "act_layer": nn.SiLU}
    return (_ClassTokenBesideMean if pooling == "cls+avg" else VisionTransformer)(
        img_size=input_size,
        patch_size=shape.patch_size,
        num_classes=0,
        embed_dim=shape.width,
        depth=shape.depth,
        num_heads=shape.attention_heads,
        mlp_ratio=(shape.mlp_width + 0.5) / shape.width,  # timm rounds the product down.
        qkv_bias=shape.qkv_bias,
        init_values=1.0 if shape.layer_scale else None,
        reg_tokens=shape.registers,
        no_embed_class=True,
        fc_norm=pooling == "avg-then-norm",
        **options,
    )
