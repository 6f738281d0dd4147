"""CIFAR, STL-10 and SVHN, in the files that their makers publish."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import PurePosixPath
from typing import Any

import numpy as np

from encoderguard.errors import DataError
from encoderguard.images.image_set import ImageSet
from encoderguard.images.readers.cifar_pickle import read_cifar_pickle
from encoderguard.images.readers.containers import Files
from encoderguard.images.readers.parts import choose_part, several_datasets
from encoderguard.images.scratch import map_stream


def _cifar_images(rows: Any) -> Any:
    return rows.reshape(-1, 3, 32, 32).transpose(0, 2, 3, 1)


def _cifar_batch(batch: Mapping[str, Any], name: str) -> ImageSet:
    labels = batch["fine_labels"] if "fine_labels" in batch else batch["labels"]
    return ImageSet.from_array(_cifar_images(batch["data"]), np.asarray(labels), name=name)


def _read_cifar_pickle(files: Files, path: PurePosixPath) -> ImageSet:
    with files[path]() as stream:
        return _cifar_batch(read_cifar_pickle(stream), str(path))


def _map(files: Files, path: PurePosixPath) -> Any:
    with files[path]() as stream:
        return np.asarray(map_stream(stream))


def _read_cifar_binary(files: Files, path: PurePosixPath) -> ImageSet:
    label_bytes = 1 if "batch" in path.name else 2  # CIFAR-100 has a coarse label, then the fine.
    rows = _map(files, path).reshape(-1, label_bytes + 3072)
    batch = {"data": rows[:, label_bytes:], "labels": rows[:, label_bytes - 1]}
    return _cifar_batch(batch, str(path))


def _read_stl_binary(files: Files, path: PurePosixPath) -> ImageSet:
    images = _map(files, path).reshape(-1, 3, 96, 96).transpose(0, 3, 2, 1)  # Column-major.
    labels_path = path.with_name(path.name.replace("_X", "_y"))
    labels = _map(files, labels_path) - 1 if labels_path in files else None
    return ImageSet.from_array(images, labels, name=str(path))


def _read_matlab(files: Files, path: PurePosixPath) -> ImageSet:
    from scipy.io import loadmat

    with files[path]() as stream:
        arrays = loadmat(stream)
    if "data" in arrays:
        return _cifar_batch(arrays, str(path))
    if "X" not in arrays or arrays["X"].ndim != 4:
        raise DataError(f"{path} is neither SVHN nor CIFAR. For STL-10, use the binary version.")
    # SVHN calls the digit zero "10".
    return ImageSet.from_array(arrays["X"].transpose(3, 0, 1, 2), arrays["y"] % 10, name=str(path))


@dataclass(frozen=True)
class _Layout:
    file_name: str
    read: Callable[[Files, PurePosixPath], ImageSet]


_LAYOUTS = (
    _Layout(r"(data)_batch_\d|(test)_batch|(train|test)", _read_cifar_pickle),
    _Layout(r"(?:(data)_batch_\d|(test)_batch|(train|test))\.bin", _read_cifar_binary),
    _Layout(r"(train|test|unlabeled)_X\.bin", _read_stl_binary),
    _Layout(r"(?:(data)_batch_\d|(test)_batch|(train|test|extra)(?:_32x32)?)\.mat", _read_matlab),
)


def published_parts(files: Files) -> dict[str, list[tuple[PurePosixPath, _Layout]]]:
    """The files of each part (`train`, `test` and so on). Empty if this is no such download."""
    parts: dict[str, list[tuple[PurePosixPath, _Layout]]] = {}
    for path in files:
        for layout in _LAYOUTS:
            if match := re.fullmatch(layout.file_name, path.name):
                part = next(filter(None, match.groups())).replace("data", "train")
                parts.setdefault(part, []).append((path, layout))
    return parts


def read_published(files: Files, name: str, part: str | None) -> ImageSet:
    chosen = choose_part(published_parts(files), name, part)
    if len({(path.parent, layout) for path, layout in chosen}) > 1:
        raise several_datasets(name)
    return ImageSet.join([layout.read(files, path) for path, layout in chosen], name=name)
