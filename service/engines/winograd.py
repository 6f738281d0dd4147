"""Rewriting an ONNX model's 3×3 convolutions as Winograd's F(4×4, 3×3) (Lavin and Gray, 2016).

That gives the same result, up to rounding, with a quarter of the multiplications. ONNX Runtime has
no such kernel, so each convolution is rewritten as matrix products, which it runs well.

Between rewritten convolutions a tensor stays *tiled*: a matrix with a row for each pixel, and N×C
columns. The rows are ordered by place in a 4×4 tile and then by tile, and are followed by rows of
zeros for the padding.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from encoderguard.arrays import Indices

# For a 6×6 patch d and a kernel g, the 4×4 outputs are Aᵀ[(G g Gᵀ) ⊙ (Bᵀ d B)]A.
_B_T = np.array(
    [
        [4.0, 0, -5, 0, 1, 0],
        [0, -4, -4, 1, 1, 0],
        [0, 4, -4, -1, 1, 0],
        [0, -2, -1, 2, 1, 0],
        [0, 2, -1, -2, 1, 0],
        [0, 4, 0, -5, 0, 1],
    ]
)
_G = np.array([[6, 0, 0], [-4, -4, -4], [-4, 4, -4], [1, 2, 4], [1, -2, 4], [0, 0, 24]]) / 24
_A_T = np.array(
    [[1.0, 1, 1, 1, 1, 0], [0, 1, -1, 2, -2, 0], [0, 1, 1, 4, 4, 0], [0, 1, -1, 8, -8, 1]]
)

# Below these sizes, moving the data costs more than the multiplications that are saved. The faster
# a CPU multiplies, the more channels it takes to gain.
MIN_CHANNELS_TO_TRY = (64, 128, 256)
_MIN_SIDE = 7
_MIN_CHANNELS_TO_PACK = 256
_MIN_OPSET = 18
_PLAIN_CONVOLUTION = {"strides": [1, 1], "dilations": [1, 1], "group": 1, "auto_pad": b"NOTSET"}


@dataclass(frozen=True)
class _Shape:
    """The shape of a square feature map, and the layout of its tiled form."""

    channels: int
    side: int

    @property
    def tiles(self) -> int:
        """The number of 4×4 tiles along one side."""
        return -(-self.side // 4)

    @property
    def zero_row(self) -> int:
        """The index of the first row of zeros, which follows the rows of pixels."""
        return 16 * self.tiles**2

    @property
    def rows(self) -> int:
        """The number of rows: 16 of pixels and 4 of zeros for each tile."""
        return 20 * self.tiles**2

    @property
    def row_of_pixel(self) -> Indices:
        """The row that holds each pixel, side×side."""
        by_place = np.arange(self.zero_row).reshape(4, 4, self.tiles, self.tiles)
        return by_place.transpose(2, 0, 3, 1).reshape(4 * self.tiles, -1)[: self.side, : self.side]

    @property
    def patch_rows(self) -> Indices:
        """The row that holds each of the 36 places in each tile's 6×6 patch, 36×tiles²."""
        padded = np.full((4 * self.tiles + 2,) * 2, self.zero_row)
        padded[1 : self.side + 1, 1 : self.side + 1] = self.row_of_pixel
        patches = np.lib.stride_tricks.sliding_window_view(padded, (6, 6))[::4, ::4]
        return patches.transpose(2, 3, 0, 1).reshape(36, -1)


def rewrite_convolutions(model: bytes, min_channels: int = MIN_CHANNELS_TO_TRY[0]) -> bytes | None:
    """Return a serialised model in Winograd's form, or None if no convolution of it would gain.

    Convolutions of fewer than `min_channels` stay as they are. A model whose opset is too old for
    the rewrite gives None.
    """
    parsed = onnx.shape_inference.infer_shapes(model)
    rewriter = _Rewriter(parsed.graph, min_channels)
    opset = max(found.version for found in parsed.opset_import if not found.domain)
    if opset < _MIN_OPSET or not any(map(rewriter.would_gain, parsed.graph.node)):
        return None
    rewriter.rewrite()
    rewritten: bytes = parsed.SerializeToString()
    return rewritten


class _Rewriter:
    """Rewrites one graph in place, and tracks which of its tensors exist in tiled form."""

    def __init__(self, graph: onnx.GraphProto, min_channels: int) -> None:
        self._graph, self._min_channels = graph, min_channels
        self._nodes: list[onnx.NodeProto] = []
        self._constants = {weight.name for weight in graph.initializer}
        self._shapes: dict[str, _Shape] = {}
        for value in (*graph.input, *graph.value_info):
            match [dimension.dim_value for dimension in value.type.tensor_type.shape.dim]:
                case [0, channels, height, width] if channels and height == width > 0:
                    self._shapes[value.name] = _Shape(channels, height)
        self._tiled: dict[str, str] = {}
        self._only_tiled: set[str] = set()

    def would_gain(self, node: onnx.NodeProto) -> bool:
        """Return whether a node is a plain 3×3 convolution that is large enough to rewrite."""
        if node.op_type != "Conv" or not self._constants >= set(node.input[1:]):
            return False
        given = {field.name: helper.get_attribute_value(field) for field in node.attribute}
        before, after = self._shapes.get(node.input[0]), self._shapes.get(node.output[0])
        return (
            all(given.get(name, value) == value for name, value in _PLAIN_CONVOLUTION.items())
            and given.get("pads") == [1, 1, 1, 1]
            and before is not None
            and after is not None
            and before.side == after.side >= _MIN_SIDE  # With that padding, the kernel is 3×3.
            and min(before.channels, after.channels) >= self._min_channels
        )

    def rewrite(self) -> None:
        """Replace the graph's nodes, and convert tensors to and from tiled form as needed."""
        for node in self._graph.node:
            if self.would_gain(node):
                self._keep_tiled(node, self._convolve(node))
            elif self._can_stay_tiled(node):
                self._keep_tiled(node, self._emit(node.op_type, *map(self._tile, node.input)))
            else:
                for name in node.input:
                    self._untile(name)
                self._nodes.append(node)
        for output in self._graph.output:
            self._untile(output.name)
        self._graph.ClearField("node")
        self._graph.node.extend(self._nodes)

    def _can_stay_tiled(self, node: onnx.NodeProto) -> bool:
        """Return whether a node has a tiled input, works pointwise and keeps zero rows zero."""
        shapes = {self._shapes.get(name) for name in (*node.input, *node.output)}
        is_pointwise = node.op_type in ("Add", "Relu") and len(shapes) == 1
        return is_pointwise and not self._only_tiled.isdisjoint(node.input)

    def _keep_tiled(self, node: onnx.NodeProto, tiled: str) -> None:
        self._tiled[node.output[0]] = tiled
        self._only_tiled.add(node.output[0])

    def _convolve(self, node: onnx.NodeProto) -> str:
        """Emit a convolution in Winograd's form, and return the name of its tiled output."""
        emit, shape = self._emit, self._shapes[node.input[0]]
        patches = emit("Gather", self._tile(node.input[0]), shape.patch_rows)
        patches = emit("MatMul", _B_T, emit("Reshape", patches, [6, -1]))
        patches = emit("MatMul", _B_T, emit("Reshape", patches, [6, 6, -1]))
        # The kernels depend on the weights alone, so they are computed once, as the model loads.
        kernels = emit("Reshape", emit("Transpose", node.input[1], perm=[2, 3, 1, 0]), [9, -1])
        kernels = emit("MatMul", np.kron(_G, _G), kernels)
        products = self._multiply(patches, kernels, shape.channels)
        outputs = emit("MatMul", _A_T, emit("Reshape", products, [6, 6, -1]))
        outputs = emit("MatMul", np.vstack([_A_T, np.zeros(6)]), emit("Reshape", outputs, [6, -1]))
        if len(node.input) == 3:
            bias = emit("Mul", np.reshape([1.0, 1, 1, 1, 0], (5, 1, 1)), node.input[2])
            channels = self._shapes[node.output[0]].channels
            outputs = emit("Add", emit("Reshape", outputs, [5, -1, channels]), bias)
        return emit("Reshape", outputs, [shape.rows, -1])

    def _multiply(self, patches: str, kernels: str, channels: int) -> str:
        """Emit a matrix product over the channels for each of the 36 places in a patch."""
        emit = self._emit
        if channels < _MIN_CHANNELS_TO_PACK:
            batch = emit("Reshape", patches, [36, -1, channels])
            return emit("MatMul", batch, emit("Reshape", kernels, [36, channels, -1]))
        # Separate products cost two more copies of the data, but ONNX Runtime packs the weights
        # ahead of time only for those.
        lefts = self._split(emit("Reshape", patches, [-1, channels]))
        rights = self._split(emit("Reshape", kernels, [36 * channels, -1]))
        products = [emit("MatMul", *pair) for pair in zip(lefts, rights, strict=True)]
        return emit("Concat", *products, axis=0)

    def _tile(self, name: str) -> str:
        """Return the name of a tensor's tiled form, and emit the conversion if it is new."""
        if name not in self._tiled:
            emit, shape = self._emit, self._shapes[name]
            by_pixel = emit("Transpose", emit("Reshape", name, [-1, shape.side**2]))
            sources = np.full(shape.rows, shape.side**2)
            sources[shape.row_of_pixel.ravel()] = np.arange(shape.side**2)
            self._tiled[name] = emit("Gather", emit("Pad", by_pixel, [0, 0, 1, 0]), sources)
        return self._tiled[name]

    def _untile(self, name: str) -> None:
        """Emit a tensor's N×C×H×W form under its own name, if only its tiled form exists."""
        if name in self._only_tiled:
            self._only_tiled.remove(name)
            emit, shape = self._emit, self._shapes[name]
            by_pixel = emit("Gather", self._tiled[name], shape.row_of_pixel.ravel())
            emit(
                "Reshape", emit("Transpose", by_pixel), [-1, shape.channels, shape.side, shape.side]
            )
            self._nodes[-1].output[0] = name

    def _split(self, name: str) -> list[str]:
        parts = [f"{name}_{part}" for part in range(36)]
        self._nodes.append(helper.make_node("Split", [name], parts, num_outputs=36))
        return parts

    def _emit(self, operator: str, *inputs: Any, **attributes: Any) -> str:
        """Append a node, and return its output's name. Inputs are tensors' names or constants."""
        output, names = f"winograd_{len(self._nodes)}", []
        for position, value in enumerate(inputs):
            names.append(value if isinstance(value, str) else f"{output}_input{position}")
            if not isinstance(value, str):
                kind = np.float32 if np.asarray(value).dtype.kind == "f" else np.int64
                constant = numpy_helper.from_array(np.asarray(value, kind), names[-1])
                self._graph.initializer.append(constant)
        self._nodes.append(helper.make_node(operator, names, [output], **attributes))
        return output
