"""A faster form of an int8 ResNet's *stem*: its first convolution, 7×7 with a stride of 2.

ONNX Runtime's fast int8 kernel needs a multiple of four input channels, and an image has three.
With each 2×2 block of pixels as one pixel of 12 channels, the stem is a 4×4 convolution with a
stride of 1. It adds up the same integers, so no answer changes.
"""

import numpy as np
import onnx
from onnx import helper, numpy_helper

_STEM = {"strides": [2, 2], "pads": [3, 3, 3, 3]}
_DEFAULTS = {"dilations": [1, 1], "group": 1}


def rewrite_stem(quantised: bytes, side: int) -> bytes:
    """Return a serialised int8 model for `side`×`side` images, with any such stem rewritten."""
    model = onnx.load_model_from_string(quantised)
    graph = model.graph
    match _first_nodes(graph, 3):
        case [first, second, stem] if _is_stem(first, second, stem) and side % 2 == 0:
            sources = {node.output[0]: node.input[0] for node in graph.node if node.input}
            stored = {weight.name: weight for weight in graph.initializer}
            weights = stored.get(sources.get(stem.input[1], ""))
        case _:
            return quantised
    if weights is None or weights.dims[1:] != [3, 7, 7]:
        return quantised
    kernels = np.pad(numpy_helper.to_array(weights), [(0, 0), (0, 0), (1, 0), (1, 0)])
    by_block = kernels.reshape(-1, 3, 4, 2, 4, 2).transpose(0, 3, 5, 1, 2, 4).reshape(-1, 12, 4, 4)
    weights.CopyFrom(numpy_helper.from_array(by_block, weights.name))
    stem.ClearField("attribute")
    stem.attribute.append(helper.make_attribute("pads", [2, 2, 1, 1]))
    blocks = helper.make_node("SpaceToDepth", [first.input[0]], ["stem_blocks"], blocksize=2)
    first.input[0] = blocks.output[0]
    graph.node.insert(0, blocks)
    graph.ClearField("value_info")
    rewritten: bytes = model.SerializeToString()
    return rewritten


def _first_nodes(graph: onnx.GraphProto, count: int) -> list[onnx.NodeProto]:
    """Return up to `count` nodes from the input on, while each is the only one to use the last."""
    nodes: list[onnx.NodeProto] = []
    name = graph.input[0].name
    while len(nodes) < count:
        readers = [node for node in graph.node if name in node.input]
        if not nodes:  # An export reads the batch size from the input, which stays as it is.
            readers = [node for node in readers if node.op_type != "Shape"]
        if len(readers) != 1:
            break
        nodes += readers
        name = readers[0].output[0]
    return nodes


def _is_stem(*nodes: onnx.NodeProto) -> bool:
    """Return whether three nodes quantise a tensor, and convolve it with a stem's geometry."""
    given = {field.name: helper.get_attribute_value(field) for field in nodes[-1].attribute}
    return [node.op_type for node in nodes] == [
        "QuantizeLinear",
        "DequantizeLinear",
        "Conv",
    ] and all((_DEFAULTS | given).get(name) == value for name, value in (_STEM | _DEFAULTS).items())
