"""The devices that torch computes on: what `--device` means, and what a device is called."""

import platform
import re
from pathlib import Path

import torch

from encoderguard.errors import EncoderGuardError


def resolve_device(name: str = "auto") -> torch.device:
    """Return the device that `--device` names, and refuse one that this machine lacks.

    `auto` is CUDA where there is a GPU, and otherwise the CPU.
    """
    if name == "auto":
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    if not re.fullmatch(r"cpu|cuda(:(0|[1-9][0-9]?))?", name):
        raise EncoderGuardError(f"Unknown device {name!r}. Use auto, cpu, cuda or cuda:N.")
    device = torch.device(name)
    if device.type == "cuda" and (device.index or 0) >= torch.cuda.device_count():
        raise EncoderGuardError(f"This machine has no CUDA device {name!r}. Use --device cpu.")
    return device


def device_name(device: torch.device) -> str:
    """Return the maker's name for a GPU or CPU, to print beside a measurement."""
    if device.type == "cuda":
        return torch.cuda.get_device_name(device)
    cpuinfo = Path("/proc/cpuinfo")
    named = cpuinfo.exists() and re.search(r"model name\s*: (.+)", cpuinfo.read_text())
    return re.sub(r"\((R|TM)\)", "", named[1]) if named else platform.processor() or "a CPU"
