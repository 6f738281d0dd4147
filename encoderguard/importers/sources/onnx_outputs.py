"""Working out what an ONNX graph's output holds, and pooling it to one vector for each image."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

import onnx
from onnx import TensorProto

from encoderguard.errors import EncoderError
from encoderguard.importers.choices import Choices, Question
from encoderguard.importers.sources.onnx_graphs import append_node, embeddings_type, stored_tensors

# The poolings that suit one image's output, by its rank: a vector, tokens, or a feature map.
POOLS = {1: ["none"], 2: ["cls", "avg"], 3: ["avg"]}
_SLICE_TAKES_INPUTS = 10  # In older operator sets its bounds are attributes.


@dataclass(frozen=True)
class GraphClues:
    """What a graph's nodes and weights show about the axes and tokens of its outputs."""

    layer_widths: frozenset[int]
    """The numbers of features that the graph's layers have."""
    prepends_tokens: bool
    """Whether the graph puts learned tokens before those that come from the image."""

    @classmethod
    def of(cls, graph: onnx.GraphProto, image_input: str) -> Self:
        """Read the clues from a graph whose images arrive as the tensor `image_input`."""
        from_image, prepends_tokens = {image_input}, False
        for node in graph.node:
            if node.op_type not in ("Shape", "Size") and from_image.intersection(node.input):
                prepends_tokens |= node.op_type == "Concat" and node.input[0] not in from_image
                from_image.update(node.output)
        # A table of positions has a row for each token, so its sizes are no layer's width.
        tables = {n for node in graph.node if node.op_type in ("Add", "Gather") for n in node.input}
        widths: set[int] = set()
        for name, weight in stored_tensors(graph).items():
            rank = len(weight.dims)
            if weight.data_type != TensorProto.INT64 and (rank == 1 or name not in tables):
                widths.update(weight.dims if rank <= 2 else weight.dims[:1])
        return cls(frozenset(widths), prepends_tokens)


@dataclass(frozen=True)
class Output:
    """One output of a graph, as a trial run showed it."""

    shape: tuple[int, ...]
    """The shape of one image's part of the output."""
    batch_size: int | None
    """The number of images that each run must have, or None if any number works."""
    needs_reshaping: bool
    """Whether the output for one image lacks a first axis for the batch, as after `squeeze()`."""
    clues: GraphClues

    def questions(self, choices: Choices) -> Iterator[Question]:
        """Yield the questions about the features' axis, the pooling and any leading tokens."""
        if len(self.shape) > 1:
            yield self._axis_question()
        if len(self.shape) != 2:
            yield Question("pool", POOLS[len(self.shape)])
            return
        tokens = self._tokens(choices)
        spare = _beyond_a_square(tokens)
        hint = "cls takes the output's first token, and avg the mean of the patches"
        if not spare:
            hint += "; there is no class token"
        yield Question("pool", POOLS[2] if spare else POOLS[2][::-1], hint if tokens > 1 else None)
        if choices.pool == "avg":
            is_clear = spare == 0 or (spare == 1 and self.clues.prepends_tokens)
            hint = (
                f"how many of the {tokens} tokens come before the patches: {spare} would leave a "
                "square of patches, and 0 averages every token"
            )
            counts = [count for count in dict.fromkeys([spare, 0, 1]) if count < tokens]
            yield Question("leading_tokens", counts, None if is_clear else hint)

    def _axis_question(self) -> Question:
        """Return the question whether the features are the first or the last axis after N."""
        first, last = self.shape[0], self.shape[-1]
        if len(self.shape) == 3:  # The images are square, so a map's height equals its width.
            is_first, is_last = self.shape[1] == last, self.shape[1] == first
        elif 1 in self.shape:
            is_first, is_last = last == 1, first == 1
        else:
            is_first, is_last = first in self.clues.layer_widths, last in self.clues.layer_widths
        is_clear = is_first != is_last
        starts_with_first = is_first if is_clear else len(self.shape) == 3
        axes = ["first", "last"] if starts_with_first else ["last", "first"]
        hint = f"the output is {self._shown()}, so first keeps {first} features, and last {last}"
        return Question("feature_axis", axes, None if is_clear else hint)

    def _shown(self) -> str:
        return "×".join(["N", *map(str, self.shape)])

    def _tokens(self, choices: Choices) -> int:
        return self.shape[1 if choices.feature_axis == "first" else 0]

    def dimension(self, choices: Choices) -> int:
        """Return the number of features, which is the pooled embedding's dimension."""
        return self.shape[0 if choices.feature_axis == "first" else -1]

    def describe(self, choices: Choices) -> str:
        """Say what the output holds and how it is pooled, for the user to read."""
        if len(self.shape) == 1:
            return self._shown()
        features = f"{self.dimension(choices)} features"
        if len(self.shape) == 3:
            return f"{self._shown()}, a map of {features}, averaged"
        tokens = self._tokens(choices)
        if choices.pool == "avg":
            taken = f"{tokens - (choices.leading_tokens or 0)} are averaged"
        elif self.clues.prepends_tokens or tokens == 1:
            taken = "the first is taken"
        else:
            taken = "the first is taken, though the graph shows no class token there"
        return f"{self._shown()}, {tokens} tokens of {features}, of which {taken}"

    def append_pooling(self, model: onnx.ModelProto, choices: Choices) -> None:
        """Append the nodes that turn this output, as the model's only one, into float32 N×d."""
        graph, rank = model.graph, len(self.shape)
        if choices.pool not in POOLS[rank]:
            raise EncoderError(f"--pool must be {' or '.join(POOLS[rank])} for this output.")
        append_node(graph, "Cast", to=TensorProto.FLOAT)
        if self.needs_reshaping:
            append_node(graph, "Reshape", [-1, *self.shape])
        if rank == 2:
            self._append_token_choice(model, choices)
        if rank > 1:
            if choices.feature_axis == "last":
                append_node(graph, "Transpose", perm=[0, rank, *range(1, rank)])
            append_node(graph, "GlobalAveragePool")
            append_node(graph, "Flatten")
        if choices.unit_length:
            append_node(graph, "LpNormalization")
        graph.output[0].type.CopyFrom(embeddings_type(self.dimension(choices)))

    def _append_token_choice(self, model: onnx.ModelProto, choices: Choices) -> None:
        tokens, axis = self._tokens(choices), 2 if choices.feature_axis == "first" else 1
        start, stop = (0, 1) if choices.pool == "cls" else (choices.leading_tokens or 0, tokens)
        if start >= stop:
            raise EncoderError(f"--leading-tokens must be less than the output's {tokens} tokens.")
        version = max(each.version for each in model.opset_import if each.domain in ("", "ai.onnx"))
        if version >= _SLICE_TAKES_INPUTS:
            append_node(model.graph, "Slice", [start], [stop], [axis])
        else:
            append_node(model.graph, "Slice", starts=[start], ends=[stop], axes=[axis])


def read_output(
    alone: tuple[int, ...], pair: tuple[int, ...] | None, batch_size: int | None, clues: GraphClues
) -> Output | None:
    """Describe an output by its shapes in trial runs, or return None if it holds no embeddings.

    `alone` is its shape in a run of one image, or of the graph's fixed `batch_size`. `pair` is its
    shape in a run of two images, or None if the graph cannot run two.
    """
    if pair and pair[0] == 2 and math.prod(pair[1:]) == math.prod(alone):
        shape = pair[1:]
    elif batch_size and batch_size > 1:
        shape = alone[1:] if alone[:1] == (batch_size,) else ()
    else:  # Each image is run alone, so the batch's axis has size one, if there is such an axis.
        batch_axis = alone.index(1) if 1 in alone else None
        shape, batch_size = tuple(n for axis, n in enumerate(alone) if axis != batch_axis), 1
    if len(shape) not in POOLS:
        return None
    return Output(shape, batch_size, alone != (batch_size or 1, *shape), clues)


def _beyond_a_square(tokens: int) -> int:
    """Return how many tokens are left over by the largest square of patches."""
    return tokens - math.isqrt(tokens) ** 2
