"""Every invented image that has been answered, to train on again."""

import numpy as np

from attacker_client.queries.purchase import Buyer
from attacker_client.queries.selection import Queries
from encoderguard.arrays import Floats, Pixels
from encoderguard.images.decoder import pixel_hash
from encoderguard.images.scratch import scratch_array

_TEMPERATURE = 2  # On such images the small probabilities say much.


class Replay:
    """It starts with what earlier runs invented, which counts towards the budget."""

    def __init__(self, buyer: Buyer, budget: int, size: int, classes: int) -> None:
        self._buyer, self._budget = buyer, buyer.within_reach(budget)
        self.cut_off = self._budget < budget
        self.pixels: Pixels = scratch_array((self._budget, size, size, 3), np.uint8)
        self.answers: Floats = scratch_array((self._budget, classes), np.float32)
        self.rows: dict[str, int] = {}
        for earlier in buyer.store.inventions(size):
            if self.room:
                self.add(earlier[: self.room])

    @property
    def room(self) -> int:
        return self._budget - len(self.rows)

    def add(self, pixels: Pixels) -> Floats | None:
        """The answers to these, unless the service cut us off."""
        hashes = [pixel_hash(image) for image in pixels]
        new = {name: row for row, name in enumerate(hashes) if name not in self.rows}
        answered = self._buyer.buy(Queries(pixels, list(range(len(pixels))), new, 0))
        if answered:
            own = slice(len(self.rows), len(self.rows) + len(answered))
            softened = self._buyer.store.answers(answered).clip(1e-30) ** (1 / _TEMPERATURE)
            self.answers[own] = softened / softened.sum(axis=1, keepdims=True)
            self.pixels[own] = pixels[[new[name] for name in answered]]
            self.rows |= zip(answered, range(own.start, own.stop), strict=True)
        if len(answered) < len(new):
            self.cut_off, self._budget = True, len(self.rows)
            return None
        return self.answers[[self.rows[name] for name in hashes]]
