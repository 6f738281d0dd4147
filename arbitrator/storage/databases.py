"""Opening the arbitrator's databases, which are SQLite files in the state folder or PostgreSQL."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import sqlalchemy as sa
from filelock import FileLock

from encoderguard.errors import EncoderGuardError
from encoderguard.storage.database.connections import (
    open_postgresql,
    open_sqlite,
    postgresql_url,
    sqlite_url,
)
from encoderguard.storage.files import write_atomically

REGISTRY_FILE = "registry.sqlite"
JOBS_FILE = "jobs.sqlite"
POSTGRESQL_MARKER = "records-are-in-postgresql"
UNFINISHED_RESTORE = "unfinished-restore"
"""The folder in which a restore works. The registry does not open while that folder exists."""

Rows = dict[str, list[dict[str, Any]]]
"""A whole registry in memory: each table's rows in order, by the table's name."""

_MIGRATIONS = Path(__file__).parent / "migrations"
# Each table comes after those that it refers to.
_TABLES = ("arbitrator", "restores", "parties", "entries")


def jobs_url(state: Path, database: str | None) -> str:
    """Return the URL of the database in which DBOS keeps the jobs, with any password."""
    url = postgresql_url(database) if database else sqlite_url(state / JOBS_FILE)
    return url.render_as_string(hide_password=False)


def open_registry(state: Path, database: str | None) -> sa.Engine:
    """Open and migrate the registry, and copy its records to PostgreSQL when that is first used.

    From then on the state folder refuses to open without PostgreSQL. With a second registry, the
    parties' counts would start again under the same secret.
    """
    refuse_unfinished_restore(state)
    refuse_missing_database(state, database)
    engine = _open(state, database)
    if database:
        state.mkdir(mode=0o700, parents=True, exist_ok=True)
        with FileLock(state / f".{POSTGRESQL_MARKER}.lock"):
            if not (state / POSTGRESQL_MARKER).exists():
                if (state / REGISTRY_FILE).exists():
                    _copy_records(state, engine)
                write_atomically(state / POSTGRESQL_MARKER, b"")
    return engine


def refuse_unfinished_restore(state: Path) -> None:
    """Refuse a state folder that a restore is working on, or has left half done."""
    if (state / UNFINISHED_RESTORE).exists():
        raise EncoderGuardError(
            f"A restore into {state} has not finished. If it has stopped, "
            "run `encoderguard restore` again with --force."
        )


def refuse_missing_database(state: Path, database: str | None) -> None:
    """Refuse to go on without PostgreSQL, if the state folder's records were moved there."""
    if not database and (state / POSTGRESQL_MARKER).exists():
        raise EncoderGuardError(f"The records of {state} are in PostgreSQL. Give --database.")


@contextmanager
def registry_transaction(folder: Path, database: str | None = None) -> Iterator[sa.Connection]:
    """Open one transaction on a registry, with none of `open_registry`'s checks, and close it."""
    engine = _open(folder, database)
    try:
        with engine.begin() as connection:
            yield connection
    finally:
        engine.dispose()


def read_rows(connection: sa.Connection) -> Rows:
    """Read a whole registry, after waiting for any change to a party's entries to end.

    The column `number` is left out, since a database numbers rows in the order that they come.
    """
    tables = sa.MetaData()
    tables.reflect(connection, only=_TABLES)
    connection.execute(tables.tables["parties"].select().with_for_update())
    rows = {}
    # The entries are read first, so that a party that is created meanwhile cannot be missing.
    for name in reversed(_TABLES):
        table = tables.tables[name]
        query = sa.select(*(column for column in table.c if column.name != "number"))
        found = connection.execute(query.order_by(*table.primary_key))
        rows[name] = [row._asdict() for row in found]
    return rows


def replace_rows(connection: sa.Connection, rows: Rows) -> None:
    """Replace everything in a registry by `rows`."""
    for name in reversed(_TABLES):
        connection.execute(sa.table(name).delete())
    for name in _TABLES:
        _insert(connection, name, rows[name])


def _open(folder: Path, database: str | None) -> sa.Engine:
    if database:
        return open_postgresql(postgresql_url(database), _MIGRATIONS)
    return open_sqlite(folder / REGISTRY_FILE, _MIGRATIONS)


def _insert(connection: sa.Connection, name: str, rows: list[dict[str, Any]]) -> None:
    if rows:
        connection.execute(sa.table(name, *map(sa.column, rows[0])).insert(), rows)


def _copy_records(state: Path, target: sa.Engine) -> None:
    """Copy the registry from SQLite to PostgreSQL, and leave the SQLite file as it was."""
    with registry_transaction(state) as reading, target.begin() as writing:
        source_rows, target_rows = read_rows(reading), read_rows(writing)
        for name in _TABLES:
            ours, theirs = (
                {tuple(row.values()) for row in rows[name]} for rows in (source_rows, target_rows)
            )
            if ours and theirs and ours != theirs:
                raise EncoderGuardError(
                    f"Both {state} and that database hold an arbitrator's records. "
                    "Give an empty database, and the folder's are moved into it."
                )
            if not theirs:
                _insert(writing, name, source_rows[name])
