"""Importing an ONNX file, by wrapping its graph in the input and output that a bundle has."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
import torch
from onnx import TensorProto, helper

from encoderguard.arrays import Floats, Pixels
from encoderguard.encoders.onnx_encoder import OnnxEncoder, OnnxNetwork
from encoderguard.encoders.spec import EncoderSpec
from encoderguard.encoders.trials import Network, trial_images
from encoderguard.errors import EncoderError, reported_as
from encoderguard.images.preprocessing import Preprocessing
from encoderguard.importers.choices import Choices, Question
from encoderguard.importers.sources.onnx_inputs import ImageInput
from encoderguard.importers.sources.onnx_outputs import GraphClues, Output, read_output
from encoderguard.importers.sources.source import Source

_REMEMBERED_RUNS = 8  # A run keeps every output, which can take tens of megabytes.


@dataclass(frozen=True)
class _Probe:
    """A graph that runs on images of one size, with what its trial runs showed."""

    network: OnnxNetwork
    """The graph with a bundle's input, and with all of its own outputs."""
    channel_axis: int
    shapes: dict[str, tuple[int, ...]]
    """The shape of each output, in the graph's smallest run."""
    outputs: dict[str, Output]
    """The outputs that can hold embeddings."""


class OnnxSource(Source):
    """An ONNX model whose one input is square images, as N×3×H×W or N×H×W×3.

    One session answers every question and tries every guess, since starting one takes seconds.
    """

    def __init__(self, path: Path) -> None:
        self.name = str(path)
        with reported_as(EncoderError, f"Cannot read {path} as ONNX"):
            # This also loads any weights that the exporter put in a file beside the model.
            self._model = onnx.load(path, format="protobuf")
            self._input = ImageInput(self._model.graph, self.name)
        self._names = [output.name for output in self._model.graph.output]
        self._probe = cache(self._probe_uncached)
        self._run = lru_cache(_REMEMBERED_RUNS)(self._run_uncached)

    def questions(self, choices: Choices) -> Iterator[Question]:
        """Yield the questions about input size, output, pooling, preprocessing and unit length."""
        size = self._input.size
        yield Question("input_size", [size or 224], None if size else "the model takes any size")
        # If no output can hold embeddings, `_output` says so of the first.
        names = list(self._probe(choices.input_size).outputs) or self._names[:1]
        yield Question("onnx_output", names, None if len(names) == 1 else ", ".join(names))
        yield from self._output(choices).questions(choices)
        yield from choices.preprocessing_questions(
            like_transformers=self._input.name == "pixel_values",
            normalisation=self._input.normalisation_question(),
        )
        yield Question("unit_length", [False, True])

    def build(self, choices: Choices) -> OnnxEncoder:
        """Build the encoder, with nodes appended to the graph that pool its output to N×d."""
        output = self._output(choices)
        spec = EncoderSpec.of(
            library="onnx",
            architecture=Path(self.name).stem,
            pooling=choices.pool or "none",
            preprocessing=self._input.preprocessing(choices),
            dimension=output.dimension(choices),
        )
        channel_axis = self._probe(choices.input_size).channel_axis
        model = self._with_usual_input(channel_axis, output.batch_size, [choices.onnx_output or ""])
        output.append_pooling(model, choices)
        return OnnxEncoder(
            spec, model.SerializeToString(), name=self.name, device=torch.device("cpu")
        )

    def trial_network(self, choices: Choices) -> tuple[Preprocessing, Network]:
        """Return a network that pools the shared session's output, in a small graph of its own."""
        preprocessing = self._input.preprocessing(choices)
        features = helper.make_tensor_value_info("features", TensorProto.FLOAT, None)
        model = helper.make_model(
            helper.make_graph([], "pooling", [features], [features]),
            ir_version=self._model.ir_version,
            opset_imports=self._model.opset_import,
        )
        self._output(choices).append_pooling(model, choices)
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = 1, 4
        pooling = onnxruntime.InferenceSession(model.SerializeToString(), options)

        def embed(pixels: Pixels) -> Floats:
            runs = (self._run(preprocessing, image.tobytes()) for image in pixels)
            found = (np.asarray(run[choices.onnx_output or ""], np.float32) for run in runs)
            return np.stack([pooling.run(None, {"features": each})[0][0] for each in found])

        return preprocessing, embed

    def findings(self, choices: Choices) -> dict[str, str]:
        """Return the layout and type of the graph's input, and what the chosen output holds."""
        is_first = self._probe(choices.input_size).channel_axis == 1
        layout = "N×3×H×W" if is_first else "N×H×W×3"
        pixels = "" if self._input.dtype == np.float32 else f" as {self._input.dtype}"
        return {
            "backbone": f"an ONNX graph that takes {layout}{pixels}",
            "output": choices.onnx_output or "",
            "shape": self._output(choices).describe(choices),
        }

    def _output(self, choices: Choices) -> Output:
        probe, name = self._probe(choices.input_size), choices.onnx_output
        if name not in probe.shapes:
            raise EncoderError(f"--onnx-output must be one of {', '.join(self._names)}.")
        if name not in probe.outputs:
            raise EncoderError(
                f"The output {name} of {self.name} has the shape {probe.shapes[name]} for a batch "
                f"of {self._input.batch_size or 1}. Choose or export an output that has the batch "
                "first, and then a vector, tokens or a feature map."
            )
        return probe.outputs[name]

    def _with_usual_input(
        self, channel_axis: int, batch_size: int | None, outputs: list[str]
    ) -> onnx.ModelProto:
        """Return a copy of the model that takes float32 N×3×H×W, and has only these outputs."""
        model = onnx.ModelProto()
        model.CopyFrom(self._model)
        self._input.replace_in(model.graph, channel_axis, batch_size)
        del model.graph.output[:]
        model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in outputs)
        return model

    def _probe_uncached(self, size: int) -> _Probe:
        """Find the input's channel axis and the outputs' shapes, by running trial images."""
        if self._input.size not in (None, size):
            raise EncoderError(
                f"{self.name} takes only {self._input.size}×{self._input.size} images. "
                "Leave out --input-size."
            )
        errors = []
        for channel_axis in self._input.channel_axes:
            try:
                with reported_as(EncoderError, f"{self.name} does not run on {size}×{size} images"):
                    return self._probe_with_axis(size, channel_axis)
            except EncoderError as error:
                errors.append(error)
        raise errors[0]

    def _probe_with_axis(self, size: int, channel_axis: int) -> _Probe:
        batch_size = self._input.batch_size
        model = self._with_usual_input(channel_axis, batch_size, self._names)
        network = OnnxNetwork(model.SerializeToString(), Preprocessing.square(size))

        def shapes_for(count: int) -> dict[str, tuple[int, ...]]:
            run = self._all_outputs(network, trial_images(size)[:count])
            return {name: getattr(value, "shape", ()) for name, value in run.items()}

        alone, pair = shapes_for(1), {}
        if batch_size is None:
            with suppress(Exception):  # A graph can declare any batch size, and run only with one.
                pair = shapes_for(2)
        clues = GraphClues.of(self._model.graph, self._input.name)
        outputs = {
            name: output
            for name, shape in alone.items()
            if (output := read_output(shape, pair.get(name), batch_size, clues))
        }
        return _Probe(network, channel_axis, alone, outputs)

    def _run_uncached(self, preprocessing: Preprocessing, image: bytes) -> dict[str, Any]:
        """Return every output of the graph for the bytes of one scaled and cropped image."""
        size = preprocessing.input_size
        network = self._probe(size).network.with_preprocessing(preprocessing)
        return self._all_outputs(network, np.frombuffer(image, np.uint8).reshape(1, size, size, 3))

    def _all_outputs(self, network: OnnxNetwork, pixels: Pixels) -> dict[str, Any]:
        (feed,) = network.feeds(pixels)
        return dict(zip(self._names, network.session.run(None, feed), strict=True))
