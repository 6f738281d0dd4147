"""The launderings of an encoder that is stored as ONNX: pruning, and mapping its output."""

import numpy as np
import onnx
from onnx import helper, numpy_helper

from attacker_client.laundering.transforms import OutputMap, prune_weights
from encoderguard.encoders.onnx_encoder import OnnxEncoder
from encoderguard.errors import EncoderError

_LAYER_TYPES = ("Conv", "Gemm", "MatMul")


def _rebuilt(encoder: OnnxEncoder, model: onnx.ModelProto, dimension: int) -> OnnxEncoder:
    spec = encoder.spec.model_copy(update={"dimension": dimension})
    return OnnxEncoder(spec, model.SerializeToString(), name=encoder.name, device=encoder.device)


def prune(encoder: OnnxEncoder, share: float) -> OnnxEncoder:
    """Return the encoder with the smallest `share` of each layer's weights set to zero."""
    model = onnx.load_model_from_string(encoder.weights())
    used = {
        name for node in model.graph.node if node.op_type in _LAYER_TYPES for name in node.input
    }
    layers = [each for each in model.graph.initializer if each.name in used and len(each.dims) > 1]
    if not layers:
        raise EncoderError(f"{encoder.name} has no weights of {', '.join(_LAYER_TYPES)} to prune.")
    for layer in layers:
        weights = prune_weights(numpy_helper.to_array(layer), share)
        layer.CopyFrom(numpy_helper.from_array(weights, layer.name))
    return _rebuilt(encoder, model, encoder.spec.dimension)


def map_output(encoder: OnnxEncoder, mapping: OutputMap) -> OnnxEncoder:
    """Return the encoder with an affine map appended to its graph."""
    model = onnx.load_model_from_string(encoder.weights())
    graph, float32 = model.graph, onnx.TensorProto.FLOAT
    # The encoder's identity keeps these names apart from those of an earlier map.
    rows, matrix, offset, mapped = (
        f"{encoder.identity[:8]}_{part}" for part in ("rows", "matrix", "offset", "mapped")
    )
    for name, values in ((matrix, mapping.matrix), (offset, mapping.offset)):
        graph.initializer.append(numpy_helper.from_array(values.astype(np.float32), name))
    graph.node.append(helper.make_node("Cast", [graph.output[0].name], [rows], to=float32))
    graph.node.append(helper.make_node("Gemm", [rows, matrix, offset], [mapped]))
    del graph.output[:]
    graph.output.append(helper.make_tensor_value_info(mapped, float32, [None, mapping.dimension]))
    return _rebuilt(encoder, model, mapping.dimension)
