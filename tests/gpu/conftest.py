"""These tests run on a real GPU where torch sees one, and otherwise on a pretend one."""

import os
from pathlib import Path

import pytest
import torch
from torch import nn
from torch.nn.modules.module import register_module_forward_hook
from torch.optim.optimizer import register_optimizer_step_post_hook

from tests.harness import pretend_gpu

HAS_REAL_GPU = torch.cuda.device_count() > 0


def pytest_report_header():
    return f"GPU: {torch.cuda.get_device_name() if HAS_REAL_GPU else 'a pretend one'}"


@pytest.fixture
def default_torch_settings():
    """Start from the settings that using a GPU changes, and return to them afterwards."""

    def reset():
        torch.backends.cudnn.allow_tf32, torch.backends.cudnn.deterministic = True, False
        torch.backends.cuda.enable_mem_efficient_sdp(True)
        torch.set_deterministic_debug_mode("default")

    reset()
    yield
    reset()


@pytest.fixture
def pretend(default_torch_settings, monkeypatch):
    """Pretend GPUs, in this process and in those that it starts."""
    folder = Path(pretend_gpu.__file__).parent
    monkeypatch.setenv("PYTHONPATH", f"{folder}{os.pathsep}{folder.parents[2]}", os.pathsep)
    with pretend_gpu.pretend_gpus():
        yield


@pytest.fixture
def gpu(request, default_torch_settings):
    """The name of the last GPU, on which code that assumes the first one fails."""
    if not HAS_REAL_GPU:
        request.getfixturevalue("pretend")
    return f"cuda:{torch.cuda.device_count() - 1}"


@pytest.fixture
def trained_on():
    """The names of the devices that held a weight which this process has trained."""
    found = set()

    def record(optimiser, *_):
        found.update(str(weight.device) for weight in optimiser.param_groups[0]["params"])

    with register_optimizer_step_post_hook(record):
        yield found


@pytest.fixture
def embedded_on():
    """The names of the devices on which this process has run a convolution on several images."""
    found = set()

    def record(layer, _, output):
        if isinstance(layer, nn.Conv2d) and len(output) > 1:
            found.add(str(output.device))

    with register_module_forward_hook(record):
        yield found
