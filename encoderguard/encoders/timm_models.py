"""Networks that timm builds: its named models, and vision transformers of any shape."""

import logging
import math
import re
from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any

import numpy as np
import timm
import torch
from timm.data.imagenet_info import infer_imagenet_subset
from timm.layers.mlp import SwiGLUPacked
from timm.models.vision_transformer import VisionTransformer
from torch import Tensor, nn

from encoderguard.encoders.networks import output_width, seeded_initialisation
from encoderguard.encoders.spec import EncoderSpec, VitShape
from encoderguard.errors import EncoderError, reported_as
from encoderguard.images.image_set import ImageSet
from encoderguard.images.preprocessing import Preprocessing, fitting_input_size

logger = logging.getLogger(__name__)

DEFAULT_POOLING = "default"
"""The pooling of a spec that leaves the choice to timm."""
# The names of the image towers that were trained against text. timm saves the projection that ends
# such a tower in the place of a classifier.
_IMAGE_TOWER = re.compile(r"clip|pe_core|vitamin")
# timm's `global_pool` for each pooling of a ViT. `avg` is over the patches, after the last norm.
_VIT_POOLINGS = {"cls": "token", "avg": "avg", "cls+avg": "token", "avg-then-norm": "avg"}
# The `model_args` of a saved model that a spec keeps, or that have no effect on an embedding.
_UNDERSTOOD_ARGUMENTS = re.compile(r"global_pool|img_size|dynamic_img_size|num_classes|\w*drop\w*")


@cache
def names() -> frozenset[str]:
    """Return the names of the architectures that timm can build."""
    return frozenset(timm.list_models())


def _defaults(architecture: str) -> Any:
    # timm reads some other names as downloads or paths, so only listed ones may reach it.
    if architecture not in names():
        raise EncoderError(f"timm {timm.__version__} has no architecture {architecture!r}.")
    return timm.get_pretrained_cfg(architecture) or timm.models.PretrainedCfg()


def tagged_model(name: str) -> tuple[str, int] | None:
    """Return the architecture and input size of `ARCHITECTURE.TAG`, or None for any other name."""
    architecture, _, tag = name.partition(".")
    if not tag or not (published := timm.models.get_arch_pretrained_cfgs(architecture).get(name)):
        return None
    return architecture, published.input_size[-1]


def classifiers(architecture: str) -> tuple[str, ...]:
    """Return how the names of a model's classifier's weights start, such as `head.fc.`."""
    return _as_prefixes(_defaults(architecture).classifier)


def _as_prefixes(modules: str | Sequence[str] | None) -> tuple[str, ...]:
    return tuple(f"{each}." for each in ([modules] if isinstance(modules, str) else modules or []))


def _unnamed_outputs(architecture: str, tensors: Mapping[str, Tensor]) -> int | None:
    """Return the width of the model's classifier, or None if it has none or ImageNet's classes."""
    keys = [f"{start}weight" for start in classifiers(architecture) if f"{start}weight" in tensors]
    width = len(tensors[keys[0]]) if keys else None
    return None if infer_imagenet_subset({"num_classes": width}) else width


def projection(architecture: str, tensors: Mapping[str, Tensor]) -> str | None:
    """Return the model's classifier's module, if that is in truth a projection such as CLIP's.

    It is taken for one if it is as wide as in an image tower that timm publishes with the
    architecture.
    """
    published = timm.models.get_arch_pretrained_cfgs(architecture)
    widths = {each.num_classes for name, each in published.items() if _IMAGE_TOWER.search(name)}
    if _unnamed_outputs(architecture, tensors) not in widths:
        return None
    return classifiers(architecture)[0].partition(".")[0]


def may_have_projection(architecture: str, tensors: Mapping[str, Tensor]) -> bool:
    """Return whether the model is an image tower that does not end in ImageNet's classifier."""
    has_classifier = any(key.startswith(classifiers(architecture)) for key in tensors)
    is_for_imagenet = has_classifier and not _unnamed_outputs(architecture, tensors)
    return bool(_IMAGE_TOWER.search(architecture)) and not is_for_imagenet


def build(architecture: str, pooling: str, input_size: int) -> nn.Module:
    """Build one of timm's named models, untrained and without its classifier."""
    options: dict[str, Any] = {} if pooling == DEFAULT_POOLING else {"global_pool": pooling}
    defaults = _defaults(architecture)
    if defaults.fixed_input_size and input_size != defaults.input_size[-1]:
        options["img_size"] = input_size
    return timm.create_model(architecture, pretrained=False, num_classes=0, **options)


def build_as_published(architecture: str) -> Any:
    """Build one of timm's named models as `build` does, with its own pooling and input size."""
    return build(architecture, DEFAULT_POOLING, _defaults(architecture).input_size[-1])


def new_spec(architecture: str, images: ImageSet, input_size: int | None) -> EncoderSpec:
    """Return the spec of one of timm's named models that is to be trained on `images`."""
    defaults = _defaults(architecture)
    native = defaults.input_size[-1]
    size = input_size or (
        native if defaults.fixed_input_size else fitting_input_size(images, native)
    )
    context = f"{architecture} does not run on {size}×{size} images (try --input-size {native})"
    with reported_as(EncoderError, context):
        return measured_spec(architecture, DEFAULT_POOLING, Preprocessing.square(size))


def measured_spec(architecture: str, pooling: str, preprocessing: Preprocessing) -> EncoderSpec:
    """Return a named model's spec, whose dimension is found by building and running the model."""
    size = preprocessing.input_size
    with seeded_initialisation(0):
        width = output_width(build(architecture, pooling, size), size)
    return EncoderSpec(
        library="timm",
        architecture=architecture,
        pooling=pooling,
        preprocessing=preprocessing,
        dimension=width,
    )


def _input_size(published: Mapping[str, Any], built_for: int | list[int] | None) -> int:
    """Return the side of the images that timm would feed a saved model.

    `built_for` is the model's `img_size`, which overrides the published size only if that is fixed.
    """
    fed = published["input_size"][1:]
    sides = {int(side) for side in np.atleast_1d(built_for or fed)}
    if len(sides) > 1:
        raise ValueError("it takes images that are not square")
    if not published.get("fixed_input_size") and sides != set(fed):
        raise ValueError(
            f"its img_size={built_for} is not its input size, {fed}; use an ONNX bundle"
        )
    return sides.pop()


def saved_settings(config: Mapping[str, Any]) -> tuple[str, Preprocessing]:
    """Return the pooling and the preprocessing that a saved model's `config.json` describes."""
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
    return pooling, preprocessing


def ends_in_projection(config: Mapping[str, Any], tensors: Mapping[str, Tensor]) -> bool:
    """Return whether a saved model's classifier may be a projection. One with labels is not."""
    architecture = config["architecture"]
    if config.get("label_names") or not _unnamed_outputs(architecture, tensors):
        return False
    return bool(projection(architecture, tensors)) or may_have_projection(architecture, tensors)


def convert(
    config: Mapping[str, Any], tensors: Mapping[str, Tensor], name: str
) -> tuple[EncoderSpec, dict[str, Tensor]]:
    """Turn a saved model's `config.json` and weights into a bundle's, without the classifier.

    A projection in the classifier's place is left out too, with a warning. Keeping it would change
    the identity and the answers of a model that a registration has committed.
    """
    spec = measured_spec(config["architecture"], *saved_settings(config))
    if ends_in_projection(config, tensors):
        logger.warning(
            "%s is used without its last layer, which looks like a CLIP's projection. "
            "`encoderguard import` makes a bundle that keeps the layer.",
            name,
        )
    dropped = _as_prefixes(config.get("pretrained_cfg", config).get("classifier"))
    kept = {key: tensor for key, tensor in tensors.items() if not key.startswith(dropped)}
    return spec, {f"backbone.{key}": tensor for key, tensor in kept.items()}


class _ClassTokenBesideMean(VisionTransformer):
    """A ViT whose embedding is its class token and the mean of its patches, side by side."""

    def forward_head(self, x: Tensor, pre_logits: bool = False) -> Tensor:
        return torch.cat([x[:, 0], x[:, self.num_prefix_tokens :].mean(dim=1)], dim=1)


def build_vit(shape: VitShape, pooling: str, input_size: int) -> nn.Module:
    """Build an untrained vision transformer of any shape, as DINO, DINOv2 and MoCo v3 train them.

    Its position embedding is for `input_size`, and covers the patches but no other token.
    """
    if pooling not in _VIT_POOLINGS:
        raise EncoderError(f"A ViT pools by {', '.join(_VIT_POOLINGS)}, not by {pooling!r}.")
    options: dict[str, Any] = {"global_pool": _VIT_POOLINGS[pooling]}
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
