"""Encoders that ONNX Runtime runs. Their architecture can be anything that exports to ONNX."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
import onnx
import onnxruntime
import torch
from typing_extensions import override

from encoderguard.arrays import Floats, Pixels
from encoderguard.encoders.encoder import Encoder
from encoderguard.encoders.spec import EncoderSpec
from encoderguard.errors import EncoderError, reported_as
from encoderguard.images.preprocessing import Preprocessing


class OnnxNetwork:
    """An ONNX Runtime session that embeds batches of scaled and cropped images.

    The graph's first input is normalised float32 N×3×H×W, and its first output is N×d.
    Several threads may call the network at once.
    """

    def __init__(
        self,
        model: bytes,
        preprocessing: Preprocessing,
        device: torch.device | None = None,
        *,
        threads: int | None = None,
    ) -> None:
        providers: list[Any] = ["CPUExecutionProvider"]
        has_cuda = "CUDAExecutionProvider" in onnxruntime.get_available_providers()
        if has_cuda and device is not None and device.type == "cuda":
            providers.insert(0, ("CUDAExecutionProvider", {"device_id": device.index or 0}))
        options = onnxruntime.SessionOptions()
        options.log_severity_level = 4  # Fatal only: errors are reported through exceptions.
        options.intra_op_num_threads = threads or torch.get_num_threads()
        # Threads that went on spinning after a run would take the cores that decode images.
        options.add_session_config_entry("session.force_spinning_stop", "1")
        self.session = onnxruntime.InferenceSession(model, options, providers=providers)
        self._input = self.session.get_inputs()[0]
        mean, std = (np.reshape(v, (3, 1, 1)) for v in (preprocessing.mean, preprocessing.std))
        self._scale = (1 / (255 * std)).astype(np.float32)
        self._shift = (mean / std).astype(np.float32)

    def __call__(self, pixels: Pixels) -> Floats:
        """Return the N×d embeddings of uint8 N×H×W×3 images at the input size."""
        parts = [self.session.run(None, feed)[0] for feed in self.feeds(pixels)]
        return np.concatenate(parts, dtype=np.float32)[: len(pixels)]

    def feeds(self, pixels: Pixels) -> list[dict[str, Floats]]:
        """Normalise uint8 N×H×W×3 images, and return the graph's input for each run they need.

        An export fixes the batch size unless it is told not to. The images are then split into
        batches of that size, and the last is padded with repeats.
        """
        batch = pixels.transpose(0, 3, 1, 2).astype(np.float32, order="C")
        batch *= self._scale
        batch -= self._shift
        batch_size = self._input.shape[0]
        if not isinstance(batch_size, int):
            return [{self._input.name: batch}]
        runs = math.ceil(len(batch) / batch_size)
        padded = batch[np.arange(runs * batch_size) % len(batch)]
        return [{self._input.name: part} for part in np.split(padded, runs)]


class OnnxEncoder(Encoder):
    """An encoder that is stored as one self-contained ONNX model."""

    weights_file = "model.onnx"

    def __init__(self, spec: EncoderSpec, model: bytes, *, name: str, device: torch.device) -> None:
        super().__init__(spec, name, torch.device("cpu"))
        self._model = model
        with reported_as(EncoderError, f"Cannot load the ONNX model of {name}"):
            require_self_contained(onnx.load_model_from_string(model))
            self.network = OnnxNetwork(model, spec.preprocessing, device)

    @override
    def weights(self) -> bytes:
        return self._model

    @override
    def untrained(self, seed: int) -> None:
        return None

    @override
    def _forward(self, pixels: Pixels) -> Floats:
        return self.network(pixels)

    @override
    def _identifying_bytes(self) -> Iterator[bytes]:
        yield self._model


def nested_messages(message: Any) -> Iterator[Any]:
    """Yield a protobuf message of an ONNX model, and every message that is nested in it.

    Tensors and nodes are not only in the graph, but also in attributes, subgraphs and functions.
    """
    yield message
    if not isinstance(message, onnx.TensorProto):
        for field, value in message.ListFields():
            if field.message_type is not None:
                for child in [value] if hasattr(value, "ListFields") else value:
                    yield from nested_messages(child)


def require_self_contained(model: onnx.ModelProto) -> None:
    """Raise `ValueError` if any of the model's tensors is stored in another file."""
    for part in nested_messages(model):
        if isinstance(part, onnx.TensorProto) and part.data_location == onnx.TensorProto.EXTERNAL:
            raise ValueError("it refers to other files; export it with external_data=False")
