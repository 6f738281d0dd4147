"""The arbitrator's database: parties, and what each has committed. Nothing is ever deleted."""

import secrets
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

import sqlalchemy as sa

from arbitrator.wire import Entry
from encoderguard.api.keys import check_name, hash_key, new_key
from encoderguard.database.opening import open_database
from encoderguard.errors import ApiError, EncoderGuardError

Kind = TypeVar("Kind", bound=Entry)


def new_id(kind: type[Entry]) -> str:
    return f"{kind.kind}_{secrets.token_hex(12)}"


class Registry:
    def __init__(self, state: Path) -> None:
        self._engine = open_database(
            state / "registry.sqlite", Path(__file__).parent / "migrations"
        )
        tables = sa.MetaData()
        tables.reflect(self._engine)
        self._parties, self._entries = tables.tables["parties"], tables.tables["entries"]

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

    def add(self, party: str, entry: Kind) -> Kind:
        return self.add_counted(party, type(entry), lambda _: entry)

    def add_counted(self, party: str, kind: type[Kind], make: Callable[[int], Kind]) -> Kind:
        """`make` gets the party's count of such entries, this one included. No two get the same."""
        count = sa.select(sa.func.count()).where(self._entries.c.party == party, self._is(kind))
        with self._engine.begin() as connection:
            entry = make(connection.execute(count).scalar_one() + 1)
            row = {
                "id": entry.id,
                "party": party,
                "kind": kind.kind,
                "body": entry.model_dump_json(),
            }
            connection.execute(self._entries.insert().values(row))
        return entry

    def replace(self, entry: Entry) -> None:
        update = self._entries.update().where(self._entries.c.id == entry.id)
        with self._engine.begin() as connection:
            connection.execute(update.values(body=entry.model_dump_json()))

    def get(self, party: str, kind: type[Kind], entry_id: str) -> Kind:
        """Another party's entry is as unknown as one that never was."""
        found = self._select(kind, self._entries.c.party == party, self._entries.c.id == entry_id)
        if not found:
            message = f"Your party has no {kind.kind} {entry_id[:60]!r}. Check the id and the key."
            raise ApiError(404, "not_found", message)
        return found[0][1]

    def every(self, kind: type[Kind]) -> list[tuple[str, Kind]]:
        """Each with its party, oldest first."""
        return self._select(kind)

    def _is(self, kind: type[Entry]) -> sa.ColumnElement[bool]:
        return self._entries.c.kind == kind.kind

    def _select(self, kind: type[Kind], *where: sa.ColumnElement[bool]) -> list[tuple[str, Kind]]:
        query = (
            self._entries.select().where(self._is(kind), *where).order_by(self._entries.c.number)
        )
        with self._engine.begin() as connection:
            rows = connection.execute(query).all()
        return [(row.party, kind.model_validate_json(row.body)) for row in rows]
