"""Recognising a projection head in a checkpoint, from the names and shapes of its weights."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import pairwise

import torch

from encoderguard.encoders.spec import HeadLayer
from encoderguard.errors import EncoderError
from encoderguard.importers.backbones.search import LocatedBackbone
from encoderguard.importers.choices import Question
from encoderguard.importers.state_dicts import Tensors, without_wrappers

NO_HEAD = "none"
"""The value of `--head` that keeps no head."""
_POOLER_KEY = "pooler.dense.weight"

_KNOWN_WEIGHTS = {"weight", "bias", "running_mean", "running_var", "num_batches_tracked"}


@dataclass(frozen=True)
class _Layer:
    path: str
    weights: Tensors

    @property
    def kind(self) -> str:
        if "running_mean" in self.weights:
            return "batch_norm"
        return "linear" if self.weights["weight"].ndim == 2 else "layer_norm"

    @property
    def shape(self) -> torch.Size:
        """The shape of the layer's weight: the output width is first, and the input width last."""
        return self.weights["running_mean" if self.kind == "batch_norm" else "weight"].shape

    @property
    def number(self) -> int | None:
        """The layer's index in its `Sequential`, or None if it has a name instead."""
        last = self.path.rpartition(".")[2]
        return int(last) if last.isdecimal() else None


class ProjectionHead:
    """A chain of linear layers and norms that follows the backbone in a checkpoint."""

    def __init__(self, located: LocatedBackbone, names: str) -> None:
        """Chain the comma-separated modules in `names`. Raises `EncoderError` unless they fit."""
        self.modules = [_full_name(located, name) for name in names.split(",")]
        if any(key.endswith(_POOLER_KEY) for name in self.modules for key in located.extras[name]):
            raise EncoderError(
                "transformers' pooler ends in a tanh, and --head cannot. "
                "Give --head none for the class token itself, or export the model to ONNX."
            )
        self._layers = [layer for name in self.modules for layer in _layers(located.extras[name])]
        self.input_width, self.width = self._layers[0].shape[-1], self._layers[-1].shape[0]
        pairs = pairwise(self._layers)
        is_chain = all(before.shape[0] == after.shape[-1] for before, after in pairs)
        if not is_chain or self.input_width not in located.backbone.head_inputs():
            raise EncoderError(
                f"The layers of --head {names} do not fit the backbone and each other."
            )
        self.has_hidden_layer = sum(layer.kind == "linear" for layer in self._layers) > 1

    def convert(self, activation: str | None) -> tuple[list[HeadLayer], Tensors]:
        """Return the head's layers for a spec, with `activation` between them, and their weights.

        A layer without a bias, or a norm without a scale, gets one that changes nothing.
        """
        layers: list[HeadLayer] = []
        tensors: Tensors = {}
        for position, layer in enumerate(self._layers):
            width = layer.shape[0]
            neutral = {"weight": torch.ones(width), "bias": torch.zeros(width)}
            for key, tensor in (neutral | layer.weights).items():
                tensors[f"{len(layers)}.{key}"] = tensor
            layers.append(HeadLayer(kind=layer.kind, width=width))
            if activation not in (None, "none") and position in self._activation_positions():
                layers.append(HeadLayer(kind=activation, width=width))
        return layers, tensors

    def _activation_positions(self) -> Iterator[int]:
        """Yield the position of the layer before the activation between each two linear layers.

        An activation has no weights, so it shows as a gap in the layers' numbers. The first gap
        between the pair is taken, or else the place just before the second linear layer.
        """
        linear = [n for n, layer in enumerate(self._layers) if layer.kind == "linear"]
        for first, second in pairwise(linear):
            numbers = [layer.number for layer in self._layers[first : second + 1]]
            gaps = [a is not None and b != a + 1 for a, b in pairwise(numbers)]
            yield first + gaps.index(True) if any(gaps) else second - 1


def head_question(located: LocatedBackbone) -> Question:
    """Return the question of which head to keep, whose candidates are the modules that fit.

    A known projection, such as CLIP's, is assumed. Otherwise no head is, unless the backbone is
    often given one. Then an only module with `proj` in its name is assumed, and the user is asked
    about any others.
    """
    # DINO's heads end in a weight-normed `last_layer`, and only training uses them.
    names = [n for n, keys in located.extras.items() if not any("last_layer" in k for k in keys)]
    fitting = []
    for candidate in dict.fromkeys([*names, ",".join(names)]):
        with suppress(EncoderError):
            ProjectionHead(located, candidate)
            fitting.append(candidate)
    if located.projection in fitting:
        return Question("head", list(dict.fromkeys([located.projection, *fitting, NO_HEAD])))
    if not fitting or not located.backbone.is_often_given_a_head:
        return Question("head", [NO_HEAD, *fitting])
    if len(names) == 1 and "proj" in names[0]:
        return Question("head", [*fitting, NO_HEAD])
    hint = f"{' or '.join(fitting)} if the embedding goes through it, or {NO_HEAD}"
    return Question("head", [*fitting, NO_HEAD], hint)


def _full_name(located: LocatedBackbone, name: str) -> str:
    name = without_wrappers(name.strip())
    found = [module for module in located.extras if f".{module}".endswith(f".{name}")]
    if name not in found and len(found) != 1:
        others = ", ".join([*located.extras, NO_HEAD])
        raise EncoderError(f"--head {name!r} is not a module beside the backbone. Use {others}.")
    return name if name in found else found[0]


def _layers(tensors: Tensors) -> list[_Layer]:
    paths: dict[str, Tensors] = {}
    for key, tensor in tensors.items():
        path, _, weight = key.rpartition(".")
        paths.setdefault(path, {})[weight] = tensor
    for path, weights in paths.items():
        is_known = weights.keys() <= _KNOWN_WEIGHTS and weights.keys() & {"weight", "running_mean"}
        if not is_known or any(tensor.ndim > 2 for tensor in weights.values()):
            raise EncoderError(
                f"The head's layer {path} has a missing weight, or is neither linear nor a norm. "
                "Any other head goes through ONNX."
            )
    layers = [_Layer(path, weights) for path, weights in paths.items()]
    # safetensors sorts names as text, which puts 10 before 2.
    if len({layer.path.rpartition(".")[0] for layer in layers}) == 1:
        layers.sort(key=lambda layer: layer.number or 0)
    return layers
