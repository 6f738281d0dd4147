"""The architectures by name, and the networks that a description stands for."""

import difflib
from collections import OrderedDict
from dataclasses import dataclass

from torch import nn

from encoderguard.encoders import tiny
from encoderguard.encoders.heads import UnitLength, build_head
from encoderguard.encoders.networks import output_width
from encoderguard.encoders.networks import seeded_initialisation as seeded_initialisation
from encoderguard.encoders.spec import EncoderSpec, Library, Stem
from encoderguard.errors import EncoderError, reported_as
from encoderguard.images.image_set import ImageSet
from encoderguard.images.preprocessing import Preprocessing, fitting_size


@dataclass(frozen=True)
class Architecture:
    library: Library
    width: int
    input_size: int


ARCHITECTURES = {
    "tiny": Architecture("encoderguard", tiny.WIDTH, 32),
    "resnet18": Architecture("torchvision", 512, 224),
    "resnet34": Architecture("torchvision", 512, 224),
    "resnet50": Architecture("torchvision", 2048, 224),
    "resnet101": Architecture("torchvision", 2048, 224),
    "resnet152": Architecture("torchvision", 2048, 224),
    "resnet18-cifar": Architecture("torchvision", 512, 32),
    "resnet34-cifar": Architecture("torchvision", 512, 32),
    "resnet50-cifar": Architecture("torchvision", 2048, 32),
    "resnet101-cifar": Architecture("torchvision", 2048, 32),
    "resnet152-cifar": Architecture("torchvision", 2048, 32),
}

OUTPUT_MAP = "output_map"


def new_spec(architecture: str, images: ImageSet, input_size: int | None = None) -> EncoderSpec:
    """Describe an encoder that is yet to be trained on `images`."""
    if known := ARCHITECTURES.get(architecture):
        size = input_size or fitting_size(images, known.input_size)
        return EncoderSpec(
            library=known.library,
            architecture=architecture,
            pooling="avg",
            preprocessing=Preprocessing.square(size),
            dimension=known.width,
        )
    from encoderguard.encoders import timm_models

    name = architecture.removeprefix("timm/")
    if name not in timm_models.names():
        close = difflib.get_close_matches(name, [*ARCHITECTURES, *timm_models.names()], n=1)
        hint = f" Did you mean {close[0]}?" if close else ""
        raise EncoderError(
            f"Unknown architecture {architecture!r}. "
            f"Use one of {', '.join(ARCHITECTURES)}, or a timm model's name.{hint}"
        )
    return timm_models.new_spec(name, images, input_size)


def build_network(spec: EncoderSpec, seed: int = 0) -> nn.Module:
    """An untrained network from normalised N×3×H×W images to N×d embeddings."""
    with (
        seeded_initialisation(seed),
        reported_as(EncoderError, f"Cannot build {spec.architecture}"),
    ):
        backbone = _build_backbone(spec)
        layers = OrderedDict(backbone=backbone)
        if spec.head or spec.head_layers:
            width = output_width(backbone, spec.preprocessing.input_size)
            layers["head"] = (
                build_head(spec.head_layers, width)
                if spec.head_layers
                else nn.Linear(width, spec.mapped_from or spec.dimension)
            )
        if spec.unit_length:
            layers["unit_length"] = UnitLength()
        if spec.mapped_from:
            layers[OUTPUT_MAP] = nn.Linear(spec.mapped_from, spec.dimension)
        return nn.Sequential(layers)


def _build_backbone(spec: EncoderSpec) -> nn.Module:
    if spec.vit:
        from encoderguard.encoders.timm_models import build_vit

        return build_vit(spec.vit, spec.pooling, spec.preprocessing.input_size)
    if spec.library == "timm":
        from encoderguard.encoders import timm_models

        return timm_models.build(spec.architecture, spec.pooling, spec.preprocessing.input_size)
    if spec.library == "transformers":
        from encoderguard.encoders import transformers_models

        return transformers_models.build(spec)
    known = ARCHITECTURES.get(spec.architecture)
    if known is None or known.library != spec.library:
        raise EncoderError(f"The library {spec.library} has no architecture {spec.architecture!r}.")
    if spec.pooling != "avg":
        raise EncoderError(f"{spec.architecture} pools by 'avg', not by {spec.pooling!r}.")
    if spec.architecture == "tiny":
        return tiny.build_tiny()
    return _build_resnet(spec.architecture, spec.stem)


def _build_resnet(architecture: str, stem: Stem | None) -> nn.Module:
    from torchvision.models import get_model

    resnet: nn.Module = get_model(architecture.removesuffix("-cifar"), weights=None)
    resnet.fc = nn.Identity()
    if architecture.endswith("-cifar"):
        resnet.conv1 = nn.Conv2d(3, 64, 3, padding=1, bias=False)
        resnet.maxpool = nn.Identity()
    if stem:
        resnet.get_submodule("conv1").padding = (stem.padding, stem.padding)  # type: ignore[assignment]
        resnet.relu = nn.ReLU(inplace=True) if stem.relu else nn.Identity()
        resnet.maxpool = nn.MaxPool2d(3, stride=2, padding=1) if stem.max_pool else nn.Identity()
    return resnet
