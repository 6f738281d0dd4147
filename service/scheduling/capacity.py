"""Admission control: the bound on the bytes and images that open requests may hold at once."""

from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from encoderguard.errors import ApiError

_RETRY_SOON = {"Retry-After": "2"}


class Capacity:
    """A fixed amount of something that open requests hold, shared between accounts.

    An account with several open requests may hold no more than it leaves free, so a newcomer finds
    space. One busy account gets half of the capacity, two get a third each, and so on.
    """

    def __init__(self, size: int) -> None:
        self._size = size
        self._held_by_slot: Counter[int] = Counter()
        self.in_use = 0

    @contextmanager
    def hold(self, slot: int) -> Iterator[Callable[[int], None]]:
        """Yield a function that raises what a request holds to an amount, or refuses the request.

        Whatever the request holds is freed when the block ends.
        """
        held = 0

        def raise_to(amount: int) -> None:
            nonlocal held
            if amount > held:
                self._require_space(amount, held, self._held_by_slot[slot] - held)
                self._add(slot, amount - held)
                held = amount

        try:
            yield raise_to
        finally:
            self._add(slot, -held)

    def _require_space(self, wanted: int, held: int, held_by_other_requests: int) -> None:
        """Refuse a request if growing from `held` to `wanted` overfills its share or the queue."""
        left_free = self._size - self.in_use - (wanted - held)
        if held_by_other_requests and held_by_other_requests + wanted > left_free:
            message = "The account has filled its share of the queue. Send fewer requests at once."
            raise ApiError(429, "queue_full", message, headers=_RETRY_SOON)
        if left_free < 0:
            raise ApiError(503, "queue_full", "The queue is full. Try again.", headers=_RETRY_SOON)

    def _add(self, slot: int, amount: int) -> None:
        self.in_use += amount
        self._held_by_slot[slot] += amount
        if not self._held_by_slot[slot]:
            del self._held_by_slot[slot]


@dataclass(frozen=True)
class QueueCapacity:
    """The two capacities that every open request holds a part of, whatever its route."""

    bytes: Capacity
    images: Capacity
