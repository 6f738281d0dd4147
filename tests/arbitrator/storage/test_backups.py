"""Backing up and restoring an arbitrator's folder and registry, on SQLite and on PostgreSQL."""

import json
import shutil
import stat
import subprocess
import sys
from functools import partial
from pathlib import Path
from zipfile import ZipFile

import psycopg
import pytest

from arbitrator import schemas
from arbitrator.jobs.worker_names import holding_name
from arbitrator.secret import SECRET_FILE, Secret
from arbitrator.storage import backups
from arbitrator.storage.backups import has_arbitrator
from arbitrator.storage.databases import read_rows, registry_transaction
from arbitrator.storage.registry import Registry, new_id
from arbitrator.storage.restores import entry_secret
from arbitrator.storage.suspect_keys import SuspectKeys
from arbitrator.verdicts.signatures import Signer
from encoderguard.errors import EncoderGuardError
from tests.harness.arbitration import FIXTURES, files_holding, released_state
from tests.harness.arbitrator_backups import back_up, restore
from tests.harness.processes import postgresql_server, running

REGISTRATION = schemas.Registration.read(FIXTURES / "arbitrator-0001/registration.json")


@pytest.fixture(scope="module")
def postgresql():
    with postgresql_server() as url:
        yield url


@pytest.fixture(params=["sqlite", pytest.param("postgresql", marks=pytest.mark.slow)])
def database(request):
    if request.param == "sqlite":
        return None
    url = request.getfixturevalue("postgresql")
    with psycopg.connect(url, autocommit=True) as connection:
        connection.execute("DROP SCHEMA public CASCADE; CREATE SCHEMA public")
    return url


@pytest.fixture
def state(tmp_path):
    return released_state(tmp_path / "state 100%?#[a]")


@pytest.fixture
def file(tmp_path):
    return tmp_path / "backup.zip"


def rows_of(state, database=None):
    with registry_transaction(state, database) as connection:
        return read_rows(connection)


def uploads_of(state):
    return {path.name: path.read_bytes() for path in (state / "uploads").iterdir()}


def add_claim(registry, suspect=REGISTRATION.encoder):
    request = schemas.ClaimRequest(registration=REGISTRATION.id, suspect=suspect)
    return registry.add("owner", schemas.Claim(id=new_id(schemas.Claim), request=request))


def restores_of(state, database=None):
    with Registry(state, database).records("owner") as records:
        return records.restores()


def secret_of(state, party, number):
    secret = Secret.read(state / SECRET_FILE)
    return entry_secret(secret, restores_of(state), party, schemas.Enrolment, number)


def rewritten(file, changes):
    """Replace a backup's members, and leave out those that `changes` maps to None."""
    with ZipFile(file) as archive:
        members = {name: archive.read(name) for name in archive.namelist()} | changes
    with ZipFile(file, "w") as archive:
        for name, content in members.items():
            if content is not None:
                archive.writestr(name, content)
    return file


def test_a_restore_brings_back_the_records_and_files_and_keeps_them_private(
    state, database, file, tmp_path
):
    add_claim(Registry(state, database))  # On SQLite, this claim is in the WAL alone.
    counts = back_up(state, file, database)
    assert counts == {"parties": 1, "enrolments": 1, "registrations": 1, "claims": 2}
    restore(file, new := tmp_path / "new")
    assert rows_of(new) | {"restores": []} == rows_of(state, database)
    assert uploads_of(new) == uploads_of(state)
    assert Secret.read(new / SECRET_FILE) == Secret.read(state / SECRET_FILE)
    files = [path for path in new.rglob("[!.]*") if path.is_file()]
    assert {stat.S_IMODE(path.stat().st_mode) for path in files} == {0o600}


def test_a_forced_restore_keeps_what_it_replaces_and_a_services_ledger(state, database, file):
    registry = Registry(state, database)
    back_up(state, file, database)
    backed_up = rows_of(state, database)["entries"]
    add_claim(registry)  # On SQLite, the WAL with this claim is left over.
    before = rows_of(state, database)
    ledger = [state / f"ledger.sqlite{suffix}" for suffix in ("", "-wal")]
    for path in ledger:
        path.write_text("The service's.")
    with pytest.raises(EncoderGuardError, match="Add --force"):
        restore(file, state, database)
    assert rows_of(state, database) == before

    said = restore(file, state, database, force=True)
    assert rows_of(state, database)["entries"] == backed_up
    assert "The party owner has lost at least 1 claim." in said
    (aside,) = state.glob("replaced-*")
    assert str(aside) in said[-1]
    assert rows_of(aside) == before
    assert uploads_of(aside) == uploads_of(state)
    assert [path.read_text() for path in ledger] == ["The service's."] * 2


@pytest.mark.slow
@pytest.mark.parametrize("database", ["postgresql"], indirect=True)
def test_records_in_postgresql_need_force_and_the_right_options(state, database, file, tmp_path):
    with pytest.raises(EncoderGuardError, match="Leave out --database"):
        back_up(state, file, database)
    back_up(state, file)
    restore(file, new := tmp_path / "new", database)
    with pytest.raises(EncoderGuardError, match="That database holds records"):
        restore(file, tmp_path / "another", database)
    for without_database in (partial(back_up, new, file), partial(restore, file, new, force=True)):
        with pytest.raises(EncoderGuardError, match="Give --database"):
            without_database()


def test_a_move_to_postgresql_keeps_the_restores(state, database, file):
    back_up(state, file)
    restore(file, state, force=True)
    restores = restores_of(state)
    assert restores_of(state, database) == restores


def test_a_key_that_was_rotated_since_the_backup_stays_dead(state, database, file):
    old = Registry(state, database).rotate_key("owner")
    back_up(state, file, database)
    new = Registry(state, database).rotate_key("owner")
    said = restore(file, state, database, force=True)
    assert Registry(state, database).authenticate(old) is None
    assert Registry(state, database).authenticate(new) == "owner"
    assert "These parties keep the keys that they got since: owner." in said


def test_replacing_older_records_does_not_revive_their_keys(state, file, tmp_path):
    old = Registry(state).rotate_key("owner")
    back_up(state, file)
    restore(file, standby := tmp_path / "standby")
    new = Registry(state).rotate_key("owner")
    back_up(state, file)
    restore(file, standby, force=True)
    assert Registry(standby).authenticate(old) is None
    assert Registry(standby).authenticate(new) == "owner"


def test_without_readable_records_a_restore_warns_that_old_keys_work(state, file):
    back_up(state, file)
    (state / "registry.sqlite").write_bytes(b"Damaged." * 1000)
    said = " ".join(restore(file, state, force=True))
    assert "its old key works again. Run `encoderguard arbitrator keys rotate" in said
    assert len(rows_of(state)["entries"]) == 5


def test_another_arbitrators_keys_are_not_taken_over(state, file, tmp_path):
    Registry(state).bind_to_public_key(Signer(Secret.read(state / SECRET_FILE)).public_key_sha256)
    back_up(state, file)
    other = Registry(tmp_path / "other")
    other.bind_to_public_key("0" * 64)
    key = other.create_party("owner")
    restore(file, tmp_path / "other", force=True)
    assert Registry(tmp_path / "other").authenticate(key) is None


def test_every_restore_stays_on_record_and_deals_new_secrets_to_new_entries_alone(
    state, file, tmp_path
):
    back_up(state, file)
    kept, seen = secret_of(state, "owner", 1), set()
    for count in (1, 2, 3):
        seen |= {secret_of(state, "owner", 2), secret_of(state, "a lost party", 1)}
        restore(file, state, force=True)
        assert len(restores_of(state)) == count
        assert secret_of(state, "owner", 1) == kept
        assert secret_of(state, "owner", 2) not in seen
        assert secret_of(state, "a lost party", 1) not in seen
    back_up(state, file)
    restore(file, tmp_path / "new")
    assert restores_of(tmp_path / "new")[:-1] == restores_of(state)


def test_a_restore_that_only_the_replaced_records_know_changes_no_secret(state, file, tmp_path):
    back_up(state, file)
    restore(file, standby := tmp_path / "standby")
    registry = Registry(state)
    first = registry.get("owner", schemas.Enrolment, REGISTRATION.enrolment)
    registry.add("owner", first.model_copy(update={"id": new_id(schemas.Enrolment), "number": 2}))
    back_up(state, file)
    restore(file, standby, force=True)
    assert secret_of(standby, "owner", 2) == secret_of(state, "owner", 2)


def test_a_backup_holds_no_suspects_key_and_its_open_claim_can_be_resumed(state, file, tmp_path):
    claim = add_claim(Registry(state), schemas.RemoteSuspect(url="http://127.0.0.1"))
    SuspectKeys(state).save(claim.id, "sk-theirs")
    back_up(state, file)
    with ZipFile(file) as archive:
        archive.extractall(tmp_path / "unzipped")
    assert not files_holding("sk-theirs", tmp_path / "unzipped")
    restore(file, state, force=True)
    restored = Registry(state).get("owner", schemas.Claim, claim.id)
    assert restored.status == "failed"
    assert restored.resumable
    assert not files_holding("sk-theirs", state)


def test_a_dataset_that_is_deleted_during_a_backup_is_deleted_in_it(
    state, database, file, tmp_path, monkeypatch
):
    registry, files_of = Registry(state, database), backups._files_of

    def deleting_after_the_listing(*arguments):
        listed = list(files_of(*arguments))
        with registry.records("owner") as records:
            (dataset,) = records.all(schemas.Dataset)
            (state / "uploads" / dataset.id).unlink()
            records.update(dataset, deleted_at=schemas.now())
        return listed

    monkeypatch.setattr(backups, "_files_of", deleting_after_the_listing)
    back_up(state, file, database)
    restore(file, tmp_path / "new")
    ((_, dataset),) = Registry(tmp_path / "new").entries_of_all_parties(schemas.Dataset)
    assert dataset.deleted_at


def test_an_arbitrator_that_has_never_served_is_backed_up(file, tmp_path):
    assert not has_arbitrator(tmp_path / "first")
    key = Registry(tmp_path / "first").create_party("acme")
    back_up(tmp_path / "first", file)
    restore(file, tmp_path / "new")
    assert Registry(tmp_path / "new").authenticate(key) == "acme"


def test_records_without_their_secret_are_not_backed_up(state, file):
    (state / SECRET_FILE).unlink()
    with pytest.raises(EncoderGuardError, match=r"There is no file .*secret\.json"):
        back_up(state, file)
    assert not file.exists()


def test_an_empty_registry_beside_uploads_is_not_backed_up(state, file):
    (state / "registry.sqlite").unlink()
    with pytest.raises(EncoderGuardError, match="its registry is empty"):
        back_up(state, file)


@pytest.mark.parametrize("name", ["arbitrator", "worker-2"])
def test_a_restore_is_refused_while_a_server_or_worker_runs(state, file, name):
    back_up(state, file)
    with holding_name(state, name), pytest.raises(EncoderGuardError, match=f"'{name}' is running"):
        restore(file, state, force=True)
    assert restores_of(state) == []


@pytest.mark.parametrize(
    ("member", "content", "cause"),
    [
        *(
            (name, b"", "no file of an arbitrator")
            for name in ("../x", "/x", "uploads/../../x", "uploads/..\\x", "ledger.sqlite")
        ),
        ("registry.sqlite-wal", b"", "no file of an arbitrator"),
        ("secret.json", None, "lacks arbitrator/secret.json"),
        ("secret.json", Secret(key="22" * 32).to_bytes(), "not the one"),
        ("registry.sqlite", b"Damaged." * 1000, "not a database"),
        ("registry.sqlite", b"", "lacks arbitrator/registry.sqlite"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_backup_is_refused_and_changes_nothing(state, file, member, content, cause):
    Registry(state).bind_to_public_key(Signer(Secret.read(state / SECRET_FILE)).public_key_sha256)
    back_up(state, file)
    before = rows_of(state)
    with pytest.raises(EncoderGuardError, match=cause):
        restore(rewritten(file, {f"arbitrator/{member}": content}), state, force=True)
    assert restores_of(state) == []
    assert rows_of(state) == before


def test_a_failed_restore_into_an_empty_folder_cannot_be_started(state, file, tmp_path):
    back_up(state, file)
    limit = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (10_000, 10_000))"
    with restoring_process(limit, file, tmp_path / "new", stderr=subprocess.PIPE) as process:
        assert "File too large" in process.stderr.read().splitlines()[-1]
    with pytest.raises(EncoderGuardError, match="has not finished"):
        Registry(tmp_path / "new")
    restore(file, tmp_path / "new")
    assert uploads_of(tmp_path / "new") == uploads_of(state)


def restoring_process(setup, file, state, **options):
    code = "import sys, pathlib; from tests.harness.arbitrator_backups import restore; "
    code += f"{setup}; restore(*map(pathlib.Path, sys.argv[1:]), force=True)"
    return running([sys.executable, "-c", code, file, state], cwd=FIXTURES.parents[1], **options)


@pytest.mark.parametrize("renames", range(10))
def test_an_interrupted_restore_cannot_be_started_and_loses_nothing(
    state, file, tmp_path, monkeypatch, renames
):
    registry = Registry(state)
    back_up(state, file)
    key, claim, done = registry.rotate_key("owner"), add_claim(registry), []
    crashed = shutil.copytree(state, tmp_path / "crashed")  # Its newest records are in its WAL.

    def rename(source, target):
        if len(done) == renames:
            raise KeyboardInterrupt
        done.append(source.replace(target))
        return target

    with monkeypatch.context() as patch:
        patch.setattr(Path, "rename", rename)
        with pytest.raises(KeyboardInterrupt):
            restore(file, crashed, force=True)
    for use in (partial(Registry, crashed), partial(back_up, crashed, tmp_path / "second.zip")):
        with pytest.raises(EncoderGuardError, match="has not finished"):
            use()

    restore(file, crashed, force=True)
    assert Registry(crashed).authenticate(key) == "owner"
    assert uploads_of(crashed) == uploads_of(state)
    aside = min(crashed.glob("replaced-*"))
    assert Registry(aside).get("owner", schemas.Claim, claim.id) == claim
    assert uploads_of(aside) == uploads_of(state)


def test_the_first_format_of_backup_restores_with_its_verdict_and_secrets(tmp_path):
    restore(FIXTURES / "arbitrator-backup-1.zip", tmp_path)
    verdict = json.loads((FIXTURES / "verdict-5/verdict.json").read_text())
    claim = Registry(tmp_path).get("owner", schemas.Claim, verdict["claim"])
    assert json.loads(claim.result.to_bytes()) == verdict
    assert secret_of(tmp_path, "owner", 1) == Secret.read(tmp_path / SECRET_FILE)
    assert secret_of(tmp_path, "owner", 2).key[:16] == "8da9b8498a5642f2"


def test_backups_need_no_torch():
    code = "import sys, arbitrator.storage.backups; print('torch' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "False\n"
