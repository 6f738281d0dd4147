"""int8 for transformers, whose activations have outliers that no fixed scale suits.

Each *projection*, a matrix product with weights, is quantised in two steps. Its input channels are
evened out, at the weights' expense (SmoothQuant: Xiao et al., 2023). Then each image's input gets a
scale of its own as it runs. The model takes one image at a time, so no image affects another.
Attention, the norms and the activation functions stay in fp32.
"""

from dataclasses import dataclass

import numpy as np
import onnx
from onnx import helper, numpy_helper

from encoderguard.arrays import Floats, Pixels
from encoderguard.encoders.onnx_encoder import OnnxNetwork, nested_messages
from encoderguard.images.preprocessing import Preprocessing
from service.engines.quantisation import WEIGHT_LEVELS, exposing

TRANSFORMER_QUANTISATION_VERSION = "transformer-1"
"""A part of the revision, which must change with anything here that changes an answer."""

# SmoothQuant's alpha: at 1 all input channels get one range, and at 0 all rows of weights do.
_SMOOTHING = 0.6
# A channel that the calibration hardly stirs may still be large for another image.
_LEAST_RANGE_OF_MEDIAN = 0.3
_TINY = 1e-6
_RUNTIME_DOMAIN = "com.microsoft"


@dataclass(frozen=True)
class _Channels:
    """The statistics of each channel of a projection's input, over the calibration images."""

    means: Floats
    ranges: Floats
    """The largest absolute values."""


def is_transformer(exact: bytes) -> bool:
    """Return whether `quantise_transformer` suits a serialised model.

    The model must have attention, hold most of its weights outside convolutions, and be able to
    take one image at a time.
    """
    graph = onnx.load_model_from_string(exact).graph
    constants = _constants(graph)
    has_attention = any(
        node.op_type == "Attention"
        or (node.op_type == "MatMul" and constants.isdisjoint(node.input))
        for node in graph.node
    )
    sizes = {weight.name: np.prod(weight.dims) for weight in graph.initializer}
    kernels = {node.input[1] for node in graph.node if node.op_type == "Conv"}
    in_kernels = sum(sizes.get(name, 0) for name in kernels)
    batch_size = graph.input[0].type.tensor_type.shape.dim[0].dim_value
    return bool(has_attention and 2 * in_kernels < sum(sizes.values()) and batch_size <= 1)


def quantise_transformer(exact: bytes, images: Pixels, preprocessing: Preprocessing) -> bytes:
    """Return the int8 form of a serialised fp32 model, calibrated on N×S×S×3 prepared images."""
    model = onnx.load_model_from_string(exact)
    graph, constants = model.graph, _constants(model.graph)
    graph.input[0].type.tensor_type.shape.dim[0].dim_value = 1
    graph.ClearField("value_info")
    products = [
        node
        for node in graph.node
        if node.op_type == "MatMul"
        and node.input[0] not in constants
        and node.input[1] in constants
    ]
    weights, channels = _observe(model, products, images, preprocessing)
    projections = {node.output[0] for node in products if weights[node.input[1]].ndim == 2}
    nodes, absorbed = [], set()
    for node in graph.node:
        if node.output[0] in projections:
            matrix = weights[node.input[1]]
            output, bias = _with_bias(node.output[0], matrix.shape[1], graph)
            nodes += _in_int8(node.input[0], output, matrix, bias, channels[node.input[0]], graph)
            absorbed.add(output)
        elif node.output[0] not in absorbed:
            nodes.append(node)
    _keep_needed(nodes, graph)
    if all(opset.domain != _RUNTIME_DOMAIN for opset in model.opset_import):
        model.opset_import.append(helper.make_opsetid(_RUNTIME_DOMAIN, 1))
    quantised: bytes = model.SerializeToString()
    return quantised


def _constants(graph: onnx.GraphProto) -> set[str]:
    """Name the tensors that depend on the weights alone."""
    names = {"", *(weight.name for weight in graph.initializer)}
    for node in graph.node:
        if names.issuperset(node.input):
            names.update(node.output)
    return names


def _observe(
    model: onnx.ModelProto,
    products: list[onnx.NodeProto],
    images: Pixels,
    preprocessing: Preprocessing,
) -> tuple[dict[str, Floats], dict[str, _Channels]]:
    """Run the images, and return the products' weights and their inputs' statistics, by name."""
    inputs, weights = (sorted({node.input[side] for node in products}) for side in (0, 1))
    network = OnnxNetwork(exposing(model, inputs + weights), preprocessing)
    means: dict[str, list[Floats]] = {name: [] for name in inputs}
    ranges: dict[str, list[Floats]] = {name: [] for name in inputs}
    for image in images:
        (feed,) = network.feeds(image[None])
        for name, values in zip(inputs, network.session.run(inputs, feed), strict=True):
            tokens = values.reshape(-1, values.shape[-1])
            means[name].append(tokens.mean(axis=0))
            ranges[name].append(np.abs(tokens).max(axis=0))
    channels = {
        name: _Channels(np.mean(means[name], axis=0), np.max(ranges[name], axis=0))
        for name in inputs
    }
    return dict(zip(weights, network.session.run(weights, feed), strict=True)), channels


def _with_bias(product: str, width: int, graph: onnx.GraphProto) -> tuple[str, Floats]:
    """Return the name of a product's sum with its bias, and that bias.

    If the product is used in any other way, return its own name and zeros.
    """
    readers = [node for node in graph.node if product in node.input]
    if [node.op_type for node in readers] == ["Add"]:
        for weight in graph.initializer:
            if weight.name in readers[0].input and weight.dims == [width]:
                return readers[0].output[0], numpy_helper.to_array(weight)
    return product, np.zeros(width, np.float32)


def _in_int8(
    source: str,
    output: str,
    weights: Floats,
    bias: Floats,
    channels: _Channels,
    graph: onnx.GraphProto,
) -> list[onnx.NodeProto]:
    """Return nodes for `output` = `source` @ `weights` + `bias`, and store their constants."""
    least = max(_TINY, _LEAST_RANGE_OF_MEDIAN * float(np.median(channels.ranges)))
    ranges = channels.ranges.clip(least)
    factors = np.abs(weights).max(axis=1).clip(_TINY) ** (1 - _SMOOTHING) / ranges**_SMOOTHING
    smoothed = weights / factors[:, None]
    steps = np.abs(smoothed).max(axis=0).clip(1e-30) / WEIGHT_LEVELS
    levels = np.round(smoothed / steps)
    # This cancels the shift that rounding the weights gives the output, on average.
    bias = bias + (channels.means * factors) @ (smoothed - levels * steps)

    def constant(role: str, values: Floats, kind: type = np.float32) -> str:
        name = f"{output}.{role}"
        graph.initializer.append(numpy_helper.from_array(values.astype(kind), name))
        return name

    evened = f"{output}.input"
    operands = [constant("levels", levels, np.int8), constant("steps", steps)]
    return [
        helper.make_node("Mul", [source, constant("factors", factors)], [evened]),
        helper.make_node(
            "DynamicQuantizeMatMul",
            [evened, *operands, "", constant("bias", bias)],
            [output],
            domain=_RUNTIME_DOMAIN,
        ),
    ]


def _keep_needed(nodes: list[onnx.NodeProto], graph: onnx.GraphProto) -> None:
    """Make `nodes` the graph's, and drop the weights that nothing reads any longer."""
    graph.ClearField("node")
    graph.node.extend(nodes)
    read = {
        name
        for part in nested_messages(graph)
        if isinstance(part, onnx.NodeProto)
        for name in part.input
    }
    for tensors in (graph.initializer, graph.input):  # Some exporters list weights as inputs too.
        for index in reversed(range(len(tensors))):
            if tensors[index].name not in read:
                del tensors[index]
