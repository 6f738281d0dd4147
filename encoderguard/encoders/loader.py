"""Opening an encoder from a command's ENCODER argument, and checking that it runs."""

import os
import zipfile
from pathlib import Path

import torch

from encoderguard.devices import resolve_device
from encoderguard.encoders import hub, pretrained
from encoderguard.encoders.bundle import SPEC_FILE, build_encoder, bundle_contents
from encoderguard.encoders.code_files import refuse_code
from encoderguard.encoders.encoder import Encoder
from encoderguard.errors import EncoderError, reported_as
from encoderguard.images.readers.containers import list_folder, list_zip

_FORMS = "a bundle folder, a zip of one, a save_pretrained folder, or hf:OWNER/NAME"
_IMPORT_ADVICE = "`encoderguard import` makes a bundle from a checkpoint or an ONNX file."


def load_encoder(
    encoder: str | os.PathLike[str], *, device: str = "auto", name: str | None = None
) -> Encoder:
    """Load an encoder, and check on a few trial inputs that it runs.

    `encoder` is one of:

    - a bundle's folder, or a zip of one;
    - a folder written by timm's or transformers' `save_pretrained`, with safetensors weights;
    - `hf:OWNER/NAME`, which downloads such a folder from Hugging Face.

    `device` is `auto`, `cpu`, `cuda` or `cuda:N`. `name` is what error messages call the encoder,
    and defaults to `encoder`. Raises `EncoderError` if the encoder is missing or broken, or is a
    file that can hold code. `encoderguard import` makes a bundle from such a checkpoint.

    Using a GPU turns TF32 off and deterministic algorithms on, for the whole process.
    """
    location = os.fspath(encoder)
    loaded = _open(location, name or location, resolve_device(device))
    loaded.check()
    if loaded.text_tower:
        loaded.text_tower.check()
    return loaded


def _open(location: str, name: str, device: torch.device) -> Encoder:
    if location.startswith("hf:"):
        folder = hub.download(location.removeprefix("hf:"))
        return pretrained.read_pretrained(folder, name=name, device=device)
    path = Path(os.path.expanduser(location))  # noqa: PTH111 - pathlib's raises on an unknown user
    if not location or not path.exists():
        raise EncoderError(f"There is no encoder at {name!r}. Give {_FORMS}.")
    if path.is_dir() and (path / "config.json").is_file() and not (path / SPEC_FILE).exists():
        return pretrained.read_pretrained(path, name=name, device=device)
    if path.is_file():
        refuse_code(path, name)
    if not path.is_dir() and not zipfile.is_zipfile(path):
        raise EncoderError(f"{name} is not an encoder. Give {_FORMS}. {_IMPORT_ADVICE}")
    with reported_as(EncoderError, f"Cannot read {name}"):
        files = list_folder(path) if path.is_dir() else list_zip(path)
    return build_encoder(*bundle_contents(files, name), name=name, device=device)
