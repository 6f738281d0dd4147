"""Encoders of any other architecture, stored as ONNX."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import onnx
import onnxruntime
import torch
from torch import Tensor

from encoderguard.arrays import Floats
from encoderguard.encoders.encoder import Encoder
from encoderguard.encoders.spec import EncoderSpec
from encoderguard.errors import EncoderError, reported_as


class OnnxEncoder(Encoder):
    """The graph's first input is normalised float32 N×3×H×W, and its first output N×d."""

    weights_file = "model.onnx"

    def __init__(self, spec: EncoderSpec, model: bytes, *, name: str, device: torch.device) -> None:
        super().__init__(spec, name, torch.device("cpu"))
        self._model = model
        providers: list[Any] = ["CPUExecutionProvider"]
        if (
            device.type == "cuda"
            and "CUDAExecutionProvider" in onnxruntime.get_available_providers()
        ):
            providers.insert(0, ("CUDAExecutionProvider", {"device_id": device.index or 0}))
        options = onnxruntime.SessionOptions()
        options.log_severity_level = 4  # Its errors reach the user as ours.
        options.intra_op_num_threads = torch.get_num_threads()
        with reported_as(EncoderError, f"Cannot load the ONNX model of {name}"):
            if _has_external_data(onnx.load_model_from_string(model)):
                raise ValueError("it refers to other files; export it with external_data=False")
            self._session = onnxruntime.InferenceSession(model, options, providers=providers)
            self._input = self._session.get_inputs()[0]

    def weights(self) -> bytes:
        return self._model

    def untrained(self, seed: int) -> None:
        return None

    def _forward(self, inputs: Tensor) -> Floats:
        batch = inputs.contiguous().numpy()
        fixed = self._input.shape[0]
        if not isinstance(fixed, int):
            return self._run(batch)
        # An export fixes the batch size unless it is told not to.
        padded = batch[np.arange(len(batch) + -len(batch) % fixed) % len(batch)]
        parts = [self._run(part) for part in np.split(padded, len(padded) // fixed)]
        return np.concatenate(parts)[: len(batch)]

    def _run(self, batch: Floats) -> Floats:
        return np.asarray(self._session.run(None, {self._input.name: batch})[0], dtype=np.float32)

    def _identifying_bytes(self) -> Iterator[bytes]:
        yield self._model


def _has_external_data(message: Any) -> bool:
    """Searches the whole message, since tensors also sit in attributes, subgraphs and functions."""
    if isinstance(message, onnx.TensorProto):
        return message.data_location == onnx.TensorProto.EXTERNAL
    return any(
        _has_external_data(child)
        for field, value in message.ListFields()
        if field.message_type is not None
        for child in ([value] if hasattr(value, "ListFields") else value)
    )
