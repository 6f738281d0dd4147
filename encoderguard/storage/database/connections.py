"""Connections to a database, which is migrated to this release's layout as it is opened."""

from contextlib import suppress
from pathlib import Path
from typing import Any

import sqlalchemy as sa
from alembic import command
from alembic.config import Config
from alembic.util import CommandError
from filelock import FileLock

from encoderguard.errors import EncoderGuardError, reported_as

_BUSY_SECONDS = 30
_MIGRATION_LOCK = 0x45474D47  # Any number will do, so long as every process uses the same one.


def sqlite_url(path: Path) -> sa.URL:
    """Return SQLAlchemy's URL for a SQLite file."""
    return sa.URL.create("sqlite", database=str(path.absolute()))


def open_sqlite(path: Path, migrations: Path) -> sa.Engine:
    """Open or create a SQLite file, and apply the migrations in the folder `migrations`.

    Each transaction takes the write lock at its start, so read-then-write is atomic.
    """
    engine = sa.create_engine(sqlite_url(path), connect_args={"timeout": _BUSY_SECONDS})

    @sa.event.listens_for(engine, "connect")
    def configure(connection: Any, _: Any) -> None:
        connection.isolation_level = None
        for pragma in ("journal_mode=WAL", "synchronous=FULL", "foreign_keys=ON"):
            connection.execute(f"PRAGMA {pragma}")

    @sa.event.listens_for(engine, "begin")
    def begin(connection: sa.Connection) -> None:
        connection.exec_driver_sql("BEGIN IMMEDIATE")

    with reported_as(EncoderGuardError, f"Cannot open the database {path}"):
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        # SQLite does not wait its turn when two processes switch a new file to WAL.
        with FileLock(path.with_name(f".{path.name}.lock")), engine.begin() as connection:
            _upgrade(connection, migrations, path)
    return engine


def postgresql_url(text: str) -> sa.URL:
    """Parse `--database` as a PostgreSQL URL.

    An error never quotes the text back, since it may hold a password.
    """
    with suppress(sa.exc.ArgumentError, ValueError):
        url = sa.make_url(text.strip())
        if url.get_backend_name() in ("postgresql", "postgres"):
            return url.set(drivername="postgresql+psycopg")
    raise EncoderGuardError(
        "Write --database as postgresql://USER:PASSWORD@HOST:PORT/NAME, or leave it out for SQLite."
    )


def open_postgresql(url: sa.URL, migrations: Path) -> sa.Engine:
    """Connect to PostgreSQL, and apply the migrations in the folder `migrations`.

    Transactions run side by side, so read-then-write needs a row's lock.
    """
    engine = sa.create_engine(
        url, pool_pre_ping=True, hide_parameters=True, connect_args={"connect_timeout": 10}
    )
    name = url.set(drivername="postgresql", query={}).render_as_string(hide_password=True)
    context = f"Cannot open the database {name}"
    with reported_as(EncoderGuardError, context), engine.begin() as connection:
        connection.execute(sa.select(sa.func.pg_advisory_xact_lock(_MIGRATION_LOCK)))
        _upgrade(connection, migrations, name)
    return engine


def _upgrade(connection: sa.Connection, migrations: Path, name: Path | str) -> None:
    config = Config(attributes={"connection": connection})
    config.set_main_option("path_separator", "newline")
    # Alembic reads a % in an option as the start of an interpolation.
    config.set_main_option("script_location", str(Path(__file__).parent).replace("%", "%%"))
    config.set_main_option("version_locations", str(migrations).replace("%", "%%"))
    try:
        command.upgrade(config, "head")
    except CommandError as error:
        raise EncoderGuardError(
            f"{name} has a layout that this release does not know ({error}). Upgrade EncoderGuard."
        ) from error
