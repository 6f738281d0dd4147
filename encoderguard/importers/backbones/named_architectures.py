"""Backbones whose architecture the user names with `--arch`, and which are built by that name."""

from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property

import numpy as np
import torch
from torch import nn

from encoderguard.encoders import timm_models
from encoderguard.encoders.architectures import ARCHITECTURES, build_network, new_spec
from encoderguard.encoders.spec import EncoderSpec
from encoderguard.errors import EncoderError, reported_as
from encoderguard.images.image_set import ImageSet
from encoderguard.images.preprocessing import MAX_INPUT_SIZE
from encoderguard.importers.backbones.backbone import Backbone, ConvertedBackbone
from encoderguard.importers.choices import Choices, Question
from encoderguard.importers.state_dicts import Tensors

# timm moves a transformer's last norm behind the pooling, and renames it, for a mean of patches.
_NORM_AFTER_POOLING = "fc_norm.weight"


class NamedArchitecture:
    """The architecture that `--arch` names: `tiny`, or a timm model with or without its tag."""

    def __init__(self, architecture: str, input_size: int | None) -> None:
        self.name, self._input_size = architecture.removeprefix("timm/"), input_size
        if tagged := timm_models.tagged_model(self.name):
            self.name, self._input_size = tagged[0], input_size or tagged[1]

    @cached_property
    def spec(self) -> EncoderSpec:
        """The spec of the architecture with its own pooling."""
        # With so large an image, the spec takes the architecture's own input size.
        large = np.broadcast_to(np.uint8(0), (1, MAX_INPUT_SIZE, MAX_INPUT_SIZE))
        return new_spec(self.name, ImageSet.from_array(large), self._input_size)

    def outline(self, pooling: str) -> nn.Module:
        """Build the backbone with a pooling, and with weights that have shapes but no values."""
        with torch.device("meta"):
            network = build_network(self.spec.model_copy(update={"pooling": pooling}))
        return network.get_submodule("backbone")

    def prefixes(self, tensors: Tensors) -> list[str]:
        """Return the prefixes under which the tensors have more than half of the weights' names."""
        names = self._weight_names
        starts = (
            key[:start]
            for key in tensors
            for start in range(len(key))
            if key[start - 1 : start] in ("", ".") and key[start:] in names
        )
        return [prefix for prefix, count in Counter(starts).items() if 2 * count > len(names)]

    @cached_property
    def _weight_names(self) -> set[str]:
        return set(self.outline(self.spec.pooling).state_dict())


class NamedBackbone(Backbone):
    """A backbone whose weights have the same names as in the architecture that the user named."""

    def __init__(self, tensors: Tensors, architecture: NamedArchitecture, pool: str | None) -> None:
        self._spec = architecture.spec
        self.description = name = architecture.name
        usual = architecture.outline(self._spec.pooling)
        self._pools = _candidate_pools(usual, self._spec.pooling, tensors)
        if pool not in (None, self._spec.pooling):
            self._spec = _with_pool(architecture, str(pool), tensors)
        self.width = self._spec.dimension
        wanted = architecture.outline(_timm_pooling(pool or self._pools[0])).state_dict()
        modules = {key.partition(".")[0] for key in wanted}
        layers = {key.rpartition(".")[0] for key in wanted}
        self.classifiers = () if name in ARCHITECTURES else timm_models.classifiers(name)
        # timm's `head` holds both the last norm, which stays, and the classifier, which does not.
        whole_modules = modules - {"head", *(start.partition(".")[0] for start in self.classifiers)}
        self._tensors = {
            key: tensor
            for key, tensor in tensors.items()
            if key.partition(".")[0] in whole_modules or key.rpartition(".")[0] in layers - {""}
        }
        self.extras = {key: tensor for key, tensor in tensors.items() if key not in self._tensors}
        self._require_shapes(wanted)
        if self.classifiers:
            self.projection = timm_models.projection(name, tensors)
            self.is_often_given_a_head = timm_models.may_have_projection(name, tensors)

    def _require_shapes(self, wanted: Tensors) -> None:
        size = self._spec.preprocessing.input_size
        for key, tensor in self._tensors.items():
            if key in wanted and wanted[key].shape != tensor.shape:
                raise EncoderError(
                    f"The weight {key} has the shape {[*tensor.shape]}, where {self.description} "
                    f"at {size} pixels has {[*wanted[key].shape]}. "
                    "Give the --arch and the --input-size that the model was made with."
                )

    def questions(self, choices: Choices, head_input: int | None) -> Iterator[Question]:
        """Yield the questions about the input size, which has one candidate, and the pooling."""
        yield Question("input_size", [self._spec.preprocessing.input_size])
        yield Question("pool", self._pools)

    def convert(self, choices: Choices) -> ConvertedBackbone:
        """Return the weights as they are, since they already have the architecture's names."""
        fields = self._spec.model_dump(include={"library", "architecture", "dimension"})
        pooling = _timm_pooling(choices.pool or self._spec.pooling)
        return ConvertedBackbone(fields | {"pooling": pooling}, self._tensors)


def _timm_pooling(pool: str) -> str:
    return "token" if pool == "cls" else pool


def _candidate_pools(usual: nn.Module, own_pooling: str, tensors: Tensors) -> list[str]:
    """Return the values of `--pool` to try. The first is the one that the weights' names suit."""
    if getattr(usual, "cls_token", None) is None:
        return [own_pooling]
    is_mean = _NORM_AFTER_POOLING in tensors
    if is_mean == (_NORM_AFTER_POOLING in usual.state_dict()):
        return [own_pooling, "cls", "avg"]
    return ["avg" if is_mean else "cls"]


def _with_pool(architecture: NamedArchitecture, pool: str, tensors: Tensors) -> EncoderSpec:
    """Return the architecture's spec with `--pool`, or refuse a pooling that it cannot have."""
    spec, pooling = architecture.spec, _timm_pooling(pool)
    with suppress(EncoderError), reported_as(EncoderError, "timm has no such pooling"):
        outline = architecture.outline(pooling)
        lacks_token = pooling == "token" and getattr(outline, "cls_token", True) is None
        fits = (_NORM_AFTER_POOLING in tensors) == (_NORM_AFTER_POOLING in outline.state_dict())
        if fits and not lacks_token:
            return timm_models.measured_spec(spec.architecture, pooling, spec.preprocessing)
    raise EncoderError(
        f"--pool {pool} does not fit these weights of {architecture.name}. "
        "Leave it out, and the model's own pooling is used."
    )
