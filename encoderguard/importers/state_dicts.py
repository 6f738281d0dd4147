"""Reading the tensors of a PyTorch or safetensors checkpoint, without running any code in it."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeAlias

import safetensors.torch
from torch import Tensor

from encoderguard.encoders.code_files import is_safetensors
from encoderguard.errors import EncoderError, reported_as
from encoderguard.images.readers.containers import read_start
from encoderguard.importers.pickles import ADVICE, load_pickle

Tensors: TypeAlias = dict[str, Tensor]
"""Tensors by their dotted names, as in a `state_dict`."""

_MAX_NESTING = 4
# torch.compile, activation checkpointing and FSDP each wrap a module in a step such as these.
_WRAPPER = re.compile(r"(?<![^.])(_orig_mod|_\w+_wrapped_module)\.")


@dataclass(frozen=True)
class Checkpoint:
    """The tensors in a checkpoint, with what the file says of the network that they belong to."""

    dictionaries: dict[str, Tensors]
    """Each dictionary of tensors by its dotted path, such as `state_dict.`, or "" for the top."""
    modules: frozenset[str]
    """The dotted paths of the modules, with or without weights, if `state_dict()` noted them."""
    architecture: str | None
    """The name under `arch`, where timm's and PyTorch's training scripts save one."""


def read_checkpoint(path: Path) -> Checkpoint:
    """Read a checkpoint, with floating-point tensors as float32 and no wrappers in their names."""
    with reported_as(EncoderError, f"{path} is damaged, or is not a checkpoint"):
        if read_start(path, 24).startswith(b"version https://git-lfs"):
            raise EncoderError(f"{path} is a Git LFS pointer. Fetch the file with `git lfs pull`.")
        content = safetensors.torch.load_file(path) if is_safetensors(path) else load_pickle(path)
        mappings = dict(_mappings(content, "", _MAX_NESTING))
        modules = frozenset(
            prefix + without_wrappers(module)
            for prefix, mapping in mappings.items()
            for module in getattr(mapping, "_metadata", None) or ()
        )
    found = {prefix: tensors for prefix, each in mappings.items() if (tensors := _tensors(each))}
    if not found:
        raise EncoderError(f"{path} holds no named tensors. {ADVICE}")
    architecture = mappings[""].get("arch")
    return Checkpoint(found, modules, architecture if isinstance(architecture, str) else None)


def without_wrappers(path: str) -> str:
    """Return a dotted path without the steps that wrappers add, such as `_orig_mod`."""
    return _WRAPPER.sub("", f"{path}.").removesuffix(".")


def _mappings(content: object, prefix: str, depth: int) -> Iterator[tuple[str, Mapping[Any, Any]]]:
    if not isinstance(content, Mapping) or not depth:
        return
    yield prefix, content
    for key, value in content.items():
        if isinstance(key, str):
            yield from _mappings(value, f"{prefix}{key}.", depth - 1)


def _tensors(mapping: Mapping[Any, Any]) -> Tensors:
    return {
        without_wrappers(key): value.detach().float() if value.is_floating_point() else value
        for key, value in mapping.items()
        if isinstance(key, str) and isinstance(value, Tensor)
    }
