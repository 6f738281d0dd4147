"""Calibrating an int8 network on images like the customers', and measuring what it loses."""

import hashlib
import logging
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from encoderguard.embeddings import require_finite, row_cosines
from encoderguard.encoders.encoder import Encoder
from encoderguard.encoders.onnx_encoder import OnnxNetwork
from encoderguard.encoders.torch_encoder import TorchEncoder
from encoderguard.errors import DataError, EncoderError, reported_as
from encoderguard.images.decoder import pixel_hash
from encoderguard.images.image_set import ImageSet
from service.engines.cache import cached
from service.engines.engine import Int8Cost, one_by_one, require_agreement
from service.engines.fast_resize import prepare_quickly
from service.engines.int8_stem import rewrite_stem
from service.engines.onnx_export import onnx_model
from service.engines.quantisation import QUANTISATION_VERSION, quantise
from service.engines.transformer_quantisation import (
    TRANSFORMER_QUANTISATION_VERSION,
    is_transformer,
    quantise_transformer,
)

logger = logging.getLogger(__name__)

MIN_IMAGES = 8
MAX_IMAGES = 256
_HOLD_OUT_EVERY = 4
_POOR_COSINE = 0.99


@dataclass(frozen=True)
class Int8Model:
    """An encoder quantised to int8, as a serialised ONNX model and as a network on every core."""

    model: bytes
    network: OnnxNetwork
    digest: str
    """A hash of the calibration images and of the quantisation's version."""
    cost: Int8Cost


def calibrate(
    encoder: Encoder, images: ImageSet, cache: Path, *, fixed_scales: bool = False
) -> Int8Model:
    """Quantise an encoder on some images, or take the result from the cache.

    A quarter of the images are held out from the calibration, to measure the cost on. With
    `fixed_scales`, a transformer is quantised as any other network is.
    """
    preprocessing = encoder.spec.preprocessing
    spread = np.linspace(0, len(images) - 1, min(len(images), MAX_IMAGES), dtype=int)
    pairs = [
        (preprocessing.prepare(i), prepare_quickly(preprocessing, i)) for i in images.select(spread)
    ]
    distinct = {pixel_hash(pair[0]): pair for pair in pairs}
    if len(distinct) < MIN_IMAGES:
        raise DataError(
            f"{images.name} has {len(distinct)} distinct image(s), and --calibration needs at "
            f"least {MIN_IMAGES}. Give about 100, like those that customers will send."
        )
    # The images are sorted by hash, so that their file names do not change the revision.
    hashes = sorted(distinct)
    pixels, as_served = np.stack([distinct[image_hash] for image_hash in hashes], axis=1)
    is_held_out = np.arange(len(pixels)) % _HOLD_OUT_EVERY == 0

    def make() -> bytes:
        if isinstance(encoder, TorchEncoder):
            require_agreement(OnnxNetwork(exact, preprocessing), encoder, "fp32")
        logger.info("Calibrating int8 on %d images.", np.sum(~is_held_out))
        return method(exact, pixels[~is_held_out], preprocessing)

    with reported_as(EncoderError, f"Cannot run {encoder.name} in int8; use --precision fp32"):
        exact = onnx_model(encoder, cache)
        method, version = (
            (quantise_transformer, TRANSFORMER_QUANTISATION_VERSION)
            if not fixed_scales and is_transformer(exact)
            else (quantise, QUANTISATION_VERSION)
        )
        digest = hashlib.sha256(" ".join([version, *hashes]).encode()).hexdigest()
        model = cached(cache, [encoder.identity, digest], make)
        model = rewrite_stem(model, preprocessing.input_size)
        network = OnnxNetwork(model, preprocessing)
        answers = one_by_one(network, as_served[is_held_out])
    require_finite(answers, f"{encoder.name} in int8")
    cosines = row_cosines(answers, one_by_one(encoder.embed_prepared, pixels[is_held_out]))
    if cosines.mean() < _POOR_COSINE:
        logger.warning("int8 keeps a mean cosine of only %.4f with this encoder.", cosines.mean())
    cost = Int8Cost(float(cosines.mean()), float(cosines.min()), len(cosines))
    return Int8Model(model, network, digest, cost)
