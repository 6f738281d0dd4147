"""Functions in child processes: their results, progress and failures."""

import os
import signal
import sys
from functools import partial
from pathlib import Path

import pytest

from encoderguard.errors import EncoderGuardError
from encoderguard.run_options import RunOptions
from encoderguard.storage.files import write_atomically
from tests.harness.disks import limit_files_to
from workbench.runtime.processes import Children


@pytest.fixture
def children(tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parents[2]))  # For this module's functions.
    with Children(tmp_path, threads=1) as group:
        yield group


def count_to(total, run):
    print("Output that is not a result.")
    for done in range(1, total + 1):
        run.progress("Counting", done, total)
    return {"total": total}


def say_and_be_ready(text, on_ready):
    print(text, flush=True)
    on_ready("http://127.0.0.1")


def fill_the_disk_and_write(path, run):
    sys.dont_write_bytecode = True
    limit_files_to(0)
    run.progress("Writing", 1, 1)
    write_atomically(path, b"result")


def fail(error, run):
    raise error


def die(run):
    os.kill(os.getpid(), signal.SIGKILL)


def test_the_parent_gets_the_result_and_all_progress(children, tmp_path):
    reports = []
    run = RunOptions(progress=lambda *report: reports.append(report))
    child = children.start("count", partial(count_to, 3), run)
    assert child.result() == {"total": 3}
    assert reports == [("Counting", done, 3) for done in (1, 2, 3)]
    assert "Counting: 3/3" in (tmp_path / "count.log").read_text()


def test_a_failed_write_reaches_the_parent_even_if_the_log_fails_too(children, tmp_path):
    child = children.start("job", partial(fill_the_disk_and_write, tmp_path / "out"), RunOptions())
    with pytest.raises(EncoderGuardError, match=r"Cannot write .*/out: File too large"):
        child.result()


@pytest.mark.parametrize(
    ("call", "cause", "logs_a_traceback"),
    [
        (partial(fail, EncoderGuardError("No such image.")), "No such image.", False),
        (partial(fail, ValueError("a fault of ours")), "a fault of ours", True),
        (die, "Signal 9.", False),
    ],
)
def test_a_failure_names_the_child_its_cause_and_its_log(
    children, tmp_path, call, cause, logs_a_traceback
):
    with pytest.raises(EncoderGuardError, match=rf"The job process stopped: .*{cause}.*job\.log"):
        children.start("job", call, RunOptions()).result()
    assert ("Traceback" in (tmp_path / "job.log").read_text()) == logs_a_traceback
