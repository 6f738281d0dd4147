"""`register` and `enrol` keep what is issued only once, and a later run finishes from it."""

import json
import shutil
import signal
import stat
import tarfile
import threading
from contextlib import contextmanager
from pathlib import Path

import httpx
import numpy as np
import pytest

from encoderguard import load_encoder, load_images
from encoderguard.fingerprint.detection.outcomes import DetectionSettings
from encoderguard.fingerprint.draft import FingerprintDraft
from encoderguard.storage.files import exclusive_use
from tests.harness.arbitration import FIXTURES, QUICK, Party, competitor_serving
from tests.harness.disks import contents_of, files_limited_to, limit_files_to
from tests.harness.processes import ENCODERGUARD, running, server
from tests.harness.relay import relay
from workbench.operations.pending import PendingRecord
from workbench.operations.registration_file import RegistrationFile

OUT, PENDING = Path("out/registration.json"), Path("out/registration.json.pending")
NO_LIMIT = 1 << 40


@pytest.fixture(scope="module")
def arbitrator(tmp_path_factory):
    state = tmp_path_factory.mktemp("arbitrator")
    with server("arbitrator", "serve", "--state", state) as process:
        process.state = state
        yield process


@pytest.fixture(scope="module")
def images(tmp_path_factory):
    path = tmp_path_factory.mktemp("images") / "images.npy"
    np.save(path, np.stack(list(load_images("sample[:80]"))))
    return path


class Owner:
    """A party behind a relay, which records what the arbitrator issues and can add a fault."""

    def __init__(self, party, bundle, images):
        self.party, self.issued, self.after_issue = party, [], lambda: None
        self.loses_replies = False
        self._bundle, self._images = bundle, images

    def intercept(self, path, forward):
        response = forward()
        response.headers.pop("transfer-encoding", None)  # The relay sends a body in one piece.
        if path in ("/v1/registrations", "/v1/enrolments") and response.is_success:
            self.issued.append(response.json())
            self.after_issue()
            if self.loses_replies:
                return None
        return response

    @contextmanager
    def connected(self, url):
        with relay(url, self.intercept) as self.url:
            options = ["--url", self.url, "--key", self.party.key]
            self.register = ["register", self._bundle, "--data", self._images, *options]
            self.register += ["--out", OUT]
            self.enrol = ["enrol", self._images, *QUICK, *options, "--out", "out"]
            yield self

    def assert_has_its_only_key(self, out=OUT):
        assert [each["key"] for each in self.issued] == [RegistrationFile.read(out).mark.key]
        assert stat.S_IMODE(out.stat().st_mode) == 0o600
        assert list(Path().rglob("*.pending")) == []


@pytest.fixture
def owner(cli, arbitrator, bundle, images, request, monkeypatch, tmp_path):
    (home := tmp_path / "home").mkdir()
    monkeypatch.setenv("HOME", str(home))
    party = Party.new(arbitrator, request.node.name[-100:])
    with Owner(party, bundle, images).connected(arbitrator.url) as owner:
        yield owner


def interrupted(cli, monkeypatch, *command):
    with monkeypatch.context() as patch:
        patch.setattr(FingerprintDraft, "mark", lambda *_: signal.raise_signal(signal.SIGINT))
        return cli.run(*command)


@pytest.fixture
def unfinished(cli, owner, monkeypatch):
    """An owner who pressed Ctrl-C while the mark was computed from the key."""
    owner.stopped = interrupted(cli, monkeypatch, *owner.register)
    return owner


@pytest.mark.slow
def test_the_same_command_finishes_an_interrupted_registration(cli, unfinished, bundle):
    assert unfinished.stopped.status == 130
    assert f"kept in {PENDING}. Run the same command again to" in unfinished.stopped.err
    assert stat.S_IMODE(PENDING.stat().st_mode) == 0o600
    finished = cli.json(*unfinished.register)
    unfinished.assert_has_its_only_key()
    assert RegistrationFile.read(OUT).mark.basis.sha256 == finished["basis_sha256"]
    verdict = cli.json("claim", OUT, bundle, *unfinished.party.options)
    assert verdict["counts"]["registrations"] == 1


def test_an_unfinished_registration_is_never_replaced(cli, unfinished, arbitrator, bundle):
    kept, stranger = PENDING.read_bytes(), Party.new(arbitrator, "stranger")
    for other, cause in [
        (["--level", 0.02], "with other inputs or options"),
        (["--slots", 7], "with other inputs or options"),
        (["--embedding-only"], "with other inputs or options"),
        (["--shadow", bundle], "with other inputs or options"),
        (["--no-fingerprint"], "with other inputs or options"),
        (["--data", "sample[1:81]"], "with other inputs or options"),
        (["--key", stranger.key], "does not know the unfinished registration_"),
    ]:
        assert cause in cli.refusal(*unfinished.register, *other, "--force")
    assert "holds no enrolment" in cli.refusal(*unfinished.enrol, "--finish", PENDING)
    assert PENDING.read_bytes() == kept


def test_a_registration_can_be_finished_elsewhere_and_with_other_limits(cli, unfinished):
    other = ["--finish", PENDING, "--out", "elsewhere.json", "--min-cosine", 0.9999]
    assert cli.json(*unfinished.register, *other)["cost"]["cosine"] >= 0.9999
    unfinished.assert_has_its_only_key(Path("elsewhere.json"))


def test_a_registration_with_shadows_and_no_pixels_is_finished_as_one(
    cli, owner, other_bundle, monkeypatch
):
    register = [*owner.register, "--embedding-only", "--shadow"]
    interrupted(cli, monkeypatch, *register, other_bundle)
    moved = shutil.copytree(other_bundle, Path("moved").resolve())
    finished = cli.json(*register, moved)
    owner.assert_has_its_only_key()
    assert finished["shadow_sources"] == [str(moved)]
    assert finished["needs_images"] is False


def test_a_basis_of_version_1_is_finished_with_its_own_readings(cli, owner, monkeypatch):
    with tarfile.open(FIXTURES / "deployment-1.tar.xz") as archive:
        (member,) = [each for each in archive if Path(each.name) == Path("registration.json")]
        basis = RegistrationFile.parse(archive.extractfile(member).read(), "It").mark.basis
    with monkeypatch.context() as earlier:
        earlier.setattr("encoderguard.fingerprint.draft.fit_basis", lambda *_, **__: basis)
        interrupted(cli, monkeypatch, *owner.register)
    assert "The mark is of version 1." in cli.text(*owner.register)
    owner.assert_has_its_only_key()
    registration = RegistrationFile.read(OUT)
    assert registration.mark.basis.sha256 == registration.basis_sha256 == basis.sha256
    assert registration.fingerprint.readings == DetectionSettings().readings
    assert (registration.format_version, registration.mark.format_version) == (3, 2)


def test_a_registration_of_answers_is_finished_only_as_one(cli, owner, arbitrator, monkeypatch):
    register = [*owner.register, "--answers-only"]
    interrupted(cli, monkeypatch, *register)
    assert "with other inputs or options" in cli.refusal(*owner.register)
    stranger = Party.new(arbitrator, "stranger to the answers")
    assert "does not know the unfinished" in cli.refusal(*register, "--key", stranger.key)
    assert cli.json(*register)["answers_only"]
    owner.assert_has_its_only_key()


def test_an_api_is_finished_at_any_address_but_only_with_its_model(
    cli, owner, bundle, other_bundle, monkeypatch
):
    options = [*owner.register[2:], "--upstream-format", "infinity"]
    with competitor_serving(load_encoder(bundle)) as api:
        interrupted(cli, monkeypatch, "register", api.url, *options)
    with competitor_serving(load_encoder(other_bundle)) as api:
        assert "Serve the earlier model to finish" in cli.refusal("register", api.url, *options)
        api.encoder = load_encoder(bundle)
        cli.text("register", api.url, *options)
    owner.assert_has_its_only_key()
    assert RegistrationFile.read(OUT).mark.from_api


def test_no_key_is_asked_for_without_room_for_it(cli, owner, monkeypatch):
    send = httpx.Client.send

    def fill_the_disk_after_the_uploads(client, request, **options):
        response = send(client, request, **options)
        if request.url.path == "/v1/datasets" and request.method == "POST":
            limit_files_to(1000)
        return response

    monkeypatch.setattr(httpx.Client, "send", fill_the_disk_after_the_uploads)
    with files_limited_to(NO_LIMIT):
        assert f"Cannot write {OUT}: File too large." in cli.refusal(*owner.register)
    assert owner.issued == []
    assert not Path("out").exists()


def test_the_key_outlasts_a_disk_that_fills_before_the_file_is_written(cli, owner, monkeypatch):
    cost = FingerprintDraft.cost
    with monkeypatch.context() as patch, files_limited_to(NO_LIMIT):
        patch.setattr(FingerprintDraft, "cost", lambda *both: limit_files_to(0) or cost(*both))
        assert f"Cannot write {OUT}: File too large." in cli.refusal(*owner.register)
    cli.text(*owner.register)
    owner.assert_has_its_only_key()


def test_the_key_goes_home_if_its_folder_is_taken_away(cli, owner):
    owner.after_issue = lambda: shutil.rmtree("out") or Path("out").touch()
    failed = cli.run(*owner.register)
    (kept,) = Path.home().iterdir()
    assert failed.status == 2
    assert f"again with --finish {kept} to" in failed.err
    assert owner.issued[0]["key"] not in failed.err
    assert stat.S_IMODE(kept.stat().st_mode) == 0o600
    Path("out").unlink()
    cli.text(*owner.register, "--finish", kept)
    owner.assert_has_its_only_key()


def test_a_run_that_can_write_nowhere_waits_with_the_key(cli, owner, monkeypatch):
    owner.after_issue = lambda: limit_files_to(0)
    monkeypatch.setattr("workbench.operations.pending.sleep", lambda _: limit_files_to(NO_LIMIT))
    with files_limited_to(NO_LIMIT):
        assert "This run waits until you do." in cli.run(*owner.register).err
    owner.assert_has_its_only_key()


def test_ctrl_c_waits_for_a_key_that_is_on_its_way(cli, owner):
    owner.after_issue = lambda: signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
    assert cli.run(*owner.register).status == 130
    cli.text(*owner.register)
    owner.assert_has_its_only_key()


@pytest.mark.slow
def test_the_key_outlasts_kill(cli, owner):
    with running([*ENCODERGUARD, *owner.register]) as process:
        owner.after_issue = process.terminate
        assert process.wait(300) == -signal.SIGTERM
    cli.text(*owner.register)
    owner.assert_has_its_only_key()


@pytest.mark.slow
def test_kill_9_before_the_reply_is_told_to_the_next_run(cli, owner):
    with running([*ENCODERGUARD, *owner.register]) as process:
        owner.after_issue = process.kill
        assert process.wait(300) == -signal.SIGKILL
    again = cli.run(*owner.register)
    assert "may count as a try" in again.err
    assert RegistrationFile.read(OUT).mark.key == owner.issued[1]["key"]


def test_a_lost_reply_is_said_to_be_a_try(cli, owner):
    owner.loses_replies = True
    assert "may have counted this registration as a try" in cli.refusal(*owner.register)
    assert not Path("out").exists()


def test_a_second_run_for_the_same_file_is_refused(cli, owner):
    with exclusive_use(OUT.parent, f"run for {OUT.name}"):
        assert "Another run for registration.json" in cli.refusal(*owner.register)


def test_an_enrolment_outlasts_a_failed_download_and_so_does_the_earlier_one(cli, owner):
    cli.text(*owner.enrol)
    earlier = contents_of(Path("out"))
    owner.after_issue = lambda: limit_files_to(10_000)
    with files_limited_to(NO_LIMIT):
        refusal = cli.refusal(*owner.enrol, "--force")
    assert "Cannot write out/training-set.zip: File too large." in refusal
    assert contents_of(Path("out")).items() >= earlier.items()
    finished = cli.json(*owner.enrol, "--force")
    assert [each["id"] for each in owner.issued[1:]] == [finished["id"]]
    assert len(load_images(finished["training_set"])) == len(owner.issued[1]["training"])
    assert contents_of(Path("out")).keys() == earlier.keys()


@pytest.mark.parametrize(
    "name", ["pending-1/enrolment", "pending-1/registration", "registration-6/registration"]
)
def test_every_format_opens_whole(name):
    path = FIXTURES / f"{name}.json.pending"
    assert json.loads(PendingRecord.read(path).to_bytes()) == json.loads(path.read_bytes())
