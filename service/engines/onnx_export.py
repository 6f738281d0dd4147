"""Exporting a torch encoder to ONNX."""

import copy
import io
import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from pathlib import Path

import torch

from encoderguard.encoders.encoder import Encoder
from encoderguard.encoders.torch_encoder import TorchEncoder
from service.engines.cache import cached

logger = logging.getLogger(__name__)


def onnx_model(encoder: Encoder, cache: Path) -> bytes:
    """Return an encoder as a serialised ONNX model. A torch encoder's export is cached."""
    if not isinstance(encoder, TorchEncoder):
        return encoder.weights()
    return cached(cache, [encoder.identity, torch.__version__], lambda: _export(encoder))


def _export(encoder: TorchEncoder) -> bytes:
    logger.info("Exporting the encoder to ONNX. Later starts take it from the cache.")
    side = encoder.spec.preprocessing.input_size
    # From channels-last weights the exporter writes that layout's strides into the graph.
    network = copy.deepcopy(encoder.network).to(memory_format=torch.contiguous_format)
    with silenced():
        program = torch.onnx.export(
            network,
            (torch.zeros(2, 3, side, side),),
            dynamic_shapes=({0: torch.export.Dim.DYNAMIC},),
            external_data=False,
            verbose=False,
        )
    assert program is not None
    model: bytes = program.model_proto.SerializeToString()
    return model


@contextmanager
def silenced() -> Iterator[None]:
    """Hide all logging, warnings and printing during the block.

    The exporter and the quantiser print advice that is meant for programmers.
    """
    logging.disable(logging.CRITICAL)
    try:
        with (
            warnings.catch_warnings(action="ignore"),
            redirect_stdout(io.StringIO()),
            redirect_stderr(io.StringIO()),
        ):
            yield
    finally:
        logging.disable(logging.NOTSET)
