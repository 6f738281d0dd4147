"""Reading tables whose rows name image files, such as `metadata.csv`, and any table's labels."""

import csv
import io
import json
import posixpath
import re
from collections.abc import Iterable, Sequence
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np

from encoderguard.errors import DataError, reported_as
from encoderguard.images.image_set import FileSource, ImageSet
from encoderguard.images.readers.containers import FileOnDisk, Opener, read_whole
from encoderguard.images.readers.listing import Listing

TEXT_SUFFIXES = (".csv", ".tsv", ".jsonl")
_PATH_COLUMN = re.compile(r"(\w+_)?file_?name|(image|img|file)?_?path|image|file", re.IGNORECASE)
_LABEL_COLUMNS = ("label", "labels", "class", "class_name", "category")
# What R, NumPy and databases write in a CSV file for a missing number.
_MISSING_NUMBERS = {"", "na", "nan", "null"}


def path_columns(columns: Iterable[str]) -> list[str]:
    """Return the columns whose names say that they hold paths, with `file_name` first."""
    found = [column for column in columns if _PATH_COLUMN.fullmatch(column)]
    return sorted(found, key=lambda column: column != "file_name")


def label_columns(columns: Iterable[str]) -> list[str]:
    """Return the columns whose names say that they hold labels, with `label` first."""
    found = [column for column in columns if column.lower() in _LABEL_COLUMNS]
    return sorted(found, key=lambda column: _LABEL_COLUMNS.index(column.lower()))


def clean_labels(values: Sequence[Any]) -> list[Any]:
    """Return a column's labels, with None for the rows that have none: null, NaN, empty or -1.

    -1 stays if there is no other label but 1. The column may be one shard of a dataset, so
    `resolve_minus_one` decides that case.
    """
    labels = [None if value == "" or value != value else value for value in values]
    if None in labels:  # pandas turns integers into floats if some are missing.
        labels = list(map(_whole_number, labels))
    return labels if set(labels) <= {-1, 1, None} else _without_minus_one(labels)


def resolve_minus_one(images: ImageSet) -> ImageSet:
    """Take -1 for no label in a whole dataset, unless its two classes are -1 and 1."""
    array = images.partial_labels if images.labels is None else images.labels
    labels = [] if array is None else array.tolist()
    if -1 not in labels or set(labels) - {None} == {-1, 1}:
        return images
    return images.with_labels(_without_minus_one(labels))


def _without_minus_one(labels: Sequence[Any]) -> list[Any]:
    return [None if label == -1 else label for label in labels]


def _whole_number(label: Any) -> Any:
    return int(label) if isinstance(label, float) and label.is_integer() else label


def parse_label(text: str) -> str | int:
    """Return a label in a text file as an integer if it is written as one, and else as text."""
    match = re.fullmatch(r"(0|-?[1-9]\d{0,17})(\.0)?", text := text.strip())
    return int(match[1]) if match else text


def read_table(opener: Opener, suffix: str, name: str) -> tuple[list[str], list[Any] | None]:
    """Return the paths in a CSV, JSON Lines or Parquet table, and its labels if it has any."""
    with reported_as(DataError, f"Cannot read {name}"):
        rows = _read_rows(read_whole(opener), suffix.lower(), name)
        columns = list(dict.fromkeys(column for row in rows for column in row))
    if not rows:
        raise DataError(f"{name} has no rows.")
    if not (found := path_columns(columns)):
        raise DataError(f"{name} has no column `file_name` among: {', '.join(columns[:10])}.")
    paths = [str(row.get(found[0]) or "").strip() for row in rows]
    if not (column := next(iter(label_columns(columns)), None)):
        return paths, None
    values = [row.get(column) for row in rows]
    if any(isinstance(value, list | dict) for value in values):
        raise DataError(f"{name} has lists in its column `{column}`, and not one label in a row.")
    if suffix.lower() in (".csv", ".tsv"):
        values = [parse_label(text or "") for text in values]
        texts = {value.lower() for value in values if isinstance(value, str)}
        if texts <= _MISSING_NUMBERS:  # Among names, `NA` may be a class.
            values = [None if isinstance(value, str) else value for value in values]
    return paths, clean_labels(list(map(_whole_number, values)))


def _read_rows(content: bytes, suffix: str, name: str) -> list[dict[str, Any]]:
    """Return a table's rows, with the columns' names in lower case."""
    if suffix == ".parquet":
        import pyarrow.parquet as pq

        rows = pq.ParquetFile(io.BytesIO(content)).read().to_pylist()
    else:
        try:
            lines = [*io.StringIO(content.decode("utf-8-sig"), newline="")]
        except UnicodeDecodeError:
            raise DataError(f"{name} is not UTF-8 text. Save it as UTF-8.") from None
        rows = _json_rows(lines, name) if suffix == ".jsonl" else _csv_rows(lines, name)
    return [{re.sub(r"[ -]", "_", k.strip().lower()): v for k, v in row.items()} for row in rows]


def _json_rows(lines: Sequence[str], name: str) -> list[dict[str, Any]]:
    rows = []
    for number, line in enumerate(lines, 1):
        if line.strip():
            try:
                rows.append(dict(json.loads(line).items()))
            except (ValueError, AttributeError):
                raise DataError(f"Line {number} of {name} is not one JSON object.") from None
    return rows


def _csv_rows(lines: Sequence[str], name: str) -> list[dict[str, Any]]:
    first = next((line for line in lines if line.strip()), "")
    delimiter = max(",;\t", key=first.count)
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)
    records = (cells for cells in reader if any(map(str.strip, cells)))
    header, rows = next(records, []), []
    for cells in records:
        if path_columns(header) and any(map(str.strip, cells[len(header) :])):
            raise DataError(
                f"Line {reader.line_num} of {name} has more cells than its header. "
                f"Put quotes around a cell that holds {delimiter!r}."
            )
        rows.append(dict(zip(header, cells, strict=False)))
    return rows


def relative_path(folder: PurePosixPath, text: str) -> PurePosixPath:
    """Return the path that a table in `folder` means by a cell, which may be from Windows."""
    return PurePosixPath(posixpath.normpath(folder / text.replace("\\", "/")))


def read_named_file(listing: Listing, table: PurePosixPath, text: str, row_name: str) -> bytes:
    """Return the bytes of the file whose path a row holds.

    A relative path starts at the table's folder, at a folder above it in DATA, at the folder just
    above the table's, or else at the current folder.
    """
    if re.match(r"\w+://", text):
        raise DataError(f"{row_name} holds only the URL {text}. Download the images first.")
    candidates = [relative_path(folder, text) for folder in table.parents]
    for path in candidates:
        if opener := listing.find(path):
            return read_whole(opener)
    if listing.root:
        for file in (
            listing.root / candidates[0],
            listing.root / table.parent / ".." / text,
            Path(text),
        ):
            if file.is_file():
                return read_whole(FileOnDisk(file))
    raise DataError(
        f"{row_name} holds only the path {text!r}, and no file is there. "
        "Put the file there, relative to the table's folder."
    )


def read_path_table(listing: Listing, table: PurePosixPath) -> ImageSet:
    """Read the images that the rows of a CSV or JSON Lines file name, in the order of the rows."""
    name = listing.name_of(table)
    paths, labels = read_table(listing.files[table], table.suffix, name)
    source = FileSource(
        read=lambda row: read_named_file(listing, table, paths[row], f"row {row} of {name}"),
        describe=lambda row: f"{paths[row]} in {name}",
        path=paths.__getitem__,
    )
    images = ImageSet(name, source, np.arange(len(paths)))
    return images if labels is None else images.with_labels(labels)
