"""The arbitrator's database: parties, and what each has committed. No entry is ever removed."""

import secrets
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TypeVar

import sqlalchemy as sa

from arbitrator.schemas import Entry
from arbitrator.storage.databases import open_registry
from encoderguard.api.keys import check_name, hash_key, new_key
from encoderguard.errors import ApiError, EncoderGuardError

Kind = TypeVar("Kind", bound=Entry)


def new_id(kind: type[Entry]) -> str:
    return f"{kind.kind}_{secrets.token_hex(12)}"


class Records:
    """One party's entries. Another party's is as unknown as one that never was."""

    def __init__(self, connection: sa.Connection, entries: sa.Table, party: str) -> None:
        self._connection, self._entries, self._party = connection, entries, party

    def add(self, entry: Kind) -> Kind:
        row = {"id": entry.id, "party": self._party, "kind": entry.kind}
        self._connection.execute(self._entries.insert().values(**row, body=entry.model_dump_json()))
        return entry

    def change(self, entry: Kind, **fields: object) -> Kind:
        changed = entry.model_copy(update=fields)
        update = self._entries.update().where(
            self._are(type(entry)), self._entries.c.id == entry.id
        )
        self._connection.execute(update.values(body=changed.model_dump_json()))
        return changed

    def get(self, kind: type[Kind], entry_id: str) -> Kind:
        # PostgreSQL takes no NUL in a query.
        found = entry_id.isprintable() and self._select(kind, self._entries.c.id == entry_id)
        if not found:
            message = f"Your party has no {kind.kind} {entry_id[:60]!r}. Check the id and the key."
            raise ApiError(404, "not_found", message)
        return found[0]

    def every(self, kind: type[Kind]) -> list[Kind]:
        """Oldest first."""
        return self._select(kind)

    def count(self, kind: type[Entry]) -> int:
        query = sa.select(sa.func.count()).where(self._are(kind))
        return int(self._connection.execute(query).scalar_one())

    def _are(self, kind: type[Entry]) -> sa.ColumnElement[bool]:
        return (self._entries.c.party == self._party) & (self._entries.c.kind == kind.kind)

    def _select(self, kind: type[Kind], *where: sa.ColumnElement[bool]) -> list[Kind]:
        query = sa.select(self._entries.c.body).where(self._are(kind), *where)
        bodies = self._connection.scalars(query.order_by(self._entries.c.number))
        return [kind.model_validate_json(body) for body in bodies]


class Registry:
    def __init__(self, state: Path, database: str | None = None) -> None:
        self._engine = open_registry(state, database)
        tables = sa.MetaData()
        tables.reflect(self._engine)
        self._parties, self._entries = tables.tables["parties"], tables.tables["entries"]
        self._arbitrator = tables.tables["arbitrator"]

    def create_party(self, name: str) -> str:
        """Returns the key, of which only a hash is kept."""
        check_name(name)
        key = new_key()
        try:
            with self._engine.begin() as connection:
                connection.execute(self._parties.insert().values(name=name, key_hash=hash_key(key)))
        except sa.exc.IntegrityError:
            raise EncoderGuardError(
                f"The party {name!r} exists. Use `arbitrator keys rotate` for a new key."
            ) from None
        return key

    def rotate_key(self, name: str) -> str:
        check_name(name)
        key = new_key()
        update = self._parties.update().where(self._parties.c.name == name)
        with self._engine.begin() as connection:
            if not connection.execute(update.values(key_hash=hash_key(key))).rowcount:
                raise EncoderGuardError(f"There is no party {name!r}. Check the name and --state.")
        return key

    def authenticate(self, key: str) -> str | None:
        query = sa.select(self._parties.c.name).where(self._parties.c.key_hash == hash_key(key))
        with self._engine.begin() as connection:
            name: str | None = connection.scalar(query)
        return name

    def ping(self) -> None:
        try:
            self.authenticate("")
        except sa.exc.OperationalError as error:
            raise ApiError(503, "registry_unavailable", "The registry is unavailable.") from error

    def public_key_sha256(self, unless_known: str | None = None) -> str | None:
        """Of the arbitrator whose records these are. The first to name one decides."""
        if unless_known and not self.public_key_sha256():
            insert = self._arbitrator.insert().values(only_row=1, public_key_sha256=unless_known)
            with suppress(sa.exc.IntegrityError), self._engine.begin() as connection:
                connection.execute(insert)
        with self._engine.begin() as connection:
            known: str | None = connection.scalar(sa.select(self._arbitrator.c.public_key_sha256))
        return known

    @contextmanager
    def records(self, party: str) -> Iterator[Records]:
        """One transaction, during which nobody else reads or changes this party's entries."""
        lock = self._parties.select().where(self._parties.c.name == party).with_for_update()
        with self._engine.begin() as connection:
            connection.execute(lock)
            yield Records(connection, self._entries, party)

    def add(self, party: str, entry: Kind) -> Kind:
        with self.records(party) as records:
            return records.add(entry)

    def get(self, party: str, kind: type[Kind], entry_id: str) -> Kind:
        with self.records(party) as records:
            return records.get(kind, entry_id)

    def every(self, kind: type[Kind]) -> list[tuple[str, Kind]]:
        """Each with its party, oldest first."""
        query = self._entries.select().where(self._entries.c.kind == kind.kind)
        with self._engine.begin() as connection:
            rows = connection.execute(query.order_by(self._entries.c.number)).all()
        return [(row.party, kind.model_validate_json(row.body)) for row in rows]
