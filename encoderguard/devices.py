"""The devices that torch computes on: what `--device` means, and how a GPU is set up."""

import logging
import os
import platform
import re
import warnings
from functools import cache
from pathlib import Path

import torch
from torch.nn import functional

from encoderguard.cpu_quota import apply_cpu_quota
from encoderguard.errors import EncoderGuardError, summarise_error

logger = logging.getLogger(__name__)

_INSTALL_ADVICE = "Install a driver and a build of PyTorch that suit the GPU, or use --device cpu."


def resolve_device(name: str = "auto") -> torch.device:
    """Return the device that `--device` names, and set this process up to compute on it.

    `auto` is CUDA where a GPU works, and otherwise the CPU. A GPU that is asked for by name is
    refused if it is missing or does not work. Every command and every function of the Python API
    that takes a device calls this before it computes.
    """
    if not re.fullmatch(r"auto|cpu|cuda(:(0|[1-9][0-9]?))?", name):
        raise EncoderGuardError(f"Unknown device {name!r}. Use auto, cpu, cuda or cuda:N.")
    apply_cpu_quota()
    device = _automatic_device() if name == "auto" else torch.device(name)
    if device.type == "cuda":
        _require_working_gpu(device)
        _make_cuda_exact()
    return device


def onnx_cuda_options(device: torch.device) -> dict[str, str]:
    """Return the options with which ONNX Runtime's CUDA provider computes as torch does here."""
    # The default search times the convolutions' algorithms, so two starts could choose differently.
    return {
        "device_id": str(device.index or 0),
        "use_tf32": "0",
        "cudnn_conv_algo_search": "HEURISTIC",
    }


def device_name(device: torch.device) -> str:
    """Return the maker's name for a GPU or CPU, to print beside a measurement."""
    if device.type == "cuda":
        return torch.cuda.get_device_name(device)
    cpuinfo = Path("/proc/cpuinfo")
    named = cpuinfo.exists() and re.search(r"model name\s*: (.+)", cpuinfo.read_text())
    return re.sub(r"\((R|TM)\)", "", named[1]) if named else platform.processor() or "a CPU"


@cache
def _automatic_device() -> torch.device:
    """Return the first GPU if it works, and otherwise the CPU. A faulty GPU gets one warning."""
    if not torch.cuda.device_count():
        return torch.device("cpu")
    if fault := _trial_fault(gpu := torch.device("cuda")):
        logger.warning("The GPU does not work, so the CPU is used: %s. %s", fault, _INSTALL_ADVICE)
        return torch.device("cpu")
    return gpu


def _require_working_gpu(device: torch.device) -> None:
    if (device.index or 0) >= (count := torch.cuda.device_count()):
        advice = "Use --device cpu."
        if count:
            advice = f"The last one is cuda:{count - 1}."
        elif not torch.backends.cuda.is_built():
            advice = "Install a build of PyTorch that has CUDA, or use --device cpu."
        raise EncoderGuardError(f"This machine has no CUDA device '{device}'. {advice}")
    if fault := _trial_fault(device):
        raise EncoderGuardError(f"The GPU '{device}' does not work: {fault}. {_INSTALL_ADVICE}")


@cache
def _trial_fault(device: torch.device) -> str | None:
    """Run a small convolution and a matrix product on a GPU, and return why they fail, if they do.

    torch counts a GPU even if its driver, or the card itself, is too old for this build.
    """
    # cuBLAS repeats its results only with a fixed workspace, which is read at the first product.
    os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
    try:
        # torch warns at length of a card that is too old, and then fails with the same news.
        with warnings.catch_warnings(action="ignore"):
            image = torch.ones(1, 1, 4, 4, device=device)
            features = functional.conv2d(image, image[..., :3, :3])[0, 0]
            (features @ features).sum().item()  # Reading the result waits for the kernels.
    except Exception as error:
        # The lines after the first are advice on debugging CUDA programs.
        return summarise_error(RuntimeError(str(error).strip().partition("\n")[0])).rstrip(".")
    return None


def _make_cuda_exact() -> None:
    """Make CUDA compute in full fp32, with algorithms that give the same result every time."""
    # TF32 rounds the inputs of a product to ten bits, far outside the tolerance of fp32.
    torch.backends.cudnn.allow_tf32 = False
    torch.backends.cuda.matmul.allow_tf32 = False
    torch.backends.cudnn.benchmark = False
    torch.backends.cudnn.deterministic = True
    if not torch.are_deterministic_algorithms_enabled():
        # A layer with no deterministic algorithm still runs, and torch's warning names it.
        torch.set_deterministic_debug_mode("warn")
        torch.utils.deterministic.fill_uninitialized_memory = False  # type: ignore[attr-defined]
    # In that mode this kernel for attention would keep its faster gradient, which varies.
    torch.backends.cuda.enable_mem_efficient_sdp(False)
