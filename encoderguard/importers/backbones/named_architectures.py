"""Backbones other than ResNets and ViTs, whose architecture the user names with `--arch`."""

from collections import Counter
from collections.abc import Iterator

import numpy as np

from encoderguard.encoders.architectures import build_network, new_spec
from encoderguard.images.image_set import ImageSet
from encoderguard.images.preprocessing import MAX_INPUT_SIZE
from encoderguard.importers.backbones.backbone import Backbone, ConvertedBackbone
from encoderguard.importers.choices import Choices, Question
from encoderguard.importers.state_dicts import Tensors


class NamedArchitecture:
    """The architecture that `--arch` names: its spec, and the names of its backbone's weights."""

    def __init__(self, architecture: str, choices: Choices) -> None:
        # With so large an image, the spec takes the architecture's own input size.
        large = np.broadcast_to(np.uint8(0), (1, MAX_INPUT_SIZE, MAX_INPUT_SIZE))
        spec = new_spec(architecture, ImageSet.from_array(large), choices.input_size)
        self.spec = spec.model_copy(update={"pooling": choices.pool or spec.pooling})
        self.weight_names = list(build_network(self.spec).get_submodule("backbone").state_dict())

    def prefixes(self, tensors: Tensors) -> list[str]:
        """Return the prefixes under which the tensors have more than half of the weights' names."""
        names = set(self.weight_names)
        starts = (
            key[:start]
            for key in tensors
            for start in range(len(key))
            if key[start - 1 : start] in ("", ".") and key[start:] in names
        )
        return [prefix for prefix, count in Counter(starts).items() if 2 * count > len(names)]


class NamedBackbone(Backbone):
    """A backbone whose weights have the same names as in the architecture that the user named."""

    def __init__(self, tensors: Tensors, architecture: NamedArchitecture) -> None:
        self._spec = architecture.spec
        modules = {name.partition(".")[0] for name in architecture.weight_names}
        layers = {name.rpartition(".")[0] for name in architecture.weight_names}
        # timm's `head` holds both the last norm, which stays, and the classifier, which does not.
        self._tensors = {
            key: tensor
            for key, tensor in tensors.items()
            if key.partition(".")[0] in modules - {"head"}
            or key.rpartition(".")[0] in layers - {""}
        }
        self.extras = {key: tensor for key, tensor in tensors.items() if key not in self._tensors}
        self.description, self.width = self._spec.architecture, self._spec.dimension

    def questions(self, choices: Choices, head_input: int | None) -> Iterator[Question]:
        """Yield the input size and the pooling, whose only candidates are the spec's values."""
        yield Question("input_size", [self._spec.preprocessing.input_size])
        yield Question("pool", [self._spec.pooling])

    def convert(self, choices: Choices) -> ConvertedBackbone:
        """Return the weights as they are, since they already have the architecture's names."""
        fields = self._spec.model_dump(include={"library", "architecture", "pooling", "dimension"})
        return ConvertedBackbone(fields, self._tensors)
