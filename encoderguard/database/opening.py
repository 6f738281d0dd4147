"""Opening a database, and bringing it to this release's layout."""

from pathlib import Path
from typing import Any

import sqlalchemy as sa
from alembic import command
from alembic.config import Config
from alembic.util import CommandError
from filelock import FileLock

from encoderguard.errors import EncoderGuardError, reported_as

_BUSY_SECONDS = 30


def sqlite_url(path: Path) -> sa.URL:
    return sa.URL.create("sqlite", database=str(path.absolute()))


def open_database(path: Path, migrations: Path) -> sa.Engine:
    """Each transaction takes the write lock at its start, so read-then-write is atomic."""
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


def _upgrade(connection: sa.Connection, migrations: Path, path: Path) -> None:
    config = Config(attributes={"connection": connection})
    config.set_main_option("path_separator", "newline")
    for option, folder in (
        ("script_location", Path(__file__).parent),
        ("version_locations", migrations),
    ):
        config.set_main_option(option, str(folder).replace("%", "%%"))
    try:
        command.upgrade(config, "head")
    except CommandError as error:
        raise EncoderGuardError(
            f"{path} has a layout that this release does not know ({error}). Upgrade EncoderGuard."
        ) from error
