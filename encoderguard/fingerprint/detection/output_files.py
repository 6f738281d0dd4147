"""Reading a file of a suspect's outputs: `.npy`, or a Parquet or CSV table with file names."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from encoderguard.arrays import Indices
from encoderguard.errors import DataError, reported_as
from encoderguard.fingerprint.detection.outputs import OutputKind, SuspectOutputs
from encoderguard.images.file_names import FileNames
from encoderguard.images.readers.numpy_files import map_npy

SUFFIXES = (".npy", ".parquet", ".pq", ".csv", ".tsv")
_UNREAD_SUFFIXES = (".json", ".jsonl", ".ndjson", ".npz", ".txt", ".xls", ".xlsx")


def is_output_file(suspect: str | Path) -> bool:
    """Return whether a command's SUSPECT is named like a file of outputs, of any format."""
    return Path(suspect).suffix.lower() in (*SUFFIXES, *_UNREAD_SUFFIXES)


def load_some_outputs(
    path: Path, kind: OutputKind, names: Sequence[str] | None, count: int
) -> tuple[SuspectOutputs, Indices]:
    """Read the outputs for some of `count` images, and return those images' positions too.

    `names` is each image's path within its dataset, or None if the images are no files. The
    outputs' image i is the image at the i-th of the positions.
    """
    if path.suffix.lower() not in SUFFIXES:
        raise DataError(f"Outputs cannot be read from {path}. Save them as .npy, Parquet or CSV.")
    if not path.exists():
        raise DataError(f"There is no file {path}.")
    if path.suffix.lower() == ".npy":
        with reported_as(DataError, f"Cannot read {path}"):
            array = map_npy(path)
        outputs = SuspectOutputs.of(array, kind, images=count, name=str(path))
        return outputs, np.arange(outputs.images)
    if names is None:
        raise DataError(
            f"The images have no file names for {path} to refer to. "
            "Save the outputs as .npy, in the images' order."
        )
    # These import pyarrow, which a `.npy` file does not need.
    from encoderguard.fingerprint.detection.output_columns import read_columns
    from encoderguard.fingerprint.detection.output_tables import OutputTable

    with reported_as(DataError, f"Cannot read {path}"):
        columns = read_columns(path)
    table = OutputTable(columns, FileNames(names), str(path))
    array, positions = table.rankings() if kind == "rankings" else table.rows(kind)
    return SuspectOutputs.of(array, kind, images=len(positions), name=str(path)), positions


def load_outputs(
    path: Path, kind: OutputKind, names: Sequence[str] | None, count: int
) -> SuspectOutputs:
    """Read the outputs for the first of `count` images, and refuse a table that skips one."""
    outputs, positions = load_some_outputs(path, kind, names, count)
    if names and len(skipped := np.flatnonzero(positions != np.arange(len(positions)))):
        raise DataError(
            f"{path} has no row for {names[skipped[0]]}, and has rows for later images. "
            "It must cover the first images, and leave none of them out."
        )
    return outputs
