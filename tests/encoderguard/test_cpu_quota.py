"""The default threads on a host of eight cores, in a container that is allowed fewer."""

import builtins
import io
import os

import psutil
import pytest
import torch
from threadpoolctl import threadpool_info, threadpool_limits

from encoderguard import load_encoder
from encoderguard.cpu_quota import apply_cpu_quota
from service.engines.selection import prepare_device, start_engine
from service.settings import EngineSettings
from tests.harness.samples import linear_onnx_bundle

CORES = 8
QUOTA_FILES = {
    "cgroup v1": {"cpu/cpu.cfs_quota_us": "250000\n", "cpu/cpu.cfs_period_us": "100000\n"},
    "cgroup v2": {"cpu.max": "250000 100000\n"},
    "no quota": {"cpu.max": "max 100000\n"},
}


@pytest.fixture
def container(request, monkeypatch):
    """Show this process the files of a container with two and a half cores, on a larger host."""
    files = QUOTA_FILES[getattr(request, "param", "cgroup v2")]
    files = {f"/sys/fs/cgroup/{name}": text for name, text in files.items()}
    exists, open_file = os.path.exists, open

    def exists_in_container(path):
        return path in files if str(path).startswith("/sys/fs/cgroup/") else exists(path)

    def open_in_container(path, *arguments, **options):
        return io.StringIO(files[path]) if path in files else open_file(path, *arguments, **options)

    monkeypatch.setattr(os.path, "exists", exists_in_container)
    monkeypatch.setattr(builtins, "open", open_in_container)
    monkeypatch.setattr(os, "cpu_count", lambda: CORES)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(CORES), raising=False)
    monkeypatch.setattr(psutil, "cpu_count", lambda logical=True: CORES)
    for library in ("OMP", "MKL", "OPENBLAS"):
        monkeypatch.setenv(f"{library}_NUM_THREADS", "")
    threads = torch.get_num_threads()
    with threadpool_limits(CORES):
        torch.set_num_threads(CORES)
        apply_cpu_quota.cache_clear()
        yield
    torch.set_num_threads(threads)


def numpy_threads():
    return {each["num_threads"] for each in threadpool_info() if each["internal_api"] == "openblas"}


@pytest.mark.parametrize(
    ("container", "threads"),
    [("cgroup v1", 3), ("cgroup v2", 3), ("no quota", CORES)],
    indirect=["container"],
)
def test_every_library_and_the_service_keep_to_the_quota(container, threads, tmp_path):
    encoder = load_encoder(linear_onnx_bundle(tmp_path), device="cpu")
    assert torch.get_num_threads() == threads
    assert numpy_threads() <= {threads}  # On macOS NumPy has no OpenBLAS.
    assert encoder.network.session.get_session_options().intra_op_num_threads == threads
    assert start_engine(encoder, EngineSettings(tmp_path)).workers == threads


@pytest.mark.parametrize("variable", ["OMP_NUM_THREADS", "MKL_NUM_THREADS"])
def test_a_variable_of_the_users_stays(container, monkeypatch, variable):
    monkeypatch.setenv(variable, str(CORES))
    apply_cpu_quota()
    assert torch.get_num_threads() == CORES


@pytest.mark.parametrize("threads", [1, 6])
def test_a_number_that_torch_was_given_stays(container, threads):
    torch.set_num_threads(threads)
    apply_cpu_quota()
    assert torch.get_num_threads() == threads


def test_the_threads_option_of_serve_stays(container, tmp_path):
    device = prepare_device(EngineSettings(tmp_path, "cpu", threads=CORES))
    encoder = load_encoder(linear_onnx_bundle(tmp_path), device=device)
    assert start_engine(encoder, EngineSettings(tmp_path)).workers == CORES
