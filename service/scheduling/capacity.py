"""The bound on what may wait in the service at once."""

from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from encoderguard.errors import ApiError

_RETRY = {"Retry-After": "2"}


class Capacity:
    """An account may hold no more than it leaves free, so a newcomer always finds space.

    One busy account gets half of the room, two get a third each, and so on.
    """

    def __init__(self, size: int) -> None:
        self._size = size
        self._held: Counter[int] = Counter()
        self.taken = 0

    @contextmanager
    def claim(self, slot: int) -> Iterator[Callable[[int], None]]:
        """Gives a function that raises the claim to an amount, or refuses the request."""
        claimed = 0

        def raise_to(amount: int) -> None:
            nonlocal claimed
            if amount > claimed:
                self._check(amount - claimed, held_elsewhere=self._held[slot] - claimed, own=amount)
                self._add(slot, amount - claimed)
                claimed = amount

        try:
            yield raise_to
        finally:
            self._add(slot, -claimed)

    def _check(self, more: int, *, held_elsewhere: int, own: int) -> None:
        left = self._size - self.taken - more
        if held_elsewhere and held_elsewhere + own > left:
            message = "The account has filled its share of the queue. Send fewer requests at once."
            raise ApiError(429, "queue_full", message, headers=_RETRY)
        if left < 0:
            raise ApiError(503, "queue_full", "The queue is full. Try again.", headers=_RETRY)

    def _add(self, slot: int, amount: int) -> None:
        self.taken += amount
        self._held[slot] += amount
        if not self._held[slot]:
            del self._held[slot]
