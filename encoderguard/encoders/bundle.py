"""Writing and reading bundles: `encoder.json` beside the weights, in a folder or a zip."""

import json
import os
import zipfile
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path, PurePosixPath
from typing import IO, Any

import safetensors.torch
import torch

from encoderguard.encoders.code_files import refuse_code_among
from encoderguard.encoders.encoder import Encoder
from encoderguard.encoders.spec import EncoderSpec
from encoderguard.encoders.text_tower import TEXT_WEIGHTS_FILE, TextTower
from encoderguard.encoders.tokenisers import TOKENISER_FILES
from encoderguard.encoders.torch_encoder import TorchEncoder
from encoderguard.errors import EncoderError, reported_as
from encoderguard.images.readers.containers import Files, read_whole
from encoderguard.storage.files import check_output_file, write_together
from encoderguard.storage.records import Record

SPEC_FILE = "encoder.json"
HEAD_FILE = "classifier.json"
"""The file that makes a bundle a classifier."""
_ONNX_FILE = "model.onnx"
_TEXT_FILES = (TEXT_WEIGHTS_FILE, *TOKENISER_FILES.values())


def check_bundle_output(folder: Path, *, force: bool) -> None:
    """Refuse a folder that is not writable, or that has a bundle's files unless `force` is set."""
    names = (SPEC_FILE, TorchEncoder.weights_file, _ONNX_FILE, *_TEXT_FILES)
    for name in (*names, *_old_bundle_files(folder)):
        check_output_file(folder / name, force=force)


def save_bundle(encoder: Encoder, folder: str | os.PathLike[str], *, force: bool = False) -> None:
    """Save an encoder as a bundle, which `load_encoder` and the commands can open.

    The folder is made if necessary. It gets `encoder.json`, and the weights as `model.safetensors`
    or `model.onnx`. A text tower adds its own weights and its tokenizer. `force` replaces a bundle
    that is there, and deletes its weights and any text tower or classifier's head. Other files
    stay. Raises `EncoderGuardError`, and changes no file, if the folder cannot be written, or if it
    already has one of those files and `force` is not set.
    """
    check_bundle_output(Path(folder), force=force)
    replace_bundle(encoder, Path(folder))


def replace_bundle(encoder: Encoder, folder: Path, head: Record | None = None) -> None:
    """Write a bundle, with any classifier's head, in the place of whatever bundle is there."""
    files = _model_files(encoder)
    if head:
        files[HEAD_FILE] = head.to_bytes()
    files[SPEC_FILE] = encoder.spec.to_bytes()  # It comes last, since every reader needs it.
    outdated = [folder / name for name in _old_bundle_files(folder) if name not in files]
    write_together({folder / name: content for name, content in files.items()}, outdated=outdated)


def _model_files(encoder: Encoder) -> dict[str, bytes]:
    """Return the content of the encoder's files by name, without `encoder.json`."""
    text_files = encoder.text_tower.files() if encoder.text_tower else {}
    return {encoder.weights_file: encoder.weights(), **text_files}


def _old_bundle_files(folder: Path) -> list[str]:
    """Name the weights and head of a bundle in the folder, but no user's file of those names."""
    spec, head = (_json_object(folder / name) for name in (SPEC_FILE, HEAD_FILE))
    names = [_weights_file(spec["library"])] if "library" in spec else []
    if names and spec.get("text"):
        names += _TEXT_FILES
    return [*names, HEAD_FILE] if {"encoder_identity", "classes"} <= head.keys() else names


def _json_object(path: Path) -> dict[str, Any]:
    """Return the JSON object in a file, or an empty one if there is no such file or object."""
    with suppress(OSError, ValueError):
        if isinstance(content := json.loads(path.read_bytes()), dict):
            return content
    return {}


def _weights_file(library: str) -> str:
    return _ONNX_FILE if library == "onnx" else TorchEncoder.weights_file


def zip_bundle(encoder: Encoder, file: IO[bytes]) -> None:
    """Write the encoder to an open file as a zipped bundle."""
    with zipfile.ZipFile(file, "w") as archive:
        archive.writestr(SPEC_FILE, encoder.spec.to_bytes())
        for name, content in _model_files(encoder).items():
            archive.writestr(name, content)


def bundle_contents(files: Files, name: str) -> tuple[EncoderSpec, dict[str, bytes]]:
    """Return a bundle's spec and the bytes of its other files by name, and build no network."""
    found = [path for path in files if path.name == SPEC_FILE]
    if len(found) > 1 and PurePosixPath(SPEC_FILE) not in found:
        raise EncoderError(
            f"{name} holds {len(found)} bundles. Name one, such as {found[0].parent}."
        )
    if not found:
        refuse_code_among(files, name)
        raise EncoderError(
            f"{name} is not a bundle: it has no {SPEC_FILE}. "
            "`encoderguard import` makes one from a checkpoint."
        )
    spec_path = min(found, key=lambda path: len(path.parts))

    def read(file_name: str) -> bytes:
        if (path := spec_path.with_name(file_name)) not in files:
            raise EncoderError(f"{name} has no {file_name} beside its {SPEC_FILE}.")
        with reported_as(EncoderError, f"Cannot read {file_name} in {name}"):
            return read_whole(files[path])

    spec = EncoderSpec.parse(read(SPEC_FILE), f"{SPEC_FILE} in {name}")
    weights_file = _weights_file(spec.library)
    if spec_path.with_name(weights_file) not in files:
        refuse_code_among(files, name)
    text_files = (TEXT_WEIGHTS_FILE, TOKENISER_FILES[spec.text.tokeniser]) if spec.text else ()
    return spec, {file_name: read(file_name) for file_name in (weights_file, *text_files)}


def build_encoder(
    spec: EncoderSpec,
    contents: Mapping[str, bytes],
    *,
    name: str,
    device: torch.device,
    strict: bool = False,
) -> Encoder:
    """Build an encoder from the spec and the files that `bundle_contents` gave.

    With `strict`, unused weights in a transformers model are an error instead of a warning.
    """
    weights = contents[_weights_file(spec.library)]
    if spec.library == "onnx":
        from encoderguard.encoders.onnx_encoder import OnnxEncoder

        return OnnxEncoder(spec, weights, name=name, device=device)
    text_tower = None
    with reported_as(EncoderError, f"The weights in {name} are damaged"):
        tensors = safetensors.torch.load(weights)
        if text := spec.text:
            text_tensors = safetensors.torch.load(contents[TEXT_WEIGHTS_FILE])
            tokeniser = contents[TOKENISER_FILES[text.tokeniser]]
            text_tower = TextTower(text, text_tensors, tokeniser, name=name, device=device)
    return TorchEncoder.from_tensors(
        spec, tensors, name=name, device=device, strict=strict, text_tower=text_tower
    )
