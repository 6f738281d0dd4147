"""ResNet backbones, under torchvision's names, the CIFAR variants' or a `Sequential`'s numbers."""

import math
import re
from collections.abc import Iterator

from encoderguard.encoders.architectures import ARCHITECTURES
from encoderguard.encoders.spec import Stem
from encoderguard.errors import EncoderError
from encoderguard.importers.backbones.backbone import (
    OTHER_ARCHITECTURE,
    Backbone,
    ConvertedBackbone,
)
from encoderguard.importers.choices import Choices, Question
from encoderguard.importers.state_dicts import Checkpoint, Tensors

RESNET_KEY = re.compile(r"(?P<prefix>(.+\.)?)(layer[1-4]|[2-7])\.\d+\.conv1\.weight")
"""Matches the name of a weight that every ResNet has, and captures the ResNet's prefix."""

_BACKBONE_KEY = re.compile(r"(conv1|bn1|layer[1-4])\.")
# The number of blocks in each of the four stages, by whether the blocks are bottlenecks.
_STAGES = {
    False: {"resnet18": (2, 2, 2, 2), "resnet34": (3, 4, 6, 3)},
    True: {"resnet50": (3, 4, 6, 3), "resnet101": (3, 4, 23, 3), "resnet152": (3, 8, 36, 3)},
}
# timm's ResNets that blur or average before each stride. That takes no weights, so theirs have the
# names and shapes of the plain ResNet's.
_ANTIALIASED = {"resnet18": ["resnetblur18"], "resnet50": ["resnetblur50", "resnetaa50"]}


class ResNet(Backbone):
    """A ResNet of 18 to 152 layers, with the usual 7×7 stem or the CIFAR variants' 3×3 stem."""

    def __init__(
        self, tensors: Tensors, architecture: str | None, checkpoint: Checkpoint, path: str
    ) -> None:
        """Read the tensors that `checkpoint` has under the dotted `path`."""
        names = _numbered_names(tensors)
        # A `Sequential` of lightly's CIFAR ResNet loses the ReLU, which is not a layer there.
        self._has_relu = names.get("2") != "layer1"
        self._tensors: Tensors = {}
        self.extras = {}
        for key, tensor in tensors.items():
            first, dot, rest = key.partition(".")
            usual = (names.get(first, first) + dot + rest).replace(".shortcut.", ".downsample.")
            if _BACKBONE_KEY.match(usual):
                self._tensors[usual] = tensor
            else:
                self.extras[key] = tensor
        if "conv1.weight" not in self._tensors:
            raise EncoderError(
                f"The ResNet has a missing weight: conv1.weight, its stem. {OTHER_ARCHITECTURE}"
            )
        self._is_cifar = self._tensors["conv1.weight"].shape[-1] == 3
        family = (architecture or self._nearest_family()).removesuffix("-cifar")
        self._architecture = family + ("-cifar" if self._is_cifar else "")
        self.width = ARCHITECTURES[family].width
        self._lookalikes = [] if architecture else _ANTIALIASED.get(self._architecture, [])
        self._recorded = checkpoint.architecture
        self._has_blurred_stem = f"{path}maxpool.1" in checkpoint.modules
        self.description = f"{family} with a {'3×3' if self._is_cifar else '7×7'} stem"
        if not self._has_relu:
            self.description += " that has no ReLU"

    def _nearest_family(self) -> str:
        """Return the ResNet whose numbers of blocks are nearest to the checkpoint's.

        The match need not be exact, so that a block that is missing is reported as missing.
        """
        blocks = {tuple(key.split(".")[:2]) for key in self._tensors}
        counts = [sum(stage == f"layer{n}" for stage, _ in blocks) for n in range(1, 5)]
        known = _STAGES[any(".conv3." in key for key in self._tensors)]
        return min(known, key=lambda name: math.dist(known[name], counts))

    def questions(self, choices: Choices, head_input: int | None) -> Iterator[Question]:
        """Yield the questions about the architecture, the input size, the pooling and the stem."""
        if self._lookalikes:
            yield self._architecture_question()
        yield Question("input_size", [32, 64, 96, 224] if self._is_cifar else [224, 32, 64, 96])
        yield Question("pool", ["avg"])
        if choices.arch in self._lookalikes:
            return
        if self._is_cifar:
            yield Question("stem_padding", [1, 2], "1 is usual, and solo-learn pads by 2")
        else:
            yield Question("stem_padding", [3])
        yield Question("max_pool", [not self._is_cifar, self._is_cifar])

    def _architecture_question(self) -> Question:
        """Return the choice among the lookalikes, which is asked if the file points to one."""
        plain, others = self._architecture, self._lookalikes
        if self._recorded in others:
            hint = f"the file names {self._recorded}, whose weights look like {plain}'s"
        elif self._has_blurred_stem:
            hint = f"its max-pool has a second layer, as in {others[0]} and not in {plain}"
        else:
            return Question("arch", [plain, *others])
        return Question("arch", [*others, plain], hint)

    def caveats(self, choices: Choices) -> dict[str, str]:
        """Name the architectures whose weights look the same as the one that was taken."""
        if not self._lookalikes:
            return {}
        others = [name for name in (self._architecture, *self._lookalikes) if name != choices.arch]
        return {
            "architecture": f"taken for {choices.arch}. The weights would also fit "
            f"{' and '.join(others)}, which --arch can name"
        }

    def convert(self, choices: Choices) -> ConvertedBackbone:
        """Return the ResNet under torchvision's names. Only an unusual stem is described."""
        if choices.arch in self._lookalikes:
            named = {"library": "timm", "architecture": choices.arch, "pooling": choices.pool}
            return ConvertedBackbone(named | {"dimension": self.width}, self._tensors)
        assert choices.stem_padding is not None
        stem = Stem(
            padding=choices.stem_padding, relu=self._has_relu, max_pool=bool(choices.max_pool)
        )
        usual = Stem(padding=1 if self._is_cifar else 3, relu=True, max_pool=not self._is_cifar)
        fields = {
            "library": "torchvision",
            "architecture": self._architecture,
            "pooling": choices.pool,
            "dimension": self.width,
            "stem": None if stem == usual else stem,
        }
        return ConvertedBackbone(fields, self._tensors)


def _numbered_names(tensors: Tensors) -> dict[str, str]:
    """Return the layer that each number stands for, if the ResNet was saved as a `Sequential`."""
    stages = [int(match[1]) for key in tensors if (match := re.match(r"(\d)\.\d+\.conv1\.", key))]
    if not stages:
        return {}
    return {"0": "conv1", "1": "bn1"} | {str(min(stages) + n): f"layer{n + 1}" for n in range(4)}
