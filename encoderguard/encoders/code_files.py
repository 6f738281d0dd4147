"""Recognising model files that can hold code: pickles, TorchScript and `.pt2` archives.

Each is refused with a message that gives the command that converts it to a bundle.
"""

import shlex
import zipfile
from collections.abc import Iterable
from pathlib import Path, PurePath
from typing import NoReturn

from encoderguard.errors import EncoderError, reported_as
from encoderguard.images.readers.containers import read_start

_PICKLE_STARTS = tuple(bytes([0x80, protocol]) for protocol in range(2, 6))
_PICKLE, _TORCHSCRIPT, _PT2 = "a pickle", "TorchScript", "a .pt2"
# A TorchScript archive holds a data.pkl too, so the order matters.
_KIND_BY_MEMBER = {"archive_format": _PT2, "constants.pkl": _TORCHSCRIPT, "data.pkl": _PICKLE}
_KIND_BY_SUFFIX = {".pt2": _PT2, ".ts": _TORCHSCRIPT} | dict.fromkeys(
    (".pt", ".pth", ".ckpt", ".pkl", ".bin"), _PICKLE
)
# How the suggested command loads each kind that `encoderguard import` will not open itself.
_LOADERS = {
    _TORCHSCRIPT: "torch.jit.load(sys.argv[1])",
    _PT2: "torch.export.load(sys.argv[1]).module()",
}


def is_safetensors(path: Path) -> bool:
    """Return whether the file starts as safetensors does, with a length of 8 bytes and then JSON.

    That length can look like the signature of a pickle or of an ONNX model.
    """
    return read_start(path, 9)[8:] == b"{"


def is_torchscript_or_pt2(path: Path) -> bool:
    """Return whether the file is TorchScript or a `.pt2`.

    Unlike a pickle, neither can be loaded safely at all.
    """
    return zipfile.is_zipfile(path) and _kind_of_archive(path) in _LOADERS


def refuse_code(path: Path, name: str, *, known_as: str | None = None) -> None:
    """Raise `EncoderError` if the file's content shows that it can hold code.

    The suggested command shows `known_as` in place of the path, for a reader on another machine.
    """
    with reported_as(EncoderError, f"Cannot read {name}"):
        is_pickle = read_start(path, 2) in _PICKLE_STARTS and not is_safetensors(path)
        kind = _PICKLE if is_pickle else None
        if zipfile.is_zipfile(path):
            kind = _kind_of_archive(path)
    if kind:
        _refuse(f"{name} is {kind}", kind, known_as or str(path))


def refuse_code_among(paths: Iterable[PurePath], name: str) -> None:
    """Raise `EncoderError` if a file of an incomplete bundle has a suffix such as `.pt`."""
    for path in paths:
        if kind := _KIND_BY_SUFFIX.get(path.suffix.lower()):
            finding = f"{name} is not a whole bundle, and its {path} looks like {kind}"
            _refuse(finding, kind, path.name)


def _kind_of_archive(path: Path) -> str | None:
    with zipfile.ZipFile(path) as archive:
        members = {PurePath(member).name for member in archive.namelist()}
    kinds = (kind for member, kind in _KIND_BY_MEMBER.items() if member in members)
    return None if "encoder.json" in members else next(kinds, None)


def _refuse(finding: str, kind: str, file: str) -> NoReturn:
    file = shlex.quote(file)
    command = f"encoderguard import {file} --out bundle"
    if kind in _LOADERS:
        save = f"import sys, torch; torch.save({_LOADERS[kind]}.state_dict(), 'weights.pt')"
        command = f'python -c "{save}" {file} && encoderguard import weights.pt --out bundle'
    caution = ", if you trust it," if kind in _LOADERS else ""
    raise EncoderError(
        f"{finding}, which can hold code. Convert it on your own machine{caution} with: {command}"
    )
