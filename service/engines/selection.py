"""The fastest engine that gives the encoder's answers at the precision asked for."""

import logging
from dataclasses import replace
from functools import partial

import torch

from encoderguard.devices import resolve_device
from encoderguard.encoders.encoder import Encoder
from encoderguard.encoders.onnx_encoder import OnnxEncoder, OnnxNetwork
from encoderguard.encoders.torch_encoder import TorchEncoder
from encoderguard.errors import EncoderError, summarise
from encoderguard.images.image_set import ImageSet
from service.engines.autotune import batch_size, fastest_lane
from service.engines.engine import (
    TOLERANCES,
    Engine,
    Network,
    distance,
    one_by_one,
    require_agreement,
    trial_images,
)
from service.engines.fast_resize import prepare_quickly
from service.engines.onnx_export import onnx_model
from service.engines.torch_network import TorchNetwork
from service.settings import EngineSettings

logger = logging.getLogger(__name__)


def prepare_device(settings: EngineSettings) -> str:
    """Set torch up for serving, and return the device that the encoder is to be loaded on."""
    if settings.threads:
        torch.set_num_threads(settings.threads)
    needs_cpu = settings.precision == "int8" or settings.runtime == "onnx"
    device = resolve_device("cpu" if needs_cpu else settings.device)
    if device.type == "cuda":
        # By default convolutions round their inputs to ten bits, far outside fp32's tolerance.
        torch.backends.cudnn.allow_tf32 = False
    return str(device)


def start_engine(
    encoder: Encoder, settings: EngineSettings, calibration: ImageSet | None = None
) -> Engine:
    if calibration is not None:
        return _start_int8(encoder, settings, calibration)
    if isinstance(encoder, OnnxEncoder):
        return _start_as_stored(encoder, settings)
    assert isinstance(encoder, TorchEncoder)
    is_cuda = encoder.device.type == "cuda"
    if settings.precision == "fp16" or (is_cuda and settings.precision == "auto"):
        fast = _try_half(encoder, settings)
    else:
        fast = None if is_cuda or settings.runtime == "torch" else _try_onnx(encoder, settings)
    return fast or _engine(TorchNetwork(encoder), encoder, settings, "torch", str(encoder.device))


def _start_int8(encoder: Encoder, settings: EngineSettings, calibration: ImageSet) -> Engine:
    from service.engines.int8 import calibrate

    preprocessing = encoder.spec.preprocessing
    int8 = calibrate(encoder, calibration, settings.cache)
    lane = OnnxNetwork(int8.model, preprocessing, threads=1)
    return replace(
        _in_onnx(int8.network, lane, encoder, settings),
        prepare=partial(prepare_quickly, preprocessing),
        precision="int8",
        calibration=int8.digest,
        cost=int8.cost,
    )


def _try_half(encoder: TorchEncoder, settings: EngineSettings) -> Engine | None:
    if encoder.device.type == "cpu":
        logger.warning("On most CPUs fp16 is slower than fp32. The fast one there is int8.")
    try:
        network = TorchNetwork(encoder, half=True)
        require_agreement(network, encoder, "fp16")
    except Exception as error:
        _give_up(f"{encoder.name} does not run in fp16", error, settings.precision == "fp16")
        return None
    engine = _engine(network, encoder, settings, "torch", str(encoder.device))
    return replace(engine, precision="fp16")


def _try_onnx(encoder: TorchEncoder, settings: EngineSettings) -> Engine | None:
    try:
        model = onnx_model(encoder, settings.cache)
        network = OnnxNetwork(model, encoder.spec.preprocessing)
        require_agreement(network, encoder, "fp32")
    except Exception as error:
        _give_up(f"{encoder.name} does not run in ONNX Runtime", error, settings.runtime == "onnx")
        return None
    return _in_onnx(network, fastest_lane(model, encoder), encoder, settings)


def _give_up(failure: str, error: Exception, was_asked_for: bool) -> None:
    cause = f"{failure}: {summarise(error)}."
    if was_asked_for:
        raise EncoderError(f"{cause} Use --engine torch --precision fp32.") from error
    logger.warning("%s It is served by torch in fp32, which is slower.", cause)


def _start_as_stored(encoder: OnnxEncoder, settings: EngineSettings) -> Engine:
    if settings.precision == "fp16" or settings.runtime == "torch":
        raise EncoderError(
            f"{encoder.name} is an ONNX bundle, which runs in neither torch nor fp16. "
            "Leave out --engine and --precision."
        )
    network, images = encoder.network, trial_images(encoder.spec.preprocessing.input_size)
    if "CUDAExecutionProvider" in network.session.get_providers():
        engine = _engine(network, encoder, settings, "onnx", "cuda")
    else:
        engine = _in_onnx(network, fastest_lane(encoder.weights(), encoder), encoder, settings)
    if distance(network(images), one_by_one(network, images)) > TOLERANCES["fp32"]:
        logger.warning("The model's answers depend on their batch, so each image is run alone.")
        return replace(engine, batch_size=1)
    return engine


def _in_onnx(wide: Network, lane: Network, encoder: Encoder, settings: EngineSettings) -> Engine:
    """Under load each core runs a batch of its own, which spares the waits between layers."""
    engine = _engine(lane, encoder, settings, "onnx", "cpu")
    return replace(engine, lanes=torch.get_num_threads(), lone_network=wide)


def _engine(
    network: Network, encoder: Encoder, settings: EngineSettings, runtime: str, device: str
) -> Engine:
    preprocessing, device_type = encoder.spec.preprocessing, torch.device(device).type
    size = settings.max_batch or batch_size(network, preprocessing.input_size, device_type)
    return Engine(preprocessing.prepare, network, runtime, "fp32", device, size, lanes=1)
