"""Loading a PyTorch pickle's tensors, and skipping the objects beside them with no code run.

torch's `weights_only` loader does the reading. Every class or function that the file names and
that loader does not know gets a placeholder, so the real one is neither imported nor called.
"""

import re
import warnings
import zipfile
from collections import OrderedDict
from collections.abc import Mapping
from pathlib import Path
from pickle import FRAME, UnpicklingError
from typing import Any

import torch

from encoderguard.encoders.code_files import is_torchscript_or_pt2
from encoderguard.errors import EncoderError

ADVICE = "If you trust it, load it and save model.state_dict() alone, or export it to ONNX."
"""What to do with a file whose tensors cannot be read without running code."""

_MAX_ATTEMPTS = 100


class _PickledModelError(Exception):
    """A skipped object is a layer with weights. The argument is the name of the layer's class."""


class _Placeholder(list[object]):
    """Takes the place of an object. It is a list, since torch appends items to nothing else."""

    __hash__ = object.__hash__  # type: ignore[assignment]

    def __init__(self, *_: object) -> None: ...

    def __setstate__(self, state: object) -> None:
        weights = state.get("_parameters") if isinstance(state, Mapping) else None
        if isinstance(weights, Mapping) and any(map(torch.is_tensor, weights.values())):
            raise _PickledModelError(type(self).__name__)


class _PlainDictionary:
    """Takes the place of a dictionary's subclass, whose items may be the weights."""

    def __new__(cls, *_: object) -> Any:
        return OrderedDict()


def load_pickle(path: Path) -> object:
    """Return what `torch.save` wrote, with a placeholder for each object of an unknown class.

    Raises `EncoderError` for a whole pickled model, whose weights would be skipped with it.
    """
    if is_torchscript_or_pt2(path):
        raise EncoderError(f"{path} is TorchScript or a .pt2, which holds code. {ADVICE}")
    try:
        return _load_with_placeholders(path)
    except _PickledModelError as error:
        cause = f"holds a whole pickled model, with a {error}, and loading that could run code"
    except UnpicklingError as error:
        # torch's own message advises unsafe loading.
        if refused := re.search(r"GLOBAL (\S+)", str(error)):
            cause = f"holds a {refused[1]}, and loading that could run code"
        elif "persistent_load of storage" in str(error):  # The older format saves a layer's source.
            cause = "holds a pickled model or layer, and loading that could run code"
        elif f"Unsupported operand {FRAME[0]}" in str(error):  # Only these protocols have frames.
            cause = "was saved with a pickle_protocol of 4 or 5, which torch cannot load safely"
        else:
            cause = "is not a checkpoint that can be loaded safely"
    raise EncoderError(f"{path} {cause}. {ADVICE}")


def _load_with_placeholders(path: Path) -> object:
    """Load the file, and try again each time that torch's refusal shows what placeholder it needs.

    torch lists the names in a zip beforehand. It cannot do so for its older format, nor tell which
    names are dictionaries.
    """
    # A pickle reaches a nested class or an enum's member with `getattr`.
    placeholders: dict[str, Any] = {"builtins.getattr": lambda owner, *_: owner}
    if zipfile.is_zipfile(path):
        names = torch.serialization.get_unsafe_globals_in_checkpoint(path)
        placeholders = {name: _placeholder(name) for name in names} | placeholders
    for _ in range(_MAX_ATTEMPTS):
        try:
            return _load(path, placeholders)
        except UnpicklingError as error:
            if unknown := re.search(r"Unsupported global: GLOBAL (\S+)", str(error)):
                name = unknown[1] if "." in unknown[1] else f"builtins.{unknown[1]}"
                placeholders[name] = _placeholder(name)
            elif filled := re.search(rf"SETITEM.* got <class '{__name__}\.(\S+)'>", str(error)):
                placeholders[filled[1]] = _PlainDictionary
            else:
                raise
    return _load(path, placeholders)


def _placeholder(name: str) -> type:
    return type(name, (_Placeholder,), {"__module__": __name__})


def _load(path: Path, placeholders: Mapping[str, Any]) -> object:
    with (
        torch.serialization.safe_globals([(value, name) for name, value in placeholders.items()]),
        warnings.catch_warnings(action="ignore"),
        path.open("rb") as file,  # Given a path, torch might go by a misleading suffix.
    ):
        return torch.load(file, map_location="cpu", weights_only=True)
