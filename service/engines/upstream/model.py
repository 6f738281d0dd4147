"""The model behind an upstream server, and noticing when it is no longer the same one."""

import asyncio
import logging
import threading
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from time import monotonic

import numpy as np

from encoderguard.arrays import Floats
from encoderguard.embeddings import has_unit_length, require_informative
from encoderguard.encoders.identifying_answers import describe_difference, identifying_images
from encoderguard.errors import EncoderGuardError
from encoderguard.fingerprint.mark import Mark
from encoderguard.images.decoder import encode_png
from encoderguard.storage.records import canonical_hash
from service.engines.interface import TextOptions
from service.engines.upstream.connection import (
    UpstreamConnection,
    UpstreamError,
    UpstreamUnavailableError,
    failure,
)
from service.settings import UpstreamSettings

logger = logging.getLogger(__name__)

# The model is checked again after this many times the quickest check's duration, within the bounds.
_INTERVAL_PER_CHECK = 200
MIN_INTERVAL_SECONDS, MAX_INTERVAL_SECONDS = 5, 60

_SECONDS_BETWEEN_READINESS_CHECKS, _READINESS_SECONDS = 1, 2
_TRIAL_TEXT = "a photo of a cat"


class UpstreamModel:
    """Asks the upstream for embeddings, while it gives the expected answers to trial images.

    Those are the answers that `mark` records, or else the upstream's own at the start. A check
    runs before a request if the last is too old, or if the upstream has failed since.
    """

    def __init__(self, settings: UpstreamSettings, mark: Mark | None) -> None:
        self.connection = UpstreamConnection(settings)
        self.name, self.format = str(self.connection.endpoint), settings.format
        self._trial_files = list(map(encode_png, identifying_images()))
        try:
            found = self.connection.embed_files(self._trial_files)
        except UpstreamError as error:
            raise EncoderGuardError(
                f"The upstream {self.name} {error.cause}. Check that it runs, and check "
                "--upstream-format and --upstream-model."
            ) from None
        require_informative(found, self.name)
        self._expected = _expected_answers(found, mark, self.name)
        self.dimension, self.unit_length = found.shape[1], has_unit_length(found)
        is_verified = mark and mark.identifying_answers is not None and not mark.from_api
        self.encoder_identity = mark.encoder_identity if mark and is_verified else None
        """The identity of the model's weights, if a registration vouches for it."""
        self.embeds_texts = self._try_a_text()
        self._lock, self._checks = threading.Lock(), 0
        self._quickest_check, self._next_check = float("inf"), monotonic() + MIN_INTERVAL_SECONDS
        self._difference: str | None = None
        self._logged_cause: str | None = None
        self._readiness: Future[UpstreamError | None] | None = None
        self._next_readiness = 0.0

    @property
    def identity(self) -> str:
        """A hash that tells this model from others, and that rounding errors leave alone."""
        extremes = [self._expected.argmax(axis=1), self._expected.argmin(axis=1)]
        return canonical_hash([self.dimension, self.unit_length, np.array(extremes).tolist()])

    def ask(self, request: Callable[[UpstreamConnection], Floats]) -> Floats:
        """Return the N×d answers to a request, or raise the error that a customer is to get."""
        try:
            self._require_same_model()
            answers = request(self.connection)
            if answers.shape[1] != self.dimension:
                raise failure(f"gave {answers.shape[1]:,} dimensions, and not {self.dimension:,}")
        except UpstreamError as error:
            self._note_failure(error)
            raise
        self._logged_cause = None
        return answers

    async def readiness_fault(self) -> UpstreamError | None:
        """Return why the upstream cannot answer, or None. A check that is due is run first."""
        # Anyone may call /readyz, so callers share one check, and none starts soon after another.
        is_idle = self._readiness is None or self._readiness.done()
        if self._readiness is None or (is_idle and monotonic() >= self._next_readiness):
            self._next_readiness = monotonic() + _SECONDS_BETWEEN_READINESS_CHECKS
            self._readiness = Future()
            self._readiness.set_running_or_notify_cancel()
            threading.Thread(
                target=self._check_readiness, args=[self._readiness], daemon=True
            ).start()
        # A check that waits in a busy upstream's queue does not make the gateway unready.
        with suppress(TimeoutError):
            return await asyncio.wait_for(asyncio.wrap_future(self._readiness), _READINESS_SECONDS)
        return None

    def _check_readiness(self, result: Future[UpstreamError | None]) -> None:
        try:
            self._require_same_model()
        except UpstreamError as error:
            self._note_failure(error)
            result.set_result(None if error.code == "upstream_busy" else error)
        else:
            result.set_result(None)

    def _note_failure(self, error: UpstreamError) -> None:
        # The upstream may be restarting, perhaps behind a proxy, and come back as another model.
        if error.status >= 500 and error.code != "model_changed":
            self._next_check = 0
        if error.cause != self._logged_cause:
            self._logged_cause = error.cause
            logger.error(f"The upstream {self.name} {error.cause}.")

    def _require_same_model(self) -> None:
        # While one thread checks, the others go on, unless the last check or request failed.
        if monotonic() >= self._next_check and self._lock.acquire(blocking=not self._next_check):
            try:
                if monotonic() >= self._next_check:
                    self._check()
            finally:
                self._lock.release()
        if self._difference:
            raise UpstreamUnavailableError(
                503,
                "model_changed",
                "The model's server no longer runs the model that is sold here.",
                f"no longer serves the expected model: {self._difference}",
                str(MIN_INTERVAL_SECONDS),
            )

    def _check(self) -> None:
        """Compare the answer to the next trial image, or to all of them after a difference."""
        turn, started = self._checks % len(self._trial_files), monotonic()
        rows = slice(None) if self._difference else slice(turn, turn + 1)
        try:
            found = self.connection.embed_files(self._trial_files[rows])
        except UpstreamError as error:
            if error.code == "upstream_refused":  # No customer's input is at fault.
                raise failure(f"{error.cause} to a trial image") from None
            raise
        self._difference = describe_difference(found, self._expected[rows])
        self._checks += 1
        self._quickest_check = min(self._quickest_check, monotonic() - started)
        interval = 0 if self._difference else _INTERVAL_PER_CHECK * self._quickest_check
        self._next_check = monotonic() + min(
            max(interval, MIN_INTERVAL_SECONDS), MAX_INTERVAL_SECONDS
        )

    def _try_a_text(self) -> bool:
        try:
            answer = self.connection.embed_texts([_TRIAL_TEXT], TextOptions())
        except UpstreamUnavailableError as error:
            raise EncoderGuardError(f"The upstream {self.name} {error.cause}. Try again.") from None
        except UpstreamError:
            return False
        return bool(answer.shape[1] == self.dimension)


def _expected_answers(found: Floats, mark: Mark | None, name: str) -> Floats:
    """Return the answers to hold an upstream to, or refuse one that is not the registered model."""
    if mark is None:
        return found
    expected, difference = mark.identifying_answers, None
    if expected is not None:
        difference = describe_difference(found, expected)
    elif (found.shape[1], has_unit_length(found)) != (mark.basis.dimension, mark.basis.unit_length):
        difference = "its answers have another dimension or length"
    else:
        logger.warning(
            f"The registration is too old to show whether {name} serves its encoder. "
            "If it serves another, no copy can be convicted."
        )
    if difference:
        raise EncoderGuardError(
            f"The upstream {name} does not serve the registered model: {difference}. "
            "Run `register` with the upstream's URL, and keep the old file for claims."
        )
    return found if expected is None else expected
