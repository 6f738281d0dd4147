"""From what a user types as ENCODER to an encoder that is known to run."""

import os
import zipfile
from pathlib import Path

import torch

from encoderguard.devices import resolve_device
from encoderguard.encoders import pretrained
from encoderguard.encoders.bundle import SPEC_FILE, read_bundle
from encoderguard.encoders.code_files import refuse_code
from encoderguard.encoders.encoder import Encoder
from encoderguard.errors import EncoderError, reported_as
from encoderguard.images.readers.containers import list_folder, list_zip

_FORMS = "a bundle folder, a zip of one, a save_pretrained folder, or hf:OWNER/NAME"
_IMPORT = "`encoderguard import` makes a bundle from a checkpoint or an ONNX file."


def load_encoder(
    encoder: str | os.PathLike[str], *, device: str = "auto", name: str | None = None
) -> Encoder:
    """Open any ENCODER form. `name` is what error messages call it."""
    place = os.fspath(encoder)
    loaded = _open(place, name or place, resolve_device(device))
    loaded.check()
    return loaded


def _open(place: str, name: str, device: torch.device) -> Encoder:
    if place.startswith("hf:"):
        folder = pretrained.download(place.removeprefix("hf:"))
        return pretrained.read_pretrained(folder, name=name, device=device)
    path = Path(os.path.expanduser(place))  # noqa: PTH111 - pathlib's raises on an unknown user
    if not place or not path.exists():
        raise EncoderError(f"There is no encoder at {name!r}. Give {_FORMS}.")
    if path.is_dir() and (path / "config.json").is_file() and not (path / SPEC_FILE).exists():
        return pretrained.read_pretrained(path, name=name, device=device)
    if path.is_file():
        refuse_code(path, name)
    if not path.is_dir() and not zipfile.is_zipfile(path):
        raise EncoderError(f"{name} is not an encoder. Give {_FORMS}. {_IMPORT}")
    with reported_as(EncoderError, f"Cannot read {name}"):
        files = list_folder(path) if path.is_dir() else list_zip(path)
    return read_bundle(files, name=name, device=device)
