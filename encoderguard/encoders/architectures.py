"""The architectures that a user can name, and the PyTorch network that a spec describes."""

import difflib
from collections import OrderedDict
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

from torch import Tensor, nn

from encoderguard.encoders.networks import output_width, seeded_initialisation
from encoderguard.encoders.spec import EncoderSpec, HeadLayer, Library, Stem
from encoderguard.errors import EncoderError, reported_as
from encoderguard.images.image_set import ImageSet
from encoderguard.images.preprocessing import Preprocessing, fitting_input_size

_TINY_CHANNELS = (3, 16, 32, 32, 64, 64, 128)
_TINY_STRIDES = (2, 2, 1, 2, 1, 2)
_NORMS = {"batch_norm": nn.BatchNorm1d, "layer_norm": nn.LayerNorm}
_ACTIVATIONS = {"relu": nn.ReLU, "gelu": nn.GELU, "silu": nn.SiLU, "tanh": nn.Tanh}


@dataclass(frozen=True)
class Architecture:
    """An architecture that is built without timm or transformers."""

    library: Library
    width: int
    """The width of the backbone's output."""
    input_size: int
    """The side, in pixels, of the images that the architecture is designed for."""


ARCHITECTURES = {
    "tiny": Architecture("encoderguard", _TINY_CHANNELS[-1], 32),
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
"""The name of the last, affine layer in a network whose spec has `mapped_from`."""


def new_spec(architecture: str, images: ImageSet, input_size: int | None = None) -> EncoderSpec:
    """Return the spec of a new encoder that is to be trained on `images`.

    `architecture` is a key of `ARCHITECTURES` or a timm model's name. The input size defaults to
    the architecture's own, or to the images' size if that is smaller and the architecture allows.
    """
    if known := ARCHITECTURES.get(architecture):
        size = input_size or fitting_input_size(images, known.input_size)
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
    """Build an untrained network that maps normalised N×3×H×W images to N×d embeddings."""
    with (
        seeded_initialisation(seed),
        reported_as(EncoderError, f"Cannot build {spec.architecture}"),
    ):
        backbone = _build_backbone(spec)
        layers = OrderedDict(backbone=backbone)
        if spec.head or spec.head_layers:
            width = output_width(backbone, spec.preprocessing.input_size)
            layers["head"] = (
                _build_head(spec.head_layers, width)
                if spec.head_layers
                else nn.Linear(width, spec.mapped_from or spec.dimension)
            )
        if spec.unit_length:
            layers["unit_length"] = _UnitLength()
        if spec.mapped_from:
            layers[OUTPUT_MAP] = nn.Linear(spec.mapped_from, spec.dimension)
        return nn.Sequential(layers)


def _build_backbone(spec: EncoderSpec) -> nn.Module:
    if spec.library == "timm":
        from encoderguard.encoders import timm_models

        if spec.vit:
            return timm_models.build_vit(spec.vit, spec.pooling, spec.preprocessing.input_size)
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
        return _build_tiny()
    return _build_resnet(spec.architecture, spec.stem)


def _build_tiny() -> nn.Module:
    """Build `tiny`: six convolutions, small enough to train on a CPU in minutes."""
    layers: list[nn.Module] = []
    for (inputs, outputs), stride in zip(pairwise(_TINY_CHANNELS), _TINY_STRIDES, strict=True):
        layers += [
            nn.Conv2d(inputs, outputs, 3, stride, padding=1, bias=False),
            nn.BatchNorm2d(outputs),
            nn.ReLU(inplace=True),
        ]
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten())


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


def _build_head(layers: Sequence[HeadLayer], width: int) -> nn.Module:
    head = nn.Sequential()
    for layer in layers:
        if layer.kind == "linear":
            head.append(nn.Linear(width, layer.width))
            width = layer.width
        elif layer.kind in _NORMS:
            head.append(_NORMS[layer.kind](width))
        else:
            head.append(_ACTIVATIONS[layer.kind]())
    return head


class _UnitLength(nn.Module):
    def forward(self, rows: Tensor) -> Tensor:
        return nn.functional.normalize(rows, dim=1)
