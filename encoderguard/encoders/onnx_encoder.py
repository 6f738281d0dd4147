"""Encoders that ONNX Runtime runs. Their architecture can be anything that exports to ONNX."""

import copy
import logging
import math
from collections.abc import Iterator
from functools import cache, cached_property
from typing import Any, Self

import numpy as np
import onnx
import onnxruntime
import torch
from typing_extensions import override

from encoderguard.arrays import Floats, Pixels
from encoderguard.devices import onnx_cuda_options
from encoderguard.encoders.encoder import Encoder
from encoderguard.encoders.spec import EncoderSpec
from encoderguard.encoders.trials import FP32_TOLERANCE, one_by_one, relative_distance, trial_images
from encoderguard.errors import EncoderError, reported_as, summarise_error
from encoderguard.images.preprocessing import Preprocessing

logger = logging.getLogger(__name__)

_CPU = torch.device("cpu")
_CUDA_PROVIDER = "CUDAExecutionProvider"


class OnnxNetwork:
    """An ONNX Runtime session that embeds batches of scaled and cropped images.

    The graph's first input is normalised float32 N×3×H×W, and its first output is N×d.
    Several threads may call the network at once. It runs on `device`, or fails to start.
    """

    def __init__(
        self,
        model: bytes,
        preprocessing: Preprocessing,
        device: torch.device = _CPU,
        *,
        threads: int | None = None,
    ) -> None:
        providers: list[Any] = ["CPUExecutionProvider"]
        options = onnxruntime.SessionOptions()
        if device.type == "cuda":
            if _CUDA_PROVIDER not in onnxruntime.get_available_providers():
                raise RuntimeError("this ONNX Runtime has no CUDA provider")
            providers.insert(0, (_CUDA_PROVIDER, onnx_cuda_options(device)))
            options.use_deterministic_compute = True
        options.log_severity_level = 4  # Fatal only: errors are reported through exceptions.
        options.intra_op_num_threads = threads or torch.get_num_threads()
        # Threads that went on spinning after a run would take the cores that decode images.
        options.add_session_config_entry("session.force_spinning_stop", "1")
        # ONNX Runtime's own fallback would move to the CPU, and say so on standard output.
        self.session = onnxruntime.InferenceSession(
            model, options, providers=providers, enable_fallback=False
        )
        if device.type == "cuda" and _CUDA_PROVIDER not in self.session.get_providers():
            raise RuntimeError("ONNX Runtime cannot load the libraries of its CUDA provider")
        self.device = device
        self._input = self.session.get_inputs()[0]
        size = self._input.shape[0]
        self.fixed_batch_size = size if isinstance(size, int) else None
        self._set_normalisation(preprocessing)

    def _set_normalisation(self, preprocessing: Preprocessing) -> None:
        mean, std = (np.reshape(v, (3, 1, 1)) for v in (preprocessing.mean, preprocessing.std))
        self._scale = (1 / (255 * std)).astype(np.float32)
        self._shift = (mean / std).astype(np.float32)

    def with_preprocessing(self, preprocessing: Preprocessing) -> Self:
        """Return a network that shares this one's session, and normalises images in another way."""
        network = copy.copy(self)
        network._set_normalisation(preprocessing)
        return network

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
        batch_size = self.fixed_batch_size
        if batch_size is None:
            return [{self._input.name: batch}]
        runs = math.ceil(len(batch) / batch_size)
        padded = batch[np.arange(runs * batch_size) % len(batch)]
        return [{self._input.name: part} for part in np.split(padded, runs)]


class OnnxEncoder(Encoder):
    """An encoder that is stored as one self-contained ONNX model.

    If ONNX Runtime cannot use the GPU, the network runs on the CPU, with a warning. `device` stays
    the GPU, so that whatever is trained on the encoder's answers is trained there.
    """

    weights_file = "model.onnx"

    def __init__(self, spec: EncoderSpec, model: bytes, *, name: str, device: torch.device) -> None:
        super().__init__(spec, name, device)
        self._model = model
        with reported_as(EncoderError, f"Cannot load the ONNX model of {name}"):
            require_self_contained(onnx.load_model_from_string(model))
            try:
                self.network = OnnxNetwork(model, spec.preprocessing, device)
            except Exception as error:
                if device.type == "cpu":
                    raise
                self.network = OnnxNetwork(model, spec.preprocessing)
                _warn_of_cpu(name, str(device), summarise_error(error))

    @cached_property
    @override
    def depends_on_batch(self) -> bool:
        """Whether trial images get other answers together than alone.

        They do in a graph that is quantised dynamically, or whose batch norms are in training mode.
        """
        if self.network.fixed_batch_size == 1:
            return False
        images = trial_images(self.spec.preprocessing.input_size)
        together, alone = self.network(images), one_by_one(self.network, images)
        return relative_distance(together, alone) > FP32_TOLERANCE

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


@cache  # One warning is enough for an encoder that a command builds several times.
def _warn_of_cpu(name: str, device: str, cause: str) -> None:
    logger.warning(
        f"{name} is an ONNX bundle, and runs on the CPU instead of {device}: {cause}. "
        "To use the GPU, replace onnxruntime with an onnxruntime-gpu for your version of CUDA."
    )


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
