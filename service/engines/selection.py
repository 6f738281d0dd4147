"""Choosing the fastest engine that gives the encoder's answers at the precision asked for."""

import copy
import logging
import math
from dataclasses import replace
from functools import partial

import numpy as np
import torch

from encoderguard.arrays import Floats, Pixels
from encoderguard.devices import resolve_device
from encoderguard.encoders.encoder import Encoder, normalise
from encoderguard.encoders.onnx_encoder import OnnxEncoder, OnnxNetwork
from encoderguard.encoders.torch_encoder import TorchEncoder
from encoderguard.encoders.trials import Network
from encoderguard.errors import EncoderError, summarise_error
from encoderguard.images.image_set import ImageSet
from service.engines.autotune import choose_batch_size, fastest_one_thread_network
from service.engines.engine import Engine, require_agreement
from service.engines.fast_resize import prepare_quickly
from service.engines.onnx_export import onnx_model
from service.settings import EngineSettings

logger = logging.getLogger(__name__)

# A JPEG's decoder scales coarsely, so it stops this many times above the encoder's size, and the
# encoder's own filter does the rest. With no margin, ResNet-18's cosine can fall to 0.97.
_FAST_JPEG_MARGIN = 1.5


def prepare_device(settings: EngineSettings) -> str:
    """Set torch up for serving, and return the device that the encoder is to be loaded on."""
    needs_cpu = settings.precision == "int8" or settings.runtime == "onnx"
    device = resolve_device("cpu" if needs_cpu else settings.device)
    if settings.threads:
        torch.set_num_threads(settings.threads)
    return str(device)


def start_engine(
    encoder: Encoder, settings: EngineSettings, calibration: ImageSet | None = None
) -> Engine:
    """Start the engine that the settings ask for, or the int8 engine if there is a `calibration`.

    Where they leave the choice open, it tries fp16 on CUDA and ONNX Runtime on a CPU, and falls
    back to torch in fp32. If the encoder's answers depend on their batch, each image is run alone.
    """
    if calibration is not None:
        engine = _start_int8(encoder, settings, calibration)
    elif isinstance(encoder, OnnxEncoder):
        engine = _start_onnx_bundle(encoder, settings)
    else:
        assert isinstance(encoder, TorchEncoder)
        engine = _start_torch_bundle(encoder, settings)
    if settings.fast_jpeg:
        preprocessing = encoder.spec.preprocessing
        prepare = partial(prepare_quickly, preprocessing)
        least_side = math.ceil(_FAST_JPEG_MARGIN * preprocessing.resize)
        engine = replace(engine, prepare=prepare, least_jpeg_side=least_side)
    return replace(engine, batch_size=1) if encoder.depends_on_batch else engine


def _start_torch_bundle(encoder: TorchEncoder, settings: EngineSettings) -> Engine:
    is_cuda = encoder.device.type == "cuda"
    if settings.precision == "fp16" or (is_cuda and settings.precision == "auto"):
        fast = _try_fp16(encoder, settings)
    else:
        fast = None if is_cuda or settings.runtime == "torch" else _try_onnx(encoder, settings)
    device = str(encoder.device)
    return fast or _basic_engine(_TorchNetwork(encoder), encoder, settings, "torch", device)


def _start_int8(encoder: Encoder, settings: EngineSettings, calibration: ImageSet) -> Engine:
    from service.engines.int8 import calibrate

    preprocessing = encoder.spec.preprocessing
    int8 = calibrate(encoder, calibration, settings.cache, fixed_scales=settings.fixed_int8_scales)
    one_thread = OnnxNetwork(int8.model, preprocessing, threads=1)
    return replace(
        _onnx_engine(int8.network, one_thread, encoder, settings),
        prepare=partial(prepare_quickly, preprocessing),
        precision="int8",
        calibration=int8.digest,
        cost=int8.cost,
    )


def _try_fp16(encoder: TorchEncoder, settings: EngineSettings) -> Engine | None:
    if encoder.device.type == "cpu":
        logger.warning("On most CPUs fp16 is slower than fp32. The fast one there is int8.")
    try:
        network = _TorchNetwork(encoder, half=True)
        require_agreement(network, encoder, "fp16")
    except Exception as error:
        _raise_or_warn(f"{encoder.name} does not run in fp16", error, settings.precision == "fp16")
        return None
    engine = _basic_engine(network, encoder, settings, "torch", str(encoder.device))
    return replace(engine, precision="fp16")


def _try_onnx(encoder: TorchEncoder, settings: EngineSettings) -> Engine | None:
    try:
        model = onnx_model(encoder, settings.cache)
        network = OnnxNetwork(model, encoder.spec.preprocessing)
        require_agreement(network, encoder, "fp32")
    except Exception as error:
        _raise_or_warn(
            f"{encoder.name} does not run in ONNX Runtime", error, settings.runtime == "onnx"
        )
        return None
    return _onnx_engine(network, fastest_one_thread_network(model, encoder), encoder, settings)


def _raise_or_warn(failure: str, error: Exception, was_asked_for: bool) -> None:
    """Raise if the operator asked for the engine that failed, and otherwise log a warning."""
    cause = f"{failure}: {summarise_error(error)}."
    if was_asked_for:
        raise EncoderError(f"{cause} Use --engine torch --precision fp32.") from error
    logger.warning("%s It is served by torch in fp32, which is slower.", cause)


def _start_onnx_bundle(encoder: OnnxEncoder, settings: EngineSettings) -> Engine:
    """Start the engine for a bundle that is stored as ONNX, and so needs no export."""
    if settings.precision == "fp16" or settings.runtime == "torch":
        raise EncoderError(
            f"{encoder.name} is an ONNX bundle, which runs in neither torch nor fp16. "
            "Leave out --engine and --precision."
        )
    network = encoder.network
    if network.device.type == "cuda":
        return _basic_engine(network, encoder, settings, "onnx", str(network.device))
    one_thread = fastest_one_thread_network(encoder.weights(), encoder)
    return _onnx_engine(network, one_thread, encoder, settings)


def _onnx_engine(
    all_cores: Network, one_thread: Network, encoder: Encoder, settings: EngineSettings
) -> Engine:
    """Build a CPU engine with a worker for each core.

    Under load each core runs a batch of its own, which spares the waits between layers.
    """
    engine = _basic_engine(one_thread, encoder, settings, "onnx", "cpu")
    return replace(engine, workers=torch.get_num_threads(), all_core_network=all_cores)


def _basic_engine(
    network: Network, encoder: Encoder, settings: EngineSettings, runtime: str, device: str
) -> Engine:
    """Build an engine with one worker, labelled fp32."""
    preprocessing, device_type = encoder.spec.preprocessing, torch.device(device).type
    size = settings.max_batch or choose_batch_size(network, preprocessing.input_size, device_type)
    return Engine(preprocessing.prepare, network, runtime, "fp32", device, size, workers=1)


class _TorchNetwork:
    """A torch encoder as a `Network`, for CUDA and wherever ONNX Runtime cannot be used.

    With `half` it runs a copy of the weights in fp16.
    """

    def __init__(self, encoder: TorchEncoder, *, half: bool = False) -> None:
        self._layers = copy.deepcopy(encoder.network).half() if half else encoder.network
        self._dtype = torch.float16 if half else torch.float32
        self._device = encoder.device
        self._preprocessing = encoder.spec.preprocessing

    def __call__(self, pixels: Pixels) -> Floats:
        """Return the N×d float32 embeddings of N×S×S×3 prepared images."""
        # The images go to a GPU as bytes, and not as floats. A copy from pinned memory does not
        # block.
        staged = torch.empty(
            pixels.shape, dtype=torch.uint8, pin_memory=self._device.type == "cuda"
        )
        np.copyto(staged.numpy(), pixels)
        with torch.inference_mode():
            images = staged.to(self._device, non_blocking=True).permute(0, 3, 1, 2).float()
            inputs = normalise(images.div_(255), self._preprocessing).to(self._dtype)
            embeddings: Floats = self._layers(inputs).float().cpu().numpy()
        return embeddings
