"""Every answer that was paid for, kept on disk under the name of its query."""

import secrets
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from encoderguard.api.routes import Route
from encoderguard.api.schemas import ModelCard
from encoderguard.arrays import Floats, Pixels
from encoderguard.errors import EncoderGuardError, reported_as
from encoderguard.storage.files import atomic_write
from encoderguard.storage.records import Frozen, Record, optional_field


class PendingRequest(Frozen):
    """A request that may have been charged, and whose answers may not have arrived.

    If it is sent again under its idempotency key, it is not charged twice.
    """

    idempotency_key: str
    hashes: list[str]
    """The names of the request's queries."""
    account: int | None = optional_field()
    """The position of the paying account among the thief's keys, or None for the first."""


class _Index(Record):
    description = "the index of an answer store"
    newest_version = 3

    revision: str
    """The revision of the service that gave the answers."""
    open_order: PendingRequest | None = None
    """The last request that was noted, unless the service refused it."""
    route: Route | None = optional_field()
    """The route that gave the answers, or None for /v1/embeddings."""


class AnswerStore:
    """A folder with `store.json`, and one `.npz` of `hashes` and `answers` for each request.

    It refuses to open if its answers came from another revision or route of the service.
    """

    def __init__(self, folder: Path, model: ModelCard, route: Route = "embeddings") -> None:
        self.route = route
        self._folder = folder
        self._index_path = folder / "store.json"
        self._index = _Index(
            revision=model.revision, route=None if route == "embeddings" else route
        )
        self._answers: dict[str, Floats] = {}
        for path in sorted(folder.glob("[0-9a-f]*.npz")):
            with reported_as(EncoderGuardError, f"Cannot read {path}"), np.load(path) as batch:
                self._answers.update(zip(batch["hashes"].tolist(), batch["answers"], strict=True))
        if not self._index_path.exists():
            return
        stored = _Index.read(self._index_path)
        if (stored.revision, stored.route) == (model.revision, self._index.route):
            self._index = stored
        elif self._answers and stored.route != self._index.route:
            raise EncoderGuardError(
                f"{folder} holds answers from /v1/{stored.route or 'embeddings'}, and this attack "
                f"uses /v1/{route}. They do not mix: choose another --out."
            )
        elif self._answers:
            raise EncoderGuardError(
                f"{folder} holds answers from revision {stored.revision}, and the service is at "
                f"{model.revision}. They do not mix: choose another --out."
            )

    def __contains__(self, name: str) -> bool:
        return name in self._answers

    @property
    def count(self) -> int:
        """The number of stored answers."""
        return len(self._answers)

    def answers(self, names: Sequence[str]) -> Floats:
        """Return the stored answers to the named queries, as N×d."""
        return np.stack([self._answers[name] for name in names])

    @property
    def pending(self) -> PendingRequest | None:
        """The request that was noted and never answered, if there is one."""
        request = self._index.open_order
        return request if request and request.hashes[0] not in self else None

    def note_request(self, names: Sequence[str], account: int = 0) -> PendingRequest:
        """Note a request on disk before it is sent, with a new idempotency key."""
        request = PendingRequest(
            idempotency_key=secrets.token_hex(16), hashes=list(names), account=account or None
        )
        self._set_pending(request)
        return request

    def cancel_request(self) -> None:
        """Forget the pending request, which the service refused and so did not charge."""
        self._set_pending(None)

    def save_answers(self, request: PendingRequest, answers: Floats) -> None:
        """Store the N×d answers to a request."""
        with atomic_write(self._folder / f"{request.idempotency_key}.npz") as file:
            np.savez(file, hashes=request.hashes, answers=answers)
        self._answers.update(zip(request.hashes, answers, strict=True))

    def save_inventions(self, pixels: Pixels) -> None:
        """Store invented images before they are sent. An answer is useless without its image."""
        name = f"{len(pixels[0])}-{time.time_ns():020}.npy"
        with atomic_write(self._folder / "invented" / name) as file:
            np.save(file, pixels)

    def inventions(self, size: int) -> Iterator[Pixels]:
        """Yield the stored batches of invented images of `size`×`size` pixels, oldest first."""
        for path in sorted(self._folder.glob(f"invented/{size}-*.npy")):
            with reported_as(EncoderGuardError, f"Cannot read {path}"):
                pixels = np.load(path)
            yield pixels

    def _set_pending(self, request: PendingRequest | None) -> None:
        # The index takes the oldest version that has its fields, so that older releases read it.
        version = 2 if request and request.account else 1
        if self._index.route:
            version = 3
        changes = {"format_version": version, "open_order": request}
        self._index = self._index.model_copy(update=changes)
        self._index.write(self._index_path)
