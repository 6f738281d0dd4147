"""The stage that runs a researcher's own defence."""

import inspect
import logging
from dataclasses import replace

import numpy as np

from encoderguard.arrays import Floats
from encoderguard.errors import ApiError, EncoderGuardError, reported_as
from encoderguard.plugins import load_plugin, source_hash
from service.stages.defences.context import hash_identity
from service.stages.stage import Batch

logger = logging.getLogger(__name__)


class Plugin:
    """`MODULE:OBJECT[:VALUE]` calls that function with each batch, and with any VALUE as text."""

    def __init__(self, text: str) -> None:
        if ":" not in text:
            raise EncoderGuardError(f"Your own defence is MODULE:OBJECT, and not {text!r}.")
        module, attribute, *self._value = text.split(":", 2)
        self.name = f"{module}:{attribute}"
        self._function = load_plugin(self.name, "defence")
        wanted = "a batch and a value" if self._value else "a batch alone"
        with reported_as(EncoderGuardError, f"The defence {self.name} does not take {wanted}"):
            inspect.signature(self._function).bind(None, *self._value)
        self.identity = hash_identity(text, source_hash(self.name))

    def __call__(self, batch: Batch) -> Floats:
        """Return the function's answers. If it fails or they are invalid, fail the request."""
        try:
            # The function gets a copy, since a change in place would reach the exempt accounts.
            copied = replace(batch, embeddings=batch.embeddings.copy(), from_encoder=batch.clean)
            answers = np.asarray(self._function(copied, *self._value), np.float32)
            if answers.shape != batch.embeddings.shape:
                raise ValueError(f"It returned {answers.shape} for {batch.embeddings.shape}.")
            if not np.isfinite(answers[np.isfinite(batch.embeddings)]).all():
                raise ValueError("It returned NaN or infinite values.")
        except Exception as error:
            logger.exception(f"The defence {self.name} failed.")
            message = "A defence failed. Nothing was charged."
            headers = {"x-should-retry": "false"}
            raise ApiError(500, "defence_failed", message, headers=headers) from error
        return answers
