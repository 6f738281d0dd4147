"""Measuring how far each guess at an import's settings is from the expected embeddings."""

import hashlib
import math
from dataclasses import replace
from functools import cache

from encoderguard.arrays import Floats
from encoderguard.embeddings import require_finite, unit_rows
from encoderguard.errors import EncoderError
from encoderguard.importers.choices import Choices
from encoderguard.importers.sources.source import Source
from encoderguard.importers.verification import Agreement, Expectation


class GuessErrors:
    """The errors of guesses, measured one image at a time and with as few runs as possible.

    Running the network is nearly all of the cost. So guesses that give the same network the same
    input share one run, as do guesses that differ only in `unit_length`.
    """

    def __init__(self, source: Source, expectation: Expectation) -> None:
        self._source = source
        self._expected = expectation.embeddings
        self._image = cache(expectation.images.__getitem__)
        self._embedding = cache(self._embed)
        self._runs: dict[object, Floats] = {}

    def mean(self, choices: Choices, *, images: int, limit: float) -> float:
        """Return the mean `Agreement.error` of the first `images` images, under these choices.

        It is infinite if the choices do not work, or as soon as it is sure to exceed `limit`.
        """
        total = 0.0
        for index in range(images):
            total += self._error(choices, index) / images
            if total > limit or math.isinf(total):
                return math.inf
        return total

    def _error(self, choices: Choices, index: int) -> float:
        unscaled = replace(choices, unit_length=False) if choices.unit_length else choices
        found, expected = self._embedding(unscaled, index), self._expected[index : index + 1]
        if found is None or found.shape != expected.shape:
            return math.inf
        return Agreement.between(unit_rows(found) if choices.unit_length else found, expected).error

    def _embed(self, choices: Choices, index: int) -> Floats | None:
        """Return the 1×d embedding of one image, or None if the choices do not work."""
        try:
            preprocessing, network = self._source.trial_network(choices)
            pixels = preprocessing.prepare(self._image(index))
            digest = hashlib.sha256(pixels.tobytes()).digest()
            run = (choices.without_preprocessing(), preprocessing.mean, preprocessing.std, digest)
            if run not in self._runs:
                self._runs[run] = network(pixels[None])
            require_finite(self._runs[run], self._source.name)
        except EncoderError:
            return None  # If the best guess fails too, building it raises the error again.
        return self._runs[run]
