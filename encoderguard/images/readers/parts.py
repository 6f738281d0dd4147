"""Finding and choosing the parts of a downloaded dataset, such as `train` and `test`."""

import re
from collections.abc import Mapping
from pathlib import PurePosixPath
from typing import TypeVar

from encoderguard.errors import DataError, MissingError
from encoderguard.images.readers.containers import Files

Part = TypeVar("Part")

PART_NAMES = "train|validation|test|extra|unlabeled"
_PARQUET_OR_IDX = re.compile(
    rf"({PART_NAMES}|t10k)(?:(?:-.+)?\.parquet|-images[-.]idx3-ubyte(?:\.gz)?)"
)


def choose_part(parts: Mapping[str, Part], name: str, wanted: str | None) -> Part:
    """Return the part that is `wanted`. The default is the only part, or `train` among several."""
    wanted = wanted or (next(iter(parts)) if len(parts) == 1 else "train")
    if wanted not in parts:
        raise MissingError(
            f"{name} has no part {wanted!r}. Add #{' or #'.join(parts)} to its name."
        )
    return parts[wanted]


def several_datasets(name: str) -> DataError:
    """Return the error for a folder or archive in which a part's files are of several datasets."""
    return DataError(f"{name} holds more than one dataset. Name the folder or file of one.")


def parquet_or_idx_parts(files: Files) -> dict[str, list[PurePosixPath]]:
    """Return each part's Parquet or IDX files, known by the names Hugging Face and MNIST use."""
    parts: dict[str, list[PurePosixPath]] = {}
    for path in files:
        # Unpacking often leaves the gzipped file beside its content.
        is_unpacked = path.suffix == ".gz" and path.with_suffix("") in files
        if not is_unpacked and (match := _PARQUET_OR_IDX.fullmatch(path.name)):
            parts.setdefault(match[1].replace("t10k", "test"), []).append(path)
    return parts
