"""Working out what an ONNX graph's input holds: its axes, its type and the range of its pixels."""

from dataclasses import replace

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from encoderguard.errors import EncoderError
from encoderguard.images.preprocessing import Preprocessing
from encoderguard.importers.choices import NORMALISATIONS, Choices, Question
from encoderguard.importers.sources.onnx_graphs import add_constant, image_inputs, stored_tensors

_BYTES = "0-255"
_SIGNED_BYTES = f"{128 / 255}/{1 / 255}"
# Bytes are divided by 255, 127.5 or a deviation near 58, and pixels from 0 to 1 by 1 at most.
_MIN_BYTES_DIVISOR = 50
_MIN_LEVELS = 64  # An integer input that gets fewer levels than this sees a ruined image.
_KEEP_THE_SCALE = (
    *("Add", "Cast", "Identity", "Sub"),
    *("Gather", "Pad", "Reshape", "Resize", "Slice", "Transpose"),  # These only move pixels.
)


class ImageInput:
    """The one input of an ONNX graph, which takes square RGB images."""

    def __init__(self, graph: onnx.GraphProto, model_name: str) -> None:
        inputs = image_inputs(graph)
        if len(inputs) != 1 or len(inputs[0].type.tensor_type.shape.dim) != 4:
            raise EncoderError(
                f"{model_name} must have one input: the images, as N×3×H×W or N×H×W×3."
            )
        self.name, self._model_name = inputs[0].name, model_name
        tensor = inputs[0].type.tensor_type
        self._kind = tensor.elem_type
        self.dtype = helper.tensor_dtype_to_np_dtype(self._kind)
        shape = [axis.dim_value if axis.dim_value > 0 else None for axis in tensor.shape.dim]
        self.batch_size = shape[0]
        axes = [axis for axis in (1, 3) if shape[axis] == 3][:1]
        self.channel_axes = axes or [a for a in (1, 3) if shape[a] is None and shape[4 - a] != 1]
        """The axes that may hold the colours. If there are two, only a trial can tell."""
        if not self.channel_axes:
            shown = "×".join(str(size or "any") for size in shape)
            raise EncoderError(
                f"{model_name} takes {shown}. Export it to take RGB images, as N×3×H×W or N×H×W×3."
            )
        height, width = shape[2:] if self.channel_axes[0] == 1 else shape[1:3]
        if height and width and height != width:
            raise EncoderError(
                f"{model_name} takes images of {height}×{width}. They must be square."
            )
        self.size = height or width
        self._is_integer = self.dtype.kind in "iu"
        self._divides_bytes = _divisor(graph, self.name) >= _MIN_BYTES_DIVISOR

    def normalisation_question(self) -> Question | None:
        """Return the question about the pixels' range, or None if the graph says nothing of it."""
        if self.dtype == np.int8:
            hint = f"the input is int8, and {_SIGNED_BYTES} gives it pixels from -128 to 127"
            return Question("normalisation", [_SIGNED_BYTES], hint)
        if self._divides_bytes:
            return Question("normalisation", [_BYTES, *NORMALISATIONS.values()])
        if self._is_integer:
            hint = f"the input is {self.dtype}, so {_BYTES} is usual; or MEAN/STD"
            return Question("normalisation", [_BYTES], hint)
        return None

    def preprocessing(self, choices: Choices) -> Preprocessing:
        """Return the chosen preprocessing, or raise `EncoderError` if it does not suit the input.

        For a graph that takes pixels from 0 to 255, the normalisation `none` leaves them so.
        """
        question = self.normalisation_question()
        if question is None:
            return choices.preprocessing()
        chosen = _BYTES if choices.normalisation == "none" else choices.normalisation
        preprocessing = replace(choices, normalisation=chosen).preprocessing()
        if self._is_integer:
            black, white = (np.array([[0], [1]]) - preprocessing.mean) / preprocessing.std
            limits = np.iinfo(self.dtype)
            is_in_range = limits.min <= black.min().round() and white.max().round() <= limits.max
            fits = is_in_range and (white - black).min() >= _MIN_LEVELS
        else:
            fits = chosen == _BYTES or chosen not in NORMALISATIONS
        if not fits:
            cause = f"takes {self.dtype} pixels" if self._is_integer else "scales its own pixels"
            raise EncoderError(
                f"--normalisation {choices.normalisation} does not suit {self._model_name}, "
                f"which {cause}. Give --normalisation {question.candidates[0]}."
            )
        return preprocessing

    def replace_in(self, graph: onnx.GraphProto, channel_axis: int, batch_size: int | None) -> None:
        """Make the graph take float32 N×3×H×W, by adding nodes that lead to this input."""
        order = [0, 1, 2, 3] if channel_axis == 1 else [0, 2, 3, 1]
        nodes = [helper.make_node("Transpose", ["eg_images"], ["eg_laid"], perm=order)]
        if self._is_integer:  # A cast rounds towards zero, and older operator sets have no Round.
            half = add_constant(graph, "eg_half", np.array(0.5, np.float32))
            nodes.append(helper.make_node("Add", ["eg_laid", half], ["eg_raised"]))
            nodes.append(helper.make_node("Floor", ["eg_raised"], ["eg_rounded"]))
        nodes.append(helper.make_node("Cast", nodes[-1].output, [self.name], to=self._kind))
        for position, node in enumerate(nodes):
            graph.node.insert(position, node)
        sizes = [batch_size, 3, self.size, self.size]
        del graph.input[:]
        graph.input.append(helper.make_tensor_value_info("eg_images", TensorProto.FLOAT, sizes))


def _divisor(graph: onnx.GraphProto, tensor: str) -> float:
    """Return the number by which the graph divides a tensor, before any layer reads it."""
    constants, divisor = stored_tensors(graph), 1.0
    for node in graph.node:
        if tensor not in node.input or node.op_type == "Shape":
            continue
        factors = [constants[name] for name in node.input if name in constants]
        if node.op_type in ("Div", "Mul") and factors:
            factor = float(np.abs(numpy_helper.to_array(factors[0])).max()) or 1.0
            divisor *= factor if node.op_type == "Div" else 1 / factor
        elif node.op_type not in _KEEP_THE_SCALE:
            break
        tensor = node.output[0]
    return divisor
