"""The quickest way to run an ONNX model on one core of this machine."""

import logging
import time

from encoderguard.arrays import Pixels
from encoderguard.encoders.encoder import Encoder
from encoderguard.encoders.onnx_encoder import OnnxNetwork
from encoderguard.errors import summarise
from service.engines.engine import Network, require_agreement, trial_images
from service.engines.winograd import rewrite_convolutions

logger = logging.getLogger(__name__)

_TRIALS = 3


def fastest_lane(model: bytes, encoder: Encoder) -> Network:
    """Winograd's form trades arithmetic for memory traffic, so only a trial tells if it gains."""
    preprocessing = encoder.spec.preprocessing
    plain = OnnxNetwork(model, preprocessing, threads=1)
    try:
        if (rewritten := rewrite_convolutions(model)) is None:
            return plain
        winograd = OnnxNetwork(rewritten, preprocessing, threads=1)
        require_agreement(winograd, encoder, "fp32")
    except Exception as error:
        logger.info("Winograd's convolutions are not used: %s.", summarise(error))
        return plain
    images = trial_images(preprocessing.input_size)
    trials = [(_seconds(plain, images), _seconds(winograd, images)) for _ in range(_TRIALS)]
    plain_seconds, winograd_seconds = map(min, zip(*trials, strict=True))
    if winograd_seconds >= plain_seconds:
        return plain
    logger.info("Winograd's convolutions are %.2f times as fast.", plain_seconds / winograd_seconds)
    return winograd


def _seconds(network: Network, images: Pixels) -> float:
    start = time.perf_counter()
    network(images)
    return time.perf_counter() - start
