"""Reading the tensors of a PyTorch or safetensors checkpoint, without running any code in it."""

import re
import warnings
from collections import OrderedDict
from collections.abc import Iterator, Mapping
from pathlib import Path
from pickle import UnpicklingError
from typing import Any, TypeAlias

import safetensors.torch
import torch
from torch import Tensor

from encoderguard.encoders.code_files import is_safetensors, is_torchscript_or_pt2
from encoderguard.errors import EncoderError, reported_as
from encoderguard.images.readers.containers import read_start

Tensors: TypeAlias = dict[str, Tensor]
"""Tensors by their dotted names, as in a `state_dict`."""

_MAX_NESTING = 4
_ADVICE = "If you trust it, load it and save model.state_dict() alone, or export it to ONNX."


class _Ignored:
    def __init__(self, *_: object) -> None: ...

    def __setstate__(self, _: object) -> None: ...


class _PlainDictionary:
    def __new__(cls, *_: object) -> Any:
        return OrderedDict()


# Training scripts save their settings beside the weights. These stand in for the settings' types,
# so that none of them is imported or called.
_STAND_INS = {
    _Ignored: """
        argparse.Namespace types.SimpleNamespace typing.Any builtins.dict builtins.list
        builtins.int builtins.float builtins.str builtins.bool builtins.range
        datetime.datetime datetime.timedelta pathlib.PosixPath pathlib.WindowsPath
        pathlib._local.PosixPath pathlib._local.WindowsPath numpy.dtype numpy.ndarray
        numpy.core.multiarray.scalar numpy.core.multiarray._reconstruct
        numpy._core.multiarray.scalar numpy._core.multiarray._reconstruct
        omegaconf.dictconfig.DictConfig omegaconf.listconfig.ListConfig omegaconf.nodes.AnyNode
        omegaconf.base.Metadata omegaconf.base.ContainerMetadata
        pytorch_lightning.callbacks.model_checkpoint.ModelCheckpoint
        pytorch_lightning.callbacks.early_stopping.EarlyStopping
    """,
    _PlainDictionary: """
        collections.defaultdict easydict.EasyDict yacs.config.CfgNode
        pytorch_lightning.utilities.parsing.AttributeDict
        lightning_fabric.utilities.data.AttributeDict lightning.fabric.utilities.data.AttributeDict
    """,
}


def read_checkpoint(path: Path) -> dict[str, Tensors]:
    """Return each dictionary of tensors in a checkpoint, with floating-point tensors as float32.

    The keys are dotted paths, such as `state_dict.`, or the empty string for the top level.
    """
    with reported_as(EncoderError, f"{path} is damaged, or is not a checkpoint"):
        if read_start(path, 24).startswith(b"version https://git-lfs"):
            raise EncoderError(f"{path} is a Git LFS pointer. Fetch the file with `git lfs pull`.")
        content = safetensors.torch.load_file(path) if is_safetensors(path) else _unpickle(path)
    found = dict(_dictionaries(content, "", _MAX_NESTING))
    if not found:
        raise EncoderError(f"{path} holds no named tensors. {_ADVICE}")
    return found


def _unpickle(path: Path) -> object:
    if is_torchscript_or_pt2(path):
        raise EncoderError(f"{path} is TorchScript or a .pt2, which holds code. {_ADVICE}")
    stand_ins: list[Any] = [(k, name) for k, names in _STAND_INS.items() for name in names.split()]
    try:
        with (
            torch.serialization.safe_globals(stand_ins),
            warnings.catch_warnings(action="ignore"),
            path.open("rb") as file,  # Given a path, torch might go by a misleading suffix.
        ):
            return torch.load(file, map_location="cpu", weights_only=True)
    except UnpicklingError as error:
        # torch's own message advises unsafe loading.
        if refused := re.search(r"GLOBAL (\S+)", str(error)):
            cause = f"holds a {refused[1]}, and loading that could run code"
        else:
            cause = "is not a checkpoint that can be loaded safely"
        raise EncoderError(f"{path} {cause}. {_ADVICE}") from None


def _dictionaries(content: object, prefix: str, depth: int) -> Iterator[tuple[str, Tensors]]:
    if not isinstance(content, Mapping) or not depth:
        return
    named = {key: value for key, value in content.items() if isinstance(key, str)}
    if tensors := {key: value for key, value in named.items() if isinstance(value, Tensor)}:
        yield prefix, {key: _as_float32(tensor) for key, tensor in tensors.items()}
    for key, value in named.items():
        yield from _dictionaries(value, f"{prefix}{key}.", depth - 1)


def _as_float32(tensor: Tensor) -> Tensor:
    return tensor.detach().float() if tensor.is_floating_point() else tensor
