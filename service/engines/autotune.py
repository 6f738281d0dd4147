"""The choices that only a trial on this machine can make: a model's form, and its batch size."""

import logging
import math
import time

import numpy as np

from encoderguard.arrays import Pixels
from encoderguard.encoders.encoder import Encoder
from encoderguard.encoders.onnx_encoder import OnnxNetwork
from encoderguard.errors import summarise_error
from service.engines.engine import Network, require_agreement, trial_images
from service.engines.winograd import MIN_CHANNELS_TO_TRY, rewrite_convolutions

logger = logging.getLogger(__name__)

_TRIALS = 3
# Larger batches are more efficient, but the next request has to wait for a batch to end.
_BATCH_SECONDS = 0.25
_MAX_BATCH = 1024
_MAX_BATCH_PIXELS = {"cpu": 1 << 20, "cuda": 64 * 224 * 224}


def fastest_one_thread_network(model: bytes, encoder: Encoder) -> Network:
    """Return a one-thread network for an ONNX model, in Winograd's form if that is faster here.

    Winograd's form trades arithmetic for memory traffic, so only a trial tells which convolutions
    gain from it.
    """
    preprocessing = encoder.spec.preprocessing
    fastest = OnnxNetwork(model, preprocessing, threads=1)
    # Under load a batch has several images, and Winograd's form gains most from those.
    images = np.concatenate([trial_images(preprocessing.input_size)] * 2)
    for min_channels in MIN_CHANNELS_TO_TRY:
        try:
            if (rewritten := rewrite_convolutions(model, min_channels)) is None:
                break
            winograd = OnnxNetwork(rewritten, preprocessing, threads=1)
            require_agreement(winograd, encoder, "fp32")
        except Exception as error:
            logger.info("Winograd's convolutions are not used: %s.", summarise_error(error))
            break
        ratios = [_time_run(fastest, images) / _time_run(winograd, images) for _ in range(_TRIALS)]
        if (gain := np.median(ratios)) > 1:
            logger.info("Winograd's form from %d channels up gains %.2f times.", min_channels, gain)
            fastest = winograd
    return fastest


def choose_batch_size(network: Network, side: int, device_type: str) -> int:
    """Return the batch size for `side`×`side` images. On a CPU a batch takes about 0.25 s at most.

    It is a power of two, so that the usual sizes of request divide into batches evenly.
    """
    limit = max(1, min(_MAX_BATCH, _MAX_BATCH_PIXELS[device_type] // side**2))
    size = 1 << (limit.bit_length() - 1)
    if device_type == "cuda":
        return size  # Timing a few images on a GPU would measure little but kernel launches.
    images = trial_images(side)
    seconds = min(_time_run(network, images) for _ in range(2)) / len(images)
    return min(size, 1 << max(0, round(math.log2(_BATCH_SECONDS / seconds))))


def _time_run(network: Network, images: Pixels) -> float:
    start = time.perf_counter()
    network(images)
    return time.perf_counter() - start
