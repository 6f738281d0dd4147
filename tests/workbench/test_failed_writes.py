"""Commands whose writes really fail: one line with the file and the cause, and nothing lost."""

import gzip
import io
import shutil
import subprocess
import tempfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from encoderguard import load_encoder, load_images
from service.engines.cache import cached
from service.ledger import open_ledger
from tests.harness.disks import contents_of, files_limited_to
from tests.harness.processes import ENCODERGUARD, server
from tests.harness.samples import encode, write_files
from workbench.operations.check.cache import Cache

LIMIT = 10_000


def failure(file):
    return f"Error: Cannot write {file}: File too large. Make room there, and try again."


@pytest.fixture
def images(tmp_path):
    """An `.npy`, which unlike the sample is read without a temporary file."""
    np.save(path := tmp_path / "images.npy", np.stack(list(load_images("sample[:100]"))))
    return path


@pytest.mark.parametrize(
    ("command", "file"),
    [
        ("embed {bundle} {images} --out out/rows.npy", "out/rows.npy"),
        ("train {images} --epochs 1 --out out", "out/checkpoint.pt"),
        ("train {images} --epochs 0 --out out", "out/model.safetensors"),
        ("import {bundle} --out out", "out/model.safetensors"),
        ("launder {bundle} --shuffle --out out", "out/model.safetensors"),
    ],
)
def test_a_failed_output_is_named_and_the_earlier_one_stays(
    cli, bundle, classifier_folder, images, command, file
):
    write_files(out := shutil.copytree(classifier_folder, Path("out")), {"rows.npy": b"earlier"})
    before = contents_of(out)
    arguments = [word.format(bundle=bundle, images=images) for word in command.split()]
    with files_limited_to(LIMIT):
        assert cli.refusal(*arguments, "--force") == failure(file)
    assert contents_of(out) == before


@pytest.mark.parametrize("data", ["images.npz", "images.tar", "images.gz", "images.parquet"])
def test_a_failed_temporary_file_is_not_blamed_on_the_input(cli, bundle, images, data):
    pixels = np.load(images)
    files = {f"{number}.png": encode(image) for number, image in enumerate(pixels)}
    write_files(Path("folder"), files)
    shutil.make_archive("images", "tar", "folder")
    np.savez("images.npz", images=pixels)
    header = b"\0\0\x08\x03" + np.array(pixels.shape[:3], ">u4").tobytes()
    Path("images.gz").write_bytes(gzip.compress(header + pixels[..., 0].tobytes()))
    pq.write_table(pa.table({"image": list(files.values())}), "images.parquet")
    with files_limited_to(LIMIT):
        assert cli.refusal("embed", bundle, data, "--out", "rows.npy") == (
            f"Error: Cannot write a temporary file in {tempfile.gettempdir()}: File too large. "
            "Make room there, or set TMPDIR to another folder."
        )


@pytest.mark.slow
def test_a_theft_goes_on_after_failed_writes_and_pays_once(cli, bundle, classifier_folder, images):
    ledger = open_ledger(Path("state"))
    out = shutil.copytree(classifier_folder, Path("copy"))
    with server("serve", "--encoder", bundle, "--engine", "torch") as service:
        command = ["steal", "--url", service.url, "--key", ledger.create("thief"), "--out", out]
        command += ["--queries", images, "--budget", 100, "--epochs", 1, "--force"]
        with files_limited_to(LIMIT):
            assert cli.refusal(*command).startswith("Error: Cannot write copy/answers/")
        with files_limited_to(20 * LIMIT):
            assert cli.refusal(*command) == failure("copy/checkpoint.pt")
        identity = cli.json(*command)["identity"]
    assert ledger.account("thief").used == 100
    assert load_encoder(out).identity == identity
    assert {path.name for path in out.iterdir()} == {"answers", "encoder.json", "model.safetensors"}


def test_a_model_that_cannot_be_cached_is_served_with_a_warning(tmp_path, caplog):
    with files_limited_to(100):
        assert cached(tmp_path, ["key"], lambda: b"model" * 100) == b"model" * 100
    assert ".v1.engine: File too large." in caplog.text


def test_a_checks_full_cache_warns_once_and_of_no_model(tmp_path, caplog):
    cache = Cache(tmp_path)
    with files_limited_to(100):
        assert [cache.get([key], lambda: b"rows" * 100) for key in "ab"] == [b"rows" * 100] * 2
    (warning,) = caplog.messages
    assert warning.startswith("The next check will embed afresh")


@pytest.fixture
def full_device():
    if not Path("/dev/full").exists():
        pytest.skip("This system has no /dev/full.")
    with Path("/dev/full").open("wb", buffering=0) as device:
        yield device


@pytest.mark.parametrize("command", ["keys create acme", "arbitrator keys create acme --json"])
def test_a_key_that_cannot_be_printed_is_one_line_with_the_fix(full_device, tmp_path, command):
    command = [*ENCODERGUARD, *command.split(), "--state", tmp_path]
    finished = subprocess.run(command, stdout=full_device, stderr=subprocess.PIPE, text=True)
    assert finished.returncode == 2
    assert finished.stderr == (
        "Error: Cannot write standard output: No space left on device. The new key was made, but "
        "is lost. Run `rotate` with the same name to get another.\n"
    )


def test_a_log_on_a_full_disk_stops_no_work(cli, bundle, images, full_device, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr("sys.stderr", io.TextIOWrapper(full_device, write_through=True))
        assert cli.json("embed", bundle, images, "--out", "rows.npy")["images"] == 100


def test_a_mistake_keeps_its_status_if_its_line_cannot_be_written(full_device):
    assert subprocess.run([*ENCODERGUARD, "trian"], stderr=full_device).returncode == 2
