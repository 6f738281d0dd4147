"""Static int8 quantisation of an ONNX model, with scales that the calibration images fix."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
from onnx import numpy_helper
from onnxruntime import quantization

from encoderguard.arrays import Floats, Pixels
from encoderguard.encoders.onnx_encoder import OnnxNetwork
from encoderguard.images.preprocessing import Preprocessing
from encoderguard.storage.temporary import temporary_folder
from service.engines.onnx_export import silenced

QUANTISATION_VERSION = "1"
"""A part of the revision, which must change with anything here that changes an answer."""

# Seven bits: with eight, the sums overflow on CPUs that lack VNNI, and replicas would disagree.
WEIGHT_LEVELS = 64
_BATCH_SIZE = 4
_ERRORS_ONLY = 3  # A severity of ONNX Runtime's log.
_CONVNET_OPERATORS = ["Conv", "Add", "Relu", "Clip", "MaxPool"]


class _CalibrationReader(quantization.CalibrationDataReader):  # type: ignore[misc]
    """The calibration images, in the form in which ONNX Runtime's quantiser reads them."""

    def __init__(self, network: OnnxNetwork, images: Pixels) -> None:
        self._feeds = _feeds(network, images)

    def get_next(self) -> dict[str, Floats] | None:
        return next(self._feeds, None)


def _feeds(network: OnnxNetwork, images: Pixels) -> Iterator[dict[str, Floats]]:
    for start in range(0, len(images), _BATCH_SIZE):
        yield from network.feeds(images[start : start + _BATCH_SIZE])


def quantise(exact: bytes, images: Pixels, preprocessing: Preprocessing) -> bytes:
    """Return the int8 form of a serialised fp32 model, calibrated on N×S×S×3 prepared images."""
    model = onnx.load_model_from_string(exact)
    for number, node in enumerate(model.graph.node):
        node.name = f"node{number}"  # The quantiser picks nodes by name, and a name is optional.
    # Each range is the mean of the batches' extremes, so that one odd image does not set it.
    settings: dict[str, Any] = {"CalibMovingAverage": True}
    if any(node.op_type == "LayerNormalization" for node in model.graph.node):
        chosen = {"op_types_to_quantize": ["MatMul"], "nodes_to_quantize": _projections(model)}
        settings["OpTypesToExcludeOutputQuantization"] = ["MatMul"]
    else:
        chosen = {"op_types_to_quantize": _CONVNET_OPERATORS}
        _correct_biases(model, images, preprocessing)
    with temporary_folder() as folder, silenced():
        source, result = Path(folder, "exact.onnx"), Path(folder, "int8.onnx")
        onnx.save(model, source)
        onnxruntime.set_default_logger_severity(_ERRORS_ONLY)
        quantization.quantize_static(
            source,
            result,
            _CalibrationReader(OnnxNetwork(exact, preprocessing), images),
            per_channel=True,
            reduce_range=True,
            activation_type=quantization.QuantType.QUInt8,
            weight_type=quantization.QuantType.QInt8,
            extra_options=settings,
            **chosen,
        )
        return result.read_bytes()


def _projections(model: onnx.ModelProto) -> list[str]:
    """Name the matrix products to quantise in a network of MLPs, such as ConvNeXt.

    They are those that have weights, but for each MLP's second, whose input has huge outliers.
    """
    shapes = {weight.name: weight.dims for weight in model.graph.initializer}
    products = [node for node in model.graph.node if node.op_type == "MatMul"]
    weighted = [(node, shapes[node.input[1]]) for node in products if node.input[1] in shapes]
    return [node.name for node, shape in weighted if shape[0] <= shape[-1]]


def _correct_biases(model: onnx.ModelProto, images: Pixels, preprocessing: Preprocessing) -> None:
    """Cancel the shift that rounding a convolution's weights gives its output, on average.

    A convolution's input follows a ReLU and is far from zero mean, so this shift is most of the
    error.
    """
    stored = {weight.name: weight for weight in model.graph.initializer}
    convolutions = [
        node
        for node in model.graph.node
        if node.op_type == "Conv" and len(node.input) == 3 and stored.keys() >= set(node.input[1:])
    ]
    means = _channel_means(model, {node.input[0] for node in convolutions}, images, preprocessing)
    for node in convolutions:
        weights, bias = (numpy_helper.to_array(stored[name]) for name in node.input[1:])
        kernels = weights.reshape(*weights.shape[:2], -1)
        steps = np.abs(kernels).max(axis=(1, 2), keepdims=True).clip(1e-30) / WEIGHT_LEVELS
        errors = (np.round(kernels / steps) * steps - kernels).sum(axis=2)
        groups = means[node.input[0]].reshape(-1, 1, errors.shape[1])
        shift = (errors.reshape(len(groups), -1, errors.shape[1]) * groups).sum(axis=2).ravel()
        node.input[2] = f"{node.name}.bias"  # A new tensor, since layers can share a bias.
        corrected = numpy_helper.from_array((bias - shift).astype(np.float32), node.input[2])
        model.graph.initializer.append(corrected)


def _channel_means(
    model: onnx.ModelProto, tensors: set[str], images: Pixels, preprocessing: Preprocessing
) -> dict[str, Floats]:
    """Return the mean of each channel of the named tensors, over the images."""
    names = sorted(tensors)
    network = OnnxNetwork(exposing(model, names), preprocessing)
    batches = [
        [
            values.mean(axis=(0, *range(2, values.ndim)))
            for values in network.session.run(names, feed)
        ]
        for feed in _feeds(network, images)
        if names
    ]
    return {name: np.mean([b[index] for b in batches], axis=0) for index, name in enumerate(names)}


def exposing(model: onnx.ModelProto, tensors: list[str]) -> bytes:
    """Serialise a copy of a model that also has the named tensors as outputs."""
    copy = onnx.ModelProto()
    copy.CopyFrom(model)
    copy.graph.output.extend(onnx.ValueInfoProto(name=name) for name in tensors)
    serialised: bytes = copy.SerializeToString()
    return serialised
