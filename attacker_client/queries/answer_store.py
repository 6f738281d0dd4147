"""Every answer that was paid for, on disk, by the name of its query."""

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
from encoderguard.storage.records import Frozen, Record, optional


class Order(Frozen):
    """A request that may have been charged. Sent again under its key, it is not charged twice."""

    idempotency_key: str
    hashes: list[str]
    account: int | None = optional()
    """Its place among the thief's keys, unless it is the first."""


class _Index(Record):
    description = "the index of an answer store"
    newest_version = 3

    revision: str
    open_order: Order | None = None
    route: Route | None = optional()
    """Unless it is embeddings."""


class AnswerStore:
    """A folder with `store.json`, and one `.npz` of `hashes` and `answers` for each request."""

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

    def __contains__(self, image_hash: str) -> bool:
        return image_hash in self._answers

    @property
    def count(self) -> int:
        return len(self._answers)

    def answers(self, hashes: Sequence[str]) -> Floats:
        return np.stack([self._answers[image_hash] for image_hash in hashes])

    @property
    def open_order(self) -> Order | None:
        order = self._index.open_order
        return order if order and order.hashes[0] not in self else None

    def place(self, hashes: Sequence[str], account: int = 0) -> Order:
        """Note a request before it is sent."""
        order = Order(
            idempotency_key=secrets.token_hex(16), hashes=list(hashes), account=account or None
        )
        self._set_order(order)
        return order

    def cancel(self) -> None:
        """The service refused the open order, and so charged nothing."""
        self._set_order(None)

    def fill(self, order: Order, answers: Floats) -> None:
        with atomic_write(self._folder / f"{order.idempotency_key}.npz") as file:
            np.savez(file, hashes=order.hashes, answers=answers)
        self._answers.update(zip(order.hashes, answers, strict=True))

    def keep_inventions(self, pixels: Pixels) -> None:
        """Before they are sent: without its image, an answer is worth nothing."""
        name = f"{len(pixels[0])}-{time.time_ns():020}.npy"
        with atomic_write(self._folder / "invented" / name) as file:
            np.save(file, pixels)

    def inventions(self, size: int) -> Iterator[Pixels]:
        for path in sorted(self._folder.glob(f"invented/{size}-*.npy")):
            with reported_as(EncoderGuardError, f"Cannot read {path}"):
                pixels = np.load(path)
            yield pixels

    def _set_order(self, order: Order | None) -> None:
        version = 3 if self._index.route else 2 if order and order.account else 1
        changes = {"format_version": version, "open_order": order}
        self._index = self._index.model_copy(update=changes)
        self._index.write(self._index_path)
