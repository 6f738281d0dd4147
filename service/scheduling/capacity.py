"""Admission control: the bound on the bytes and images that open requests may hold at once.

A caller decides how long its upload lasts, so an upload must not be able to keep others out. It
holds only the bytes that have arrived, and it can be dropped when the queue is full. A request
whose body is complete is never dropped.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from time import monotonic

from encoderguard.errors import ApiError

SLOW_SECONDS = 5
"""An upload is slow once it has taken this long to grow by an eighth.

Growth is measured against what has arrived, so a large body cannot be kept open by a trickle.
"""

_RETRY_SOON = {"Retry-After": "2"}


class _Tally:
    """An amount for each of some requests, with the sum for each account and for all."""

    def __init__(self) -> None:
        self.by_request: dict[Admission, int] = {}
        self.by_slot: Counter[int] = Counter()
        self.total = 0

    def add(self, request: "Admission", amount: int) -> None:
        if amount:
            self.by_request[request] = amount
            self.by_slot[request.slot] += amount
            self.total += amount

    def remove(self, request: "Admission") -> None:
        if amount := self.by_request.pop(request, 0):
            self.total -= amount
            self.by_slot[request.slot] -= amount
            if not self.by_slot[request.slot]:
                del self.by_slot[request.slot]


class Capacity:
    """A fixed amount of something that open requests hold, shared between accounts.

    An account with several open requests may hold no more than it leaves free, so a newcomer finds
    space. One busy account gets half of the capacity, two get a third each, and so on. An upload
    counts towards its own account's share at its full length, and lessens no other account's.
    """

    def __init__(self, size: int) -> None:
        self._size = size
        self._complete = _Tally()  # What the requests with a complete body hold.
        self._uploading = _Tally()  # What the uploads hold so far.
        self._expected = _Tally()  # What the uploads will hold when they are complete.

    @property
    def in_use(self) -> int:
        """The amount that all open requests hold."""
        return self._complete.total + self._uploading.total

    def hold(self, request: "Admission", amount: int, expected: int = 0) -> None:
        """Set what a request holds, and drop uploads to make space for it, or refuse the request.

        `expected` is what an upload has declared that it will hold in the end.
        """
        self.release(request)
        expected = max(amount, expected)
        self._require_share(request.slot, expected)
        for upload in self.uploads_to_drop(request, amount, expected):
            upload.drop()
        if request.is_uploading:
            self._uploading.add(request, amount)
            self._expected.add(request, expected)
        else:
            self._complete.add(request, amount)

    def release(self, request: "Admission") -> None:
        """Free whatever a request holds."""
        for tally in (self._complete, self._uploading, self._expected):
            tally.remove(request)

    def uploads_to_drop(
        self, request: "Admission", amount: int, expected: int
    ) -> list["Admission"]:
        """Return the uploads that must go for `amount` to fit, or raise a 503 if it cannot fit.

        An upload may go if it is slow, if its account holds more than the request's account would,
        or if the request's own body is complete. The account whose uploads have held the most for
        the longest without growing loses its uploads first.
        """
        shortage = self.in_use + amount - self._size
        if shortage <= 0:
            return []
        held, own_total = self._uploading.by_request, self._held_by(request.slot) + expected
        waste = {
            upload: held[upload] * upload.seconds_since_growth
            for upload in held
            if upload.seconds_since_growth >= SLOW_SECONDS
            or self._held_by(upload.slot) > own_total
            or not request.is_uploading
        }
        waste_by_slot: dict[int, float] = defaultdict(float)
        for upload, wasted in waste.items():
            waste_by_slot[upload.slot] += wasted
        ranked = sorted(waste, key=lambda each: (-waste_by_slot[each.slot], -waste[each]))
        for count, upload in enumerate(ranked, start=1):
            shortage -= held[upload]
            if shortage <= 0:
                return ranked[:count]
        raise ApiError(503, "queue_full", "The queue is full. Try again.", headers=_RETRY_SOON)

    def _held_by(self, slot: int) -> int:
        return self._complete.by_slot[slot] + self._uploading.by_slot[slot]

    def _require_share(self, slot: int, wanted: int) -> None:
        other_requests = self._complete.by_slot[slot] + self._expected.by_slot[slot]
        left_free = self._size - self._complete.total - self._expected.by_slot[slot] - wanted
        if other_requests and other_requests + wanted > left_free:
            message = "The account has filled its share of the queue. Send fewer requests at once."
            raise ApiError(429, "queue_full", message, headers=_RETRY_SOON)


class Admission:
    """One open request's part of the queue. Any of its methods may refuse the request."""

    def __init__(self, queue: "QueueCapacity", slot: int) -> None:
        self._queue, self.slot = queue, slot
        self.is_uploading = True
        self._is_dropped = False
        self._on_drop: Callable[[], None] = lambda: None
        self._declared_bytes = 0
        self._grew_at, self._grew_to = monotonic(), 0

    @property
    def seconds_since_growth(self) -> float:
        """How long ago the body last grew by an eighth."""
        return monotonic() - self._grew_at

    def begin_upload(self, declared_bytes: int, on_drop: Callable[[], None]) -> None:
        """Admit a body before it is read. `on_drop` is called if the upload has to make way."""
        self._declared_bytes, self._on_drop = declared_bytes, on_drop
        self._queue.bytes.hold(self, 0, declared_bytes)
        # A body that could not fit is refused before it is sent. No upload is dropped for it yet.
        self._queue.bytes.uploads_to_drop(self, declared_bytes, declared_bytes)
        self.hold_images(1)  # The true count is known only after parsing.

    def hold_bytes(self, size: int) -> None:
        """Hold space for the `size` bytes of the body that have arrived so far."""
        self.raise_if_dropped()
        if 8 * size > 9 * self._grew_to:
            self._grew_at, self._grew_to = monotonic(), size
        self._queue.bytes.hold(self, size, self._declared_bytes)

    def end_upload(self, size: int) -> None:
        """Note that the body is complete at `size` bytes, so the request cannot be dropped."""
        self.is_uploading = False
        self._queue.bytes.hold(self, size)
        self.hold_images(1)

    def hold_images(self, count: int) -> None:
        """Hold space for the request's images."""
        self._queue.images.hold(self, count)

    def drop(self) -> None:
        """End an unfinished upload, because another request needs its space."""
        self._is_dropped = True
        self.release()
        self._on_drop()

    def raise_if_dropped(self) -> None:
        """Raise a 503 if the upload was dropped."""
        if self._is_dropped:
            message = "The queue is full, and this upload was slow or large. Send it again."
            headers = _RETRY_SOON | {"Connection": "close"}
            raise ApiError(503, "queue_full", message, headers=headers) from None

    def release(self) -> None:
        """Free the bytes and the images that the request holds."""
        self._queue.bytes.release(self)
        self._queue.images.release(self)


@dataclass(frozen=True)
class QueueCapacity:
    """The two capacities that every open request holds a part of, whatever its route."""

    bytes: Capacity
    images: Capacity

    @contextmanager
    def admit(self, slot: int) -> Iterator[Admission]:
        """Yield the admission of an account's request, and free what it holds at the end."""
        admission = Admission(self, slot)
        try:
            yield admission
        finally:
            admission.release()
