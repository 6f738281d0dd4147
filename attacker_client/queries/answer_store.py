"""Every answer that was paid for, kept on disk under the name of its query."""

import secrets
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from encoderguard.api.routes import RemoteFormat, Route
from encoderguard.api.schemas import ModelCard
from encoderguard.arrays import Floats, Pixels
from encoderguard.errors import EncoderGuardError, reported_as
from encoderguard.reports.wording import counted
from encoderguard.storage.files import atomic_write
from encoderguard.storage.records import Frozen, Record, optional_field


class PendingRequest(Frozen):
    """A request that may have been charged, and whose answers may not have arrived.

    EncoderGuard's service does not charge for it twice, if it is sent again under its key.
    """

    idempotency_key: str
    hashes: list[str]
    """The names of the request's queries."""
    account: int | None = optional_field()
    """The position of the paying account among the thief's keys, or None for the first."""


class RemoteSource(Frozen):
    """An API in another format than EncoderGuard's. It has no revision to tell its answers by."""

    url: str
    """The route that embeds images."""
    format: RemoteFormat
    model: str | None
    """The name of the model that is asked for."""

    def as_options(self) -> str:
        """Return the options of `steal` that name this API."""
        model = "" if self.model is None else f" --model {self.model}"
        return f"--url {self.url} --format {self.format}{model}"


class _Index(Record):
    description = "the index of an answer store"
    newest_version = 5

    revision: str | None = optional_field()
    """The revision of the service that gave the answers, unless `remote` gave them."""
    open_order: PendingRequest | None = None
    """The last request that was noted, unless the service refused it."""
    route: Route | None = optional_field()
    """The route that gave the answers, or None for /v1/embeddings."""
    remote: RemoteSource | None = optional_field()
    answering_model: str | None = optional_field()
    """The model's name in the answers of `remote`, if they give one."""


class AnswerStore:
    """A folder with `store.json`, and one `.npz` of `hashes` and `answers` for each request.

    An `.npz` also has the paying `account`'s position among the thief's keys, unless the first
    release wrote it.

    The store refuses to open if its answers came from another revision, route or API than `source`.
    """

    def __init__(
        self, folder: Path, source: ModelCard | RemoteSource, route: Route = "embeddings"
    ) -> None:
        self.route = route
        self._folder = folder
        self._index_path = folder / "store.json"
        if isinstance(source, RemoteSource):
            self._index = _Index(remote=source)
        else:
            stored_route = None if route == "embeddings" else route
            self._index = _Index(revision=source.revision, route=stored_route)
        self._answers: dict[str, Floats] = {}
        self._accounts: dict[str, int | None] = {}
        for path in sorted(folder.glob("[0-9a-f]*.npz")):
            with reported_as(EncoderGuardError, f"Cannot read {path}"), np.load(path) as batch:
                account = int(batch["account"]) if "account" in batch else None
                self._add(batch["hashes"].tolist(), batch["answers"], account)
        if not self._index_path.exists():
            return
        stored = _Index.read(self._index_path)
        if (difference := _describe_difference(stored, self._index)) is None:
            self._index = stored
        elif self._answers:
            raise EncoderGuardError(
                f"{folder} holds answers from {difference}. They do not mix: choose another --out."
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

    def name_for(self, query: str, account: int) -> str:
        """Return the name under which one account's own answer to a query is or will be stored."""
        return query if self._accounts.get(query, 0) == account else f"{query}@{account}"

    def has_unknown_account(self, query: str) -> bool:
        """Return whether a query has an answer, with no record of the account that bought it."""
        return self._accounts.get(query, 0) is None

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

    def save_answers(
        self, request: PendingRequest, answers: Floats, answering_model: str | None = None
    ) -> None:
        """Store the N×d answers to a request, and refuse those that show another model.

        `answering_model` is the model's name in the answers of a `RemoteSource`.
        """
        if self._answers:
            earlier = self._index.answering_model, len(next(iter(self._answers.values())))
            if earlier != (now := (answering_model, answers.shape[1])):
                self.cancel_request()
                raise EncoderGuardError(
                    f"{self._folder} holds answers from {_describe_model(*earlier)}, and the "
                    f"server now answers with {_describe_model(*now)}. They do not mix, so the "
                    f"last batch of {counted(len(answers), 'answer')} was dropped. "
                    "Choose another --out."
                )
        elif answering_model != self._index.answering_model:
            self._index = self._index.model_copy(update={"answering_model": answering_model})
            self._set_pending(request)
        with atomic_write(self._folder / f"{request.idempotency_key}.npz") as file:
            np.savez(file, hashes=request.hashes, answers=answers, account=request.account or 0)
        self._add(request.hashes, answers, request.account or 0)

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

    def _add(self, names: Sequence[str], answers: Floats, account: int | None) -> None:
        self._answers.update(zip(names, answers, strict=True))
        self._accounts.update(dict.fromkeys(names, account))

    def _set_pending(self, request: PendingRequest | None) -> None:
        # The index takes the oldest version that has its fields, so that older releases read it.
        version = 1
        if self._index.route:
            version = 3
        if self._index.remote:
            version = 4
        needs_accounts = request and (request.account or any("@" in n for n in request.hashes))
        if needs_accounts or self._index.format_version == 5:
            version = 5
        changes = {"format_version": version, "open_order": request}
        self._index = self._index.model_copy(update=changes)
        self._index.write(self._index_path)


def _describe_difference(stored: _Index, wanted: _Index) -> str | None:
    """Say where stored answers came from and where new ones would, or return None if both agree."""
    if stored.remote != wanted.remote:
        earlier, now = (
            index.remote.as_options() if index.remote else "--format encoderguard"
            for index in (stored, wanted)
        )
        return f"{earlier}, and this run has {now}"
    if stored.route != wanted.route:
        earlier, now = (index.route or "embeddings" for index in (stored, wanted))
        return f"/v1/{earlier}, and this attack uses /v1/{now}"
    if stored.revision != wanted.revision:
        return (
            f"revision {stored.revision}, and the service is at {wanted.revision} for this --model"
        )
    return None


def _describe_model(name: str | None, dimension: int) -> str:
    return f"{'a model' if name is None else repr(name[:100])} of {dimension:,} dimensions"
