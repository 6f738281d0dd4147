"""Importing an ONNX file, by wrapping its graph in the input and output that a bundle has."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import onnx
import torch
from onnx import TensorProto, helper, numpy_helper

from encoderguard.encoders.onnx_encoder import OnnxEncoder, OnnxNetwork
from encoderguard.encoders.spec import EncoderSpec
from encoderguard.errors import EncoderError, reported_as
from encoderguard.images.preprocessing import Preprocessing
from encoderguard.importers.choices import Choices, Question
from encoderguard.importers.sources.source import Source

# The poolings that suit each rank of output: N×d, N×tokens×d, or N×d×H×W.
_POOLS = {2: ["none"], 3: ["cls", "avg"], 4: ["avg"]}


class OnnxSource(Source):
    """An ONNX model whose one input is square images, as N×3×H×W or N×H×W×3."""

    def __init__(self, path: Path) -> None:
        self.name = str(path)
        with reported_as(EncoderError, f"Cannot read {path} as ONNX"):
            # This also loads any weights that the exporter put in a file beside the model.
            self._model = onnx.load(path, format="protobuf")
        graph = self._model.graph
        stored = {weight.name for weight in graph.initializer}
        inputs = [found for found in graph.input if found.name not in stored]
        if len(inputs) != 1 or len(_shape(inputs[0])) != 4:
            raise EncoderError(f"{path} must have one input: the images, as N×3×H×W or N×H×W×3.")
        self._input = inputs[0]
        shape = _shape(self._input)
        self._is_channels_last = shape[3] == 3 and shape[1] != 3
        height, width = shape[1:3] if self._is_channels_last else shape[2:]
        if height != width:
            raise EncoderError(f"{path} takes images of {height}×{width}. They must be square.")
        self._size = height
        self._outputs = [output.name for output in graph.output]

    def questions(self, choices: Choices) -> Iterator[Question]:
        """Yield the questions about input size, output, pooling, preprocessing and unit length."""
        hint = "the model takes any size"
        yield Question("input_size", [self._size or 224], None if self._size else hint)
        hint = ", ".join(self._outputs)
        yield Question("onnx_output", self._outputs, None if len(self._outputs) == 1 else hint)
        pools = _POOLS[len(self._output_shape(choices))]
        hint = "cls takes the output's first token, and avg the mean of the others"
        yield Question("pool", pools, hint if len(pools) > 1 else None)
        yield from choices.preprocessing_questions(
            like_transformers=self._input.name == "pixel_values"
        )
        yield Question("unit_length", [False, True])

    def _with_usual_input(self, choices: Choices) -> onnx.ModelProto:
        """Return a copy of the model that takes float32 N×3×H×W, and has only the chosen output."""
        if choices.onnx_output not in self._outputs:
            raise EncoderError(f"--onnx-output must be one of {', '.join(self._outputs)}.")
        model = onnx.ModelProto()
        model.CopyFrom(self._model)
        graph, shape = model.graph, _shape(self._input)
        order = [0, 2, 3, 1] if self._is_channels_last else [0, 1, 2, 3]
        kind = self._input.type.tensor_type.elem_type
        graph.node.insert(0, helper.make_node("Transpose", ["eg_images"], ["eg_laid"], perm=order))
        graph.node.insert(1, helper.make_node("Cast", ["eg_laid"], [self._input.name], to=kind))
        sizes = [shape[0], 3, self._size, self._size]
        del graph.input[:], graph.output[:]
        graph.input.append(helper.make_tensor_value_info("eg_images", TensorProto.FLOAT, sizes))
        graph.output.append(onnx.ValueInfoProto(name=choices.onnx_output))
        return model

    def _output_shape(self, choices: Choices) -> tuple[int, ...]:
        size = choices.input_size or 0
        with reported_as(EncoderError, f"{self.name} does not run on {size}×{size} images"):
            model = self._with_usual_input(choices).SerializeToString()
            network = OnnxNetwork(model, Preprocessing.square(size))
            shape = network(np.zeros((1, size, size, 3), np.uint8)).shape
        if len(shape) not in _POOLS:
            raise EncoderError(f"{self.name} returns the shape {shape}, which is no embedding.")
        return shape

    def build(self, choices: Choices) -> OnnxEncoder:
        """Build the encoder, with nodes appended to the graph that pool its output to N×d."""
        shape, model = self._output_shape(choices), self._with_usual_input(choices)
        if choices.pool not in _POOLS[len(shape)]:
            raise EncoderError(f"--pool must be {' or '.join(_POOLS[len(shape)])} for this output.")

        def append(operator: str, *constants: list[int], **attributes: object) -> None:
            graph, output = model.graph, f"eg_{len(model.graph.node)}"
            names = [f"{output}_{number}" for number in range(len(constants))]
            for name, values in zip(names, constants, strict=True):
                graph.initializer.append(numpy_helper.from_array(np.array(values, np.int64), name))
            inputs = [graph.output[0].name, *names]
            graph.node.append(helper.make_node(operator, inputs, [output], **attributes))  # type: ignore[arg-type]
            graph.output[0].name = output

        append("Cast", to=TensorProto.FLOAT)
        if len(shape) == 3:
            start, stop = (0, 1) if choices.pool == "cls" else (1, shape[1])
            append("Slice", [start], [stop], [1])
            append("Transpose", perm=[0, 2, 1])
        if len(shape) > 2:
            append("GlobalAveragePool")
            append("Flatten")
        if choices.unit_length:
            append("LpNormalization")
        dimension = shape[2 if len(shape) == 3 else 1]
        result = helper.make_tensor_type_proto(TensorProto.FLOAT, [None, dimension])
        model.graph.output[0].type.CopyFrom(result)
        spec = EncoderSpec(
            library="onnx",
            architecture=Path(self.name).stem,
            pooling=choices.pool or "none",
            preprocessing=choices.preprocessing(),
            dimension=dimension,
        )
        return OnnxEncoder(
            spec, model.SerializeToString(), name=self.name, device=torch.device("cpu")
        )

    def findings(self, choices: Choices) -> dict[str, str]:
        """Return the layout of the graph's input, and the name of the chosen output."""
        layout = "N×H×W×3" if self._is_channels_last else "N×3×H×W"
        return {
            "backbone": f"an ONNX graph that takes {layout}",
            "output": choices.onnx_output or "",
        }


def _shape(value: onnx.ValueInfoProto) -> list[int | None]:
    return [dimension.dim_value or None for dimension in value.type.tensor_type.shape.dim]
