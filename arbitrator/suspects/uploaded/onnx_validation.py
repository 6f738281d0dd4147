"""The checks on an uploaded ONNX model."""

import math

import numpy as np
import onnx
from onnx import numpy_helper

from encoderguard.encoders.onnx_encoder import nested_messages, require_self_contained
from encoderguard.errors import EncoderError, reported_as

_STANDARD_DOMAINS = ("", "ai.onnx")


def check_onnx_model(content: bytes, name: str) -> int:
    """Check an ONNX model, and return its number of parameters.

    A model is refused if it refers to other files, uses a custom operator or holds NaN. Infinities
    are allowed, since masks hold them.
    """
    with reported_as(EncoderError, f"Cannot load the ONNX model of {name}"):
        model = onnx.load_model_from_string(content)
        require_self_contained(model)
        own_functions = {(function.domain, function.name) for function in model.functions}
        parameters = 0
        for part in nested_messages(model):
            if isinstance(part, onnx.NodeProto):
                is_standard = part.domain in _STANDARD_DOMAINS and onnx.defs.has(part.op_type)
                if not is_standard and (part.domain, part.op_type) not in own_functions:
                    operator = f"{part.domain}.{part.op_type}".lstrip(".")
                    raise ValueError(f"it uses the custom operator {operator}")
            elif isinstance(part, onnx.TensorProto | onnx.SparseTensorProto):
                parameters += abs(math.prod(part.dims))
            if isinstance(part, onnx.TensorProto):
                values = numpy_helper.to_array(part)
                if values.dtype.kind == "f" and np.isnan(values).any():
                    raise ValueError(f"its weight {part.name} holds NaN")
    return parameters
