"""Failed writes: what they say, and what they leave."""

import errno
import pickle
import signal

import numpy as np
import pytest
import safetensors.numpy

from encoderguard.errors import TemporaryWriteError, WriteError
from encoderguard.images.scratch import IN_MEMORY_BYTES, scratch_array
from encoderguard.storage.files import atomic_write, write_atomically, write_together
from encoderguard.storage.interrupts import interrupts_postponed
from encoderguard.storage.temporary import temporary_folder
from tests.harness.disks import contents_of, files_limited_to
from tests.harness.samples import write_files


@pytest.mark.parametrize("values", [100, 100_000], ids=["within a buffer", "beyond a buffer"])
def test_a_failed_write_names_the_file_and_keeps_the_old_one(tmp_path, values):
    (path := tmp_path / "rows.npy").write_bytes(b"old")
    with files_limited_to(200), pytest.raises(WriteError) as raised, atomic_write(path) as file:
        np.save(file, np.ones(values))
    assert str(raised.value).startswith(f"Cannot write {path}: File too large. Make room")
    assert contents_of(tmp_path) == {"rows.npy": b"old"}


def test_a_failed_write_is_still_the_systems_error(tmp_path):
    (tmp_path / "folder").mkdir()
    with pytest.raises(OSError, match="Is a directory") as raised:
        write_atomically(tmp_path / "folder", b"new")
    error = pickle.loads(pickle.dumps(raised.value))
    assert (error.errno, error.filename) == (errno.EISDIR, str(tmp_path / "folder"))


def test_an_input_that_fails_during_a_write_is_not_blamed_on_the_output(tmp_path):
    with pytest.raises(FileNotFoundError), atomic_write(tmp_path / "output") as file:
        file.write((tmp_path / "input").read_bytes())


def test_an_output_may_have_the_longest_name(tmp_path):
    write_atomically(tmp_path / ("n" * 255), b"new")
    assert contents_of(tmp_path) == {"n" * 255: b"new"}


def test_files_that_belong_together_change_together_or_not_at_all(tmp_path):
    write_files(tmp_path, old := {"small": b"old", "large": b"old", "outdated": b"old"})
    new = {tmp_path / "small": b"new", tmp_path / "large": b"new" * 100}
    with files_limited_to(100), pytest.raises(WriteError, match="large: File too large"):
        write_together(new, outdated=[tmp_path / "outdated"])
    assert contents_of(tmp_path) == old
    write_together(new, outdated=[tmp_path / "outdated"])
    assert contents_of(tmp_path) == {"small": b"new", "large": b"new" * 100}


def test_an_array_on_disk_takes_its_room_before_it_is_filled():
    with files_limited_to(1000), pytest.raises(TemporaryWriteError, match="set TMPDIR"):
        scratch_array((IN_MEMORY_BYTES + 1,), np.uint8)


def test_another_librarys_failed_write_names_the_temporary_folder():
    failing = pytest.raises(TemporaryWriteError, match="File too large")
    with files_limited_to(1000), failing, temporary_folder() as folder:
        safetensors.numpy.save_file({"weight": np.ones(1000)}, folder / "model.safetensors")


@pytest.mark.parametrize(("presses", "reaches_the_end"), [(1, True), (2, False)])
def test_only_a_second_ctrl_c_cuts_a_protected_block_short(presses, reaches_the_end):
    ends = []

    def work():
        with interrupts_postponed():
            for _ in range(presses):
                signal.raise_signal(signal.SIGINT)
            ends.append(True)

    with pytest.raises(KeyboardInterrupt):
        work()
    assert bool(ends) == reaches_the_end
