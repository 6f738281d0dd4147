"""Reading CIFAR, STL-10 and SVHN from the files that their makers publish."""

import pickle
import re
from collections.abc import Callable, Mapping, Sequence
from pathlib import PurePosixPath
from typing import Any, TypeAlias

import numpy as np

from encoderguard.errors import DataError
from encoderguard.images.image_set import ImageSet
from encoderguard.images.readers.cifar_pickle import read_cifar_pickle
from encoderguard.images.readers.containers import Files, Opener
from encoderguard.images.readers.parts import several_datasets
from encoderguard.images.scratch import map_stream

_Reader: TypeAlias = Callable[[Files, PurePosixPath], ImageSet]


def _cifar_batch(batch: Mapping[str, Any], name: str) -> ImageSet:
    labels = batch["fine_labels"] if "fine_labels" in batch else batch["labels"]
    images = batch["data"].reshape(-1, 3, 32, 32).transpose(0, 2, 3, 1)
    return ImageSet.from_array(images, np.asarray(labels), name=name)


def _read_cifar_pickle(files: Files, path: PurePosixPath) -> ImageSet:
    with files[path]() as stream:
        return _cifar_batch(read_cifar_pickle(stream), str(path))


def _map_bytes(files: Files, path: PurePosixPath) -> Any:
    with files[path]() as stream:
        return np.asarray(map_stream(stream))


def _read_cifar_binary(files: Files, path: PurePosixPath) -> ImageSet:
    label_bytes = 1 if "batch" in path.name else 2  # CIFAR-100 has a coarse label, then the fine.
    rows = _map_bytes(files, path).reshape(-1, label_bytes + 3072)
    batch = {"data": rows[:, label_bytes:], "labels": rows[:, label_bytes - 1]}
    return _cifar_batch(batch, str(path))


def _read_stl_binary(files: Files, path: PurePosixPath) -> ImageSet:
    images = _map_bytes(files, path).reshape(-1, 3, 96, 96).transpose(0, 3, 2, 1)  # Column-major.
    labels_path = path.with_name(path.name.replace("_X", "_y"))
    labels = _map_bytes(files, labels_path) - 1 if labels_path in files else None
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


# The reader for each pattern of file names. The group that matches names the file's part.
_READERS: dict[str, _Reader] = {
    r"(data)_batch_\d|(test)_batch|(train|test)": _read_cifar_pickle,
    r"(?:(data)_batch_\d|(test)_batch|(train|test))\.bin": _read_cifar_binary,
    r"(train|test|unlabeled)_X\.bin": _read_stl_binary,
    r"(?:(data)_batch_\d|(test)_batch|(train|test|extra)(?:_32x32)?)\.mat": _read_matlab,
}


def _identify(path: PurePosixPath) -> tuple[str, _Reader] | None:
    for pattern, read in _READERS.items():
        if match := re.fullmatch(pattern, path.name):
            return next(filter(None, match.groups())).replace("data", "train"), read
    return None


def find_parts(files: Files) -> dict[PurePosixPath, str]:
    """Return the files that are of CIFAR, STL-10 or SVHN, each with its part, such as `train`."""
    found = {path: known[0] for path in files if (known := _identify(path))}
    # CIFAR-100's names are common words, so such a file counts only if it is a pickle.
    return {
        path: part for path, part in found.items() if path.name != part or _is_pickle(files[path])
    }


def _is_pickle(opener: Opener) -> bool:
    with opener() as stream:
        return stream.read(1) == pickle.PROTO


def read_files(files: Files, paths: Sequence[PurePosixPath], name: str) -> ImageSet:
    """Read some of the files that `find_parts` found, as one set."""
    readers = {path: known[1] for path in paths if (known := _identify(path))}
    if len({(path.parent, read) for path, read in readers.items()}) > 1:
        raise several_datasets(name)
    return ImageSet.join([read(files, path) for path, read in readers.items()], name=name)
