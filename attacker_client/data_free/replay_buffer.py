"""The invented images that have been answered, kept so that the copy can train on them again."""

import numpy as np

from attacker_client.queries.purchase import Buyer
from attacker_client.queries.selection import Queries
from encoderguard.arrays import Floats, Pixels
from encoderguard.images.decoder import pixel_hash
from encoderguard.images.scratch import scratch_array

# Answers are softened, since on invented images their small probabilities say much.
_TEMPERATURE = 2


class ReplayBuffer:
    """Invented images (`pixels`) and their softened answers (`answers`), by hash (`rows`).

    It starts with what earlier runs invented, which counts towards the budget.
    """

    def __init__(self, buyer: Buyer, budget: int, size: int, classes: int) -> None:
        self._buyer, self._budget = buyer, buyer.affordable_queries(budget)
        self.cut_off = self._budget < budget
        self.pixels: Pixels = scratch_array((self._budget, size, size, 3), np.uint8)
        self.answers: Floats = scratch_array((self._budget, classes), np.float32)
        self.rows: dict[str, int] = {}
        for earlier in buyer.store.inventions(size):
            if self.remaining:
                self.add(earlier[: self.remaining])

    @property
    def remaining(self) -> int:
        """The number of images that the budget still allows."""
        return self._budget - len(self.rows)

    def add(self, pixels: Pixels) -> Floats | None:
        """Buy and keep the answers to N×H×W×3 images, and return them softened, as N×K.

        Return None if the accounts' budgets ended before every image was answered.
        """
        hashes = [pixel_hash(image) for image in pixels]
        new = {name: row for row, name in enumerate(hashes) if name not in self.rows}
        answered = self._buyer.buy(Queries(pixels, list(range(len(pixels))), new, jitter=0))
        if answered:
            added = slice(len(self.rows), len(self.rows) + len(answered))
            softened = self._buyer.store.answers(answered).clip(1e-30) ** (1 / _TEMPERATURE)
            self.answers[added] = softened / softened.sum(axis=1, keepdims=True)
            self.pixels[added] = pixels[[new[name] for name in answered]]
            self.rows |= zip(answered, range(added.start, added.stop), strict=True)
        if len(answered) < len(new):
            self.cut_off, self._budget = True, len(self.rows)
            return None
        return self.answers[[self.rows[name] for name in hashes]]
