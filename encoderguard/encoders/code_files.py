"""Model files that can hold code. Each is refused with the command that converts it."""

import shlex
import zipfile
from collections.abc import Iterable
from pathlib import Path, PurePath
from typing import NoReturn

from encoderguard.errors import EncoderError, reported_as

_PICKLE_STARTS = tuple(bytes([0x80, protocol]) for protocol in range(2, 6))
_PICKLE, _TORCHSCRIPT, _PT2 = "a pickle", "TorchScript", "a .pt2"
# A TorchScript archive holds a data.pkl too, so the order matters.
_KIND_BY_MEMBER = {"archive_format": _PT2, "constants.pkl": _TORCHSCRIPT, "data.pkl": _PICKLE}
_KIND_BY_SUFFIX = {".pt2": _PT2, ".ts": _TORCHSCRIPT} | dict.fromkeys(
    (".pt", ".pth", ".ckpt", ".pkl", ".bin"), _PICKLE
)
_LOADERS = {
    _TORCHSCRIPT: "torch.jit.load(sys.argv[1])",
    _PT2: "torch.export.load(sys.argv[1]).module()",
}


def _kind_of_archive(path: Path) -> str | None:
    with zipfile.ZipFile(path) as archive:
        members = {PurePath(member).name for member in archive.namelist()}
    kinds = (kind for member, kind in _KIND_BY_MEMBER.items() if member in members)
    return None if "encoder.json" in members else next(kinds, None)


def is_torchscript_or_pt2(path: Path) -> bool:
    """TorchScript or a .pt2, which unlike a pickle cannot be loaded safely at all."""
    return zipfile.is_zipfile(path) and _kind_of_archive(path) in _LOADERS


def refuse_code(path: Path, name: str, *, known_as: str | None = None) -> None:
    """By a file's content. `known_as` stands for its path, where the reader has no use for that."""
    with reported_as(EncoderError, f"Cannot read {name}"):
        with path.open("rb") as file:
            start = file.read(9)
        # A safetensors file starts with its header's length, which can look the same.
        kind = _PICKLE if start[:2] in _PICKLE_STARTS and start[8:] != b"{" else None
        if zipfile.is_zipfile(path):
            kind = _kind_of_archive(path)
    if kind:
        _refuse(f"{name} is {kind}", kind, known_as or str(path))


def refuse_code_among(paths: Iterable[PurePath], name: str) -> None:
    """For a folder or zip that has such a file where a bundle's should be."""
    for path in paths:
        if kind := _KIND_BY_SUFFIX.get(path.suffix.lower()):
            _refuse(
                f"{name} is not a whole bundle, and its {path} looks like {kind}", kind, path.name
            )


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
