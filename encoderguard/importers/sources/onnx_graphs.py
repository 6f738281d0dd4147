"""Reading the parts of an ONNX graph, and adding nodes before its input and after its output."""

from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import helper, numpy_helper

from encoderguard.encoders.encoder import Encoder
from encoderguard.encoders.onnx_encoder import OnnxEncoder


def image_inputs(graph: onnx.GraphProto) -> list[onnx.ValueInfoProto]:
    """Return the inputs that a caller must give. Older exporters list weights as inputs too."""
    stored = {weight.name for weight in graph.initializer}
    return [each for each in graph.input if each.name not in stored]


def stored_tensors(graph: onnx.GraphProto) -> dict[str, onnx.TensorProto]:
    """Return the graph's weights and the values of its Constant nodes, by name."""
    tensors = {weight.name: weight for weight in graph.initializer}
    for node in graph.node:
        if node.op_type == "Constant" and node.attribute[0].name == "value":
            tensors[node.output[0]] = node.attribute[0].t
    return tensors


def append_node(
    graph: onnx.GraphProto, operator: str, *constants: list[int], **attributes: Any
) -> None:
    """Pass the graph's first output, and then the constants, through one more operator."""
    output = f"eg_{len(graph.node)}"
    names = [
        add_constant(graph, f"{output}_{number}", np.array(values, np.int64))
        for number, values in enumerate(constants)
    ]
    inputs = [graph.output[0].name, *names]
    graph.node.append(helper.make_node(operator, inputs, [output], **attributes))
    graph.output[0].name = output


def add_constant(graph: onnx.GraphProto, name: str, values: NDArray[Any]) -> str:
    """Store an array in the graph, and return its name."""
    graph.initializer.append(numpy_helper.from_array(values, name))
    return name


def with_each_image_alone(encoder: Encoder) -> OnnxEncoder:
    """Return an ONNX encoder as a graph whose batch size is fixed at one.

    A graph that needs a larger batch gets that many copies of the image.
    """
    model = onnx.load_model_from_string(encoder.weights())
    graph = model.graph
    images = image_inputs(graph)[0]
    batch = images.type.tensor_type.shape.dim[0]
    if batch.dim_value > 1:
        rows = add_constant(graph, "eg_copies", np.zeros(batch.dim_value, np.int64))
        graph.node.insert(0, helper.make_node("Gather", ["eg_image", rows], [images.name]))
        images.name = "eg_image"
        append_node(graph, "Gather", [0])
        graph.output[0].type.CopyFrom(embeddings_type(encoder.spec.dimension))
    batch.dim_value = 1
    weights = model.SerializeToString()
    return OnnxEncoder(encoder.spec, weights, name=encoder.name, device=encoder.device)


def embeddings_type(dimension: int) -> onnx.TypeProto:
    """Return the ONNX type of float32 N×d embeddings."""
    return helper.make_tensor_type_proto(onnx.TensorProto.FLOAT, [None, dimension])
