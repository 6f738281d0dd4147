"""Two pretend CUDA devices, which compute on the CPU and keep CUDA's rules about devices.

A tensor is on a pretend GPU if its storage carries that device as a label. Each call of a torch
function is intercepted: it fails where CUDA would, runs on the CPU, and labels its results.
Kernels, their rounding, memory and speed are not imitated.
"""

import threading
from contextlib import contextmanager

import pytest
import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from encoderguard import devices

CPU = torch.device("cpu")
GPU_COUNT = 2

# CUDA lets these take tensors from several devices.
_ACROSS_DEVICES = {
    "copy_",
    "_has_compatible_shallow_copy_type",
    "expand_as",
    "reshape_as",
    "view_as",
}


def _tensors_in(value):
    if isinstance(value, Tensor):
        return [value]
    if isinstance(value, dict):
        value = list(value.values())
    is_sequence = isinstance(value, list | tuple)
    return [tensor for item in value for tensor in _tensors_in(item)] if is_sequence else []


def _device_of(tensor):
    return getattr(tensor.untyped_storage(), "pretend_device", tensor.device)


def _placed(result, device):
    if device.type == "cuda":
        for tensor in _tensors_in(result):
            tensor.untyped_storage().pretend_device = device
    return result


def _with_index(device):
    device = torch.device(device)
    return torch.device("cuda", device.index or 0) if device.type == "cuda" else device


def _common_device(name, args, kwargs):
    """Return the device that a function computes on, and refuse tensors from two."""
    tensors = _tensors_in((args, kwargs))
    if name in _ACROSS_DEVICES or name.startswith("new_"):
        return _device_of(tensors[0])
    if name in ("__getitem__", "__setitem__"):
        # An index may be on the CPU, and a value is copied unless the index has a tensor.
        indices = _tensors_in(args[1])
        values = _tensors_in(args[2:]) if indices else []
        tensors = [args[0], *values, *(each for each in indices if _device_of(each) != CPU)]
    # A single number on the CPU goes with any device.
    found = {_device_of(each) for each in tensors if each.ndim or _device_of(each) != CPU}
    if len(found) > 1 and any(device.type == "cuda" for device in found):
        raise RuntimeError(f"{name} got tensors on several devices: {sorted(map(str, found))}")
    return found.pop() if found else CPU


def _moved(tensor, *args, **kwargs):
    """Imitate `Tensor.to`."""
    if args and isinstance(args[0], Tensor):
        args = (_device_of(args[0]), args[0].dtype, *args[1:])
    if args and isinstance(args[0], str | torch.device):
        kwargs |= dict(zip(("device", "dtype", "non_blocking"), args, strict=False))
        args = ()
    source = _device_of(tensor)
    target = _with_index(kwargs.pop("device", None) or source)
    kwargs["copy"] = kwargs.get("copy", False) or target != source
    result = tensor.to(*args, **kwargs)
    return result.to(target) if target.type == "meta" else _placed(result, target)


def _attribute(getter, tensor):
    name, device = getter.__self__.__name__, _device_of(tensor)
    answers = {"device": device, "is_cuda": device.type == "cuda", "is_cpu": device == CPU}
    return answers[name] if name in answers else _placed(getter(tensor), device)


def _require_one_layout(weights, gradients, averages, squares, *_):
    """Refuse what CUDA's fused optimiser refuses: a weight whose state is laid out otherwise."""
    for tensors in zip(weights, gradients, averages, squares, strict=True):
        if len({each.squeeze().stride() for each in tensors}) > 1:
            raise RuntimeError("A weight, its gradient and its averages differ in layout on cuda")


class _CudaRules(TorchFunctionMode):
    def __torch_function__(self, function, types, args=(), kwargs=None):
        name, kwargs = function.__name__, dict(kwargs or {})
        if name in ("__set__", "_parse_to", "device"):
            return function(*args, **kwargs)
        if name == "__get__":
            return _attribute(function, *args)
        if name in ("to", "type_as"):
            return _moved(*args, **kwargs)
        if name in ("cpu", "cuda"):
            return _moved(args[0], name)
        kwargs.pop("pin_memory", None)
        if kwargs.get("device") is None:
            device = _common_device(name, args, kwargs)
        elif (device := _with_index(kwargs["device"])).type == "cuda":
            kwargs["device"] = CPU
            if name == "as_tensor":  # It would share, and so relabel, its argument's storage.
                return _moved(function(*args, **kwargs), device)
        if device.type == "cuda":
            if name in ("numpy", "__array__"):
                raise TypeError(f"A tensor on {device} cannot become an array. Copy it to the CPU.")
            if kwargs.get("generator") is not None:
                raise RuntimeError(f"{name} got a generator of the CPU for a tensor on {device}")
            if name == "_fused_adamw_":
                _require_one_layout(*args)
        return _placed(function(*args, **kwargs), device)


def forget_gpus():
    """Make `resolve_device` look at the machine afresh."""
    devices._automatic_device.cache_clear()
    devices._trial_fault.cache_clear()


@contextmanager
def pretend_gpus():
    """Give this thread, and each that starts within the block, the devices cuda:0 and cuda:1."""
    start = threading.Thread.start

    def start_under_the_rules(thread):
        run = thread.run

        def run_under_the_rules():
            with _CudaRules():
                run()

        thread.run = run_under_the_rules
        start(thread)

    with pytest.MonkeyPatch.context() as patch, _CudaRules():
        patch.setattr(threading.Thread, "start", start_under_the_rules)
        patch.setattr(torch.cuda, "device_count", lambda: GPU_COUNT)
        patch.setattr(torch.cuda, "get_device_name", lambda device=None: "a pretend GPU")
        patch.setattr(torch.cuda, "default_generators", (torch.default_generator,) * GPU_COUNT)
        forget_gpus()
        try:
            yield
        finally:
            forget_gpus()
