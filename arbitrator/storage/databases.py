"""Opening the arbitrator's databases, which are SQLite files in the state folder or PostgreSQL."""

from pathlib import Path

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

_MIGRATIONS = Path(__file__).parent / "migrations"
_REGISTRY_FILE = "registry.sqlite"
_MARKER_FILE = "records-are-in-postgresql"


def jobs_url(state: Path, database: str | None) -> str:
    """Return the URL of the database in which DBOS keeps the jobs, with any password."""
    url = postgresql_url(database) if database else sqlite_url(state / "jobs.sqlite")
    return url.render_as_string(hide_password=False)


def open_registry(state: Path, database: str | None) -> sa.Engine:
    """Open and migrate the registry, and copy its records to PostgreSQL when that is first used.

    From then on the state folder refuses to open without PostgreSQL. With a second registry, the
    parties' counts would start again under the same secret.
    """
    marker = state / _MARKER_FILE
    if not database:
        if marker.exists():
            raise EncoderGuardError(f"The records of {state} are in PostgreSQL. Give --database.")
        return open_sqlite(state / _REGISTRY_FILE, _MIGRATIONS)
    engine = open_postgresql(postgresql_url(database), _MIGRATIONS)
    state.mkdir(mode=0o700, parents=True, exist_ok=True)
    with FileLock(state / f".{_MARKER_FILE}.lock"):
        if not marker.exists():
            if (state / _REGISTRY_FILE).exists():
                _copy_records(open_sqlite(state / _REGISTRY_FILE, _MIGRATIONS), engine, state)
            write_atomically(marker, b"")
    return engine


def _copy_records(source: sa.Engine, target: sa.Engine, state: Path) -> None:
    """Copy the registry from SQLite to PostgreSQL, and leave the SQLite file as it was."""
    tables = sa.MetaData()
    tables.reflect(source)
    with source.begin() as reading, target.begin() as writing:
        for name in ("arbitrator", "parties", "entries"):
            table = tables.tables[name]
            # PostgreSQL numbers the entries itself, in the order that they come.
            columns = [column for column in table.c if column.name != "number"]
            query = sa.select(*columns).order_by(*table.primary_key)
            source_rows, target_rows = (
                connection.execute(query).all() for connection in (reading, writing)
            )
            if target_rows and source_rows and set(target_rows) != set(source_rows):
                raise EncoderGuardError(
                    f"Both {state} and that database hold an arbitrator's records. "
                    "Give an empty database, and the folder's are moved into it."
                )
            if source_rows and not target_rows:
                plain = sa.table(name, *(sa.column(column.name) for column in columns))
                writing.execute(plain.insert(), [row._asdict() for row in source_rows])
    source.dispose()
