"""Backing up an arbitrator, also while it runs, and restoring it.

A backup holds the secret, the registry as a SQLite file, and the files of the registry's entries.
It holds no key to a suspect's API, which would outlive its job there. It holds none of DBOS's jobs
either, since the server queues the registry's unfinished jobs whenever it starts.
"""

import logging
import re
import shutil
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import sqlalchemy as sa
from filelock import FileLock, Timeout

from arbitrator.schemas import JOB_KINDS, Claim, Enrolment, Registration, now
from arbitrator.secret import SECRET_FILE, Secret
from arbitrator.storage.databases import (
    JOBS_FILE,
    POSTGRESQL_MARKER,
    REGISTRY_FILE,
    UNFINISHED_RESTORE,
    Rows,
    read_rows,
    refuse_missing_database,
    refuse_unfinished_restore,
    registry_transaction,
    replace_rows,
)
from arbitrator.storage.restored_records import amend_for_restore
from arbitrator.verdicts.signatures import Signer
from encoderguard.errors import EncoderGuardError, reported_as, summarise_error
from encoderguard.storage.backups import Backup
from encoderguard.storage.files import atomic_write, write_atomically
from encoderguard.storage.temporary import temporary_folder

logger = logging.getLogger(__name__)

_PREFIX = "arbitrator/"
# The name of each item in these folders starts with an entry's id. The findings are copied before
# the answers, so that findings never lack the answers that they were made from.
_FOLDERS = ("uploads", "reference-scores", "findings", "answers")
_MEMBER = re.compile(rf"({'|'.join(_FOLDERS)})(/\w[\w.+!-]*)+", re.ASCII)
_SQLITE_SUFFIXES = ("", "-wal", "-shm", "-journal")
_REGISTRY_FILES = [REGISTRY_FILE + suffix for suffix in _SQLITE_SUFFIXES]
_JOBS_FILES = [JOBS_FILE + suffix for suffix in _SQLITE_SUFFIXES]
_JOBS_SCHEMA = "dbos"
_LOCK_FILE = ".arbitrator-backup.lock"
_REPLACED_PREFIX = "replaced-arbitrator-"


def has_arbitrator(state: Path) -> bool:
    """Return whether a state folder is an arbitrator's."""
    names = (SECRET_FILE, REGISTRY_FILE, POSTGRESQL_MARKER, UNFINISHED_RESTORE)
    return any((state / name).exists() for name in names)


def back_up_arbitrator(backup: Backup, state: Path, database: str | None) -> dict[str, int]:
    """Add an arbitrator to a backup, and return how many parties and tries the backup holds."""
    if not has_arbitrator(state):
        raise EncoderGuardError(f"There is no arbitrator in {state}. Check --state.")
    refuse_missing_database(state, database)
    if database and not (state / POSTGRESQL_MARKER).exists():
        raise EncoderGuardError(f"The records of {state} are in SQLite. Leave out --database.")
    with FileLock(state / _LOCK_FILE), temporary_folder() as scratch:
        refuse_unfinished_restore(state)
        rows = _read(state, database)
        if not rows["parties"] and any((state / "uploads").glob("*")):
            raise EncoderGuardError(
                f"{state} has uploads, but its registry is empty. Check --state and --database."
            )
        if not (rows["arbitrator"] or rows["entries"]):
            Secret.load_or_create(state)  # An arbitrator that has never served has no secret yet.
        _require_own_secret(state, rows, str(state))
        backup.archive.write(state / SECRET_FILE, _PREFIX + SECRET_FILE)
        # An entry's files are stored before the entry is, so those of `rows` all exist by now.
        for path in _files_of({entry["id"] for entry in rows["entries"]}, state):
            with suppress(FileNotFoundError):
                backup.archive.write(path, _PREFIX + path.relative_to(state).as_posix())
        # A party may have deleted an upload meanwhile, and its entry must then say so.
        bodies = {entry["id"]: entry["body"] for entry in _read(state, database)["entries"]}
        for entry in rows["entries"]:
            if entry["kind"] not in JOB_KINDS:
                entry["body"] = bodies[entry["id"]]
        with reported_as(EncoderGuardError, f"Cannot write a copy of the registry in {scratch}"):
            _write_sqlite(scratch, rows)
        backup.archive.write(scratch / REGISTRY_FILE, _PREFIX + REGISTRY_FILE)
    counts = Counter(entry["kind"] for entry in rows["entries"])
    tries = {f"{each.kind}s": counts[each.kind] for each in (Enrolment, Registration, Claim)}
    return {"parties": len(rows["parties"]), **tries}


def restore_arbitrator(
    backup: Backup, state: Path, database: str | None, *, force: bool
) -> list[str]:
    """Restore a backup's arbitrator, and return sentences that say what may have been lost since.

    With `force`, the records that are there are moved to a folder within `state`, and not deleted.
    """
    members = _checked_members(backup)
    refuse_missing_database(state, database)
    with reported_as(EncoderGuardError, f"Cannot restore the arbitrator into {state}"):
        state.mkdir(mode=0o700, parents=True, exist_ok=True)
        with FileLock(state / _LOCK_FILE):
            _require_stopped(state)
            if not force:
                _require_no_records(state, database)
            with _unpacked(backup, members, state) as (unpacked, rows):
                replaced = _set_aside(state, database)
                earlier = list(_replaced_registries(state))
                sentences = amend_for_restore(rows, earlier, backup.manifest.made_at)
                _install(unpacked, rows, state, database)
    if replaced:
        sentences.append(f"What was there before is in {replaced}. It is as secret as a backup.")
    return sentences


def _read(folder: Path, database: str | None = None) -> Rows:
    with (
        reported_as(EncoderGuardError, f"Cannot read the registry of {folder}"),
        registry_transaction(folder, database) as connection,
    ):
        return read_rows(connection)


def _write_sqlite(folder: Path, rows: Rows) -> None:
    (folder / REGISTRY_FILE).touch(mode=0o600)
    with registry_transaction(folder) as connection:
        replace_rows(connection, rows)


def _files_of(entry_ids: set[str], state: Path) -> Iterator[Path]:
    """Yield the stored files of these entries, without locks and files that are half written."""
    for folder in _FOLDERS:
        for item in sorted((state / folder).glob("*")):
            if item.name.partition(".")[0] in entry_ids:
                paths = sorted(item.rglob("*")) if item.is_dir() else [item]
                for path in filter(Path.is_file, paths):
                    if _MEMBER.fullmatch(path.relative_to(state).as_posix()):
                        yield path


def _require_own_secret(folder: Path, rows: Rows, name: str) -> None:
    public_key = Signer(Secret.read(folder / SECRET_FILE)).public_key_sha256
    if any(row["public_key_sha256"] != public_key for row in rows["arbitrator"]):
        raise EncoderGuardError(
            f"The {SECRET_FILE} in {name} is not the one that the records were made with."
        )


def _checked_members(backup: Backup) -> list[str]:
    """Return the paths of the arbitrator's files in a backup, and refuse any that it never has."""
    members = [
        name.removeprefix(_PREFIX)
        for name in backup.archive.namelist()
        if name.startswith(_PREFIX) and not name.endswith("/")
    ]
    required = (SECRET_FILE, REGISTRY_FILE)
    for name in required:
        # SQLite would take an empty file for a new registry.
        if name not in members or not backup.archive.getinfo(_PREFIX + name).file_size:
            raise EncoderGuardError(f"The backup lacks {_PREFIX}{name}. Restore another backup.")
    for name in members:
        if name not in required and not _MEMBER.fullmatch(name):
            raise EncoderGuardError(
                f"The backup holds {_PREFIX + name[:100]!r}, which is no file of an arbitrator. "
                "Restore another backup."
            )
    return members


def _require_stopped(state: Path) -> None:
    """Refuse a folder in which the server or a worker holds the lock on its name."""
    for path in sorted((state / "workers").glob("*.lock")):
        try:
            with FileLock(path, blocking=False):
                pass
        except Timeout:
            raise EncoderGuardError(
                f"{path.stem!r} is running on {state}. Stop the arbitrator and its workers first."
            ) from None


def _require_no_records(state: Path, database: str | None) -> None:
    advice = "Add --force to replace them, and they are kept in a folder within --state."
    if any((state / name).exists() for name in (SECRET_FILE, REGISTRY_FILE)):
        raise EncoderGuardError(f"{state} holds an arbitrator's records. {advice}")
    if database:
        with registry_transaction(state, database) as connection:
            has_jobs = sa.inspect(connection).has_schema(_JOBS_SCHEMA)
            if has_jobs or any(read_rows(connection).values()):
                raise EncoderGuardError(f"That database holds records or jobs. {advice}")


@contextmanager
def _unpacked(backup: Backup, members: list[str], state: Path) -> Iterator[tuple[Path, Rows]]:
    """Unpack and check a backup, and yield its folder and its registry.

    The arbitrator cannot start from now until the block has succeeded. The one exception is a
    backup that fails to unpack beside whole records, which stay in use.
    """
    work = state / UNFINISHED_RESTORE
    unpacked, was_whole = work / "new", has_arbitrator(state) and not work.exists()
    work.mkdir(mode=0o700, exist_ok=True)
    shutil.rmtree(unpacked, ignore_errors=True)
    try:
        _require_stopped(state)  # A worker may have started just before `work` was made.
        for name in members:
            with (
                backup.archive.open(_PREFIX + name) as member,
                atomic_write(unpacked / name, mode=0o600) as file,
            ):
                shutil.copyfileobj(member, file)
        rows = _read(unpacked)
        _require_own_secret(unpacked, rows, "the backup")
    except BaseException:
        shutil.rmtree(work if was_whole else unpacked, ignore_errors=True)
        raise
    yield unpacked, rows
    shutil.rmtree(work)


def _set_aside(state: Path, database: str | None) -> Path | None:
    """Move what the arbitrator has to a new state folder, and return that unless it is empty.

    Records in PostgreSQL are copied there as SQLite. After an interruption, a second call goes on
    filling the same folder, so that a SQLite file and its WAL stay together.
    """
    aside = state / UNFINISHED_RESTORE / "old"
    aside.mkdir(mode=0o700, exist_ok=True)
    shutil.rmtree(state / "suspect-keys", ignore_errors=True)
    if database:
        rows = _read(state, database)
        if any(rows.values()) or (state / POSTGRESQL_MARKER).exists():
            _move(_REGISTRY_FILES, state, aside / "before-postgresql")
        if any(rows.values()):
            _write_sqlite(aside, rows)
    _move([*_REGISTRY_FILES, *_JOBS_FILES, SECRET_FILE, *_FOLDERS], state, aside)
    if not any(aside.iterdir()):
        return None
    return aside.rename(state / f"{_REPLACED_PREFIX}{now():%Y%m%d-%H%M%S-%f}")


def _replaced_registries(state: Path) -> Iterator[Rows]:
    """Yield the registries that restores have set aside, apart from any that are damaged."""
    for path in sorted(state.glob(f"{_REPLACED_PREFIX}*/{REGISTRY_FILE}")):
        try:
            yield _read(path.parent)
        except EncoderGuardError as error:
            logger.warning("No keys are taken from %s. %s", path, summarise_error(error))


def _install(unpacked: Path, rows: Rows, state: Path, database: str | None) -> None:
    _move([SECRET_FILE, *_FOLDERS], unpacked, state)
    if not database:
        _write_sqlite(state, rows)
        return
    with registry_transaction(state, database) as connection:
        replace_rows(connection, rows)
        # DBOS would never again run a job that it has seen finish, and would retry the lost ones.
        connection.execute(sa.schema.DropSchema(_JOBS_SCHEMA, cascade=True, if_exists=True))
    write_atomically(state / POSTGRESQL_MARKER, b"")


def _move(names: list[str], source: Path, target: Path) -> None:
    """Move the files and folders with these names that `source` has into `target`."""
    for name in names:
        if (source / name).exists():
            target.mkdir(exist_ok=True)
            (source / name).rename(target / name)
