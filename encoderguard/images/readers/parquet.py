"""Reading Parquet files of images, as Hugging Face's datasets and img2dataset write them."""

import io
import json
import re
import threading
from bisect import bisect_right
from collections import Counter
from functools import partial
from itertools import accumulate
from pathlib import PurePosixPath
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from encoderguard.errors import DataError, reported_as
from encoderguard.images.image_set import FileSource, ImageSet
from encoderguard.images.readers import tables
from encoderguard.images.readers.containers import FileOnDisk, Opener, read_whole
from encoderguard.images.readers.listing import Listing
from encoderguard.images.scratch import map_stream

# The values of the column `status` for an image that img2dataset did not store.
_FAILURES = ("failed_to_download", "failed_to_resize")
_IMAGE_COLUMN = re.compile(r"(image|img)(_?bytes|_?data)?|jpe?g|png|webp", re.IGNORECASE)


def _open(listing: Listing, path: PurePosixPath) -> pq.ParquetFile:
    """Open a Parquet file. One in an archive is first copied to disk, since Parquet must seek."""
    opener = listing.files[path]
    with reported_as(DataError, f"Cannot read {listing.name_of(path)}"):
        if isinstance(opener, FileOnDisk):
            return pq.ParquetFile(opener.path, buffer_size=1 << 20)
        with opener() as stream:
            return pq.ParquetFile(pa.BufferReader(pa.py_buffer(map_stream(stream))))


class _ImageColumn:
    """The image files in one column of a Parquet file, by row number.

    Parquet reads whole row groups, so each group is spooled when one of its images is first read.
    """

    def __init__(self, listing: Listing, path: PurePosixPath, file: pq.ParquetFile) -> None:
        self._listing, self._path = listing, path
        self._column = _image_columns(file.schema_arrow)[0]
        sizes = (file.metadata.row_group(group).num_rows for group in range(file.num_row_groups))
        self._starts = [0, *accumulate(sizes)]
        # A file in an archive stays open, so that it is not copied again for each group.
        self._copy = None if isinstance(listing.files[path], FileOnDisk) else file
        self._cells: dict[int, list[str | Opener]] = {}
        self._lock = threading.Lock()

    def describe(self, row: int) -> str:
        return f"row {row} of {self._listing.name_of(self._path)}"

    def read(self, row: int) -> bytes:
        group = bisect_right(self._starts, row) - 1
        with self._lock:
            if group not in self._cells:
                file = self._copy or _open(self._listing, self._path)
                batches = file.iter_batches(64, row_groups=[group], columns=[self._column])
                cells = (cell for batch in batches for cell in batch.column(0).to_pylist())
                self._cells[group] = list(map(self._keep, cells))
        cell = self._cells[group][row - self._starts[group]]
        if isinstance(cell, str):
            return tables.read_named_file(self._listing, self._path, cell, self.describe(row))
        return read_whole(cell)

    def _keep(self, cell: Any) -> str | Opener:
        """Return a cell's path if that is all it has, and else the opener of its spooled bytes."""
        content = cell["bytes"] or cell.get("path") if isinstance(cell, dict) else cell
        if isinstance(content, str):
            return content
        spool = self._listing.spool()
        return partial(spool.open, spool.add(io.BytesIO(content or b"")))


def holds_images(listing: Listing, path: PurePosixPath, *, or_paths: bool) -> bool:
    """Return whether a Parquet file has a column of images or, if that will do, of their paths."""
    with _open(listing, path) as file:
        return bool(_image_columns(file.schema_arrow, or_paths=or_paths))


def note_download_record(listing: Listing, path: PurePosixPath) -> bool:
    """Note the failures in img2dataset's record of a shard. Return whether the file is one."""
    with _open(listing, path) as file:
        _note_failures(listing, path, file)
        return "status" in file.schema_arrow.names


def _note_failures(listing: Listing, path: PurePosixPath, file: pq.ParquetFile) -> list[int]:
    """Note the rows that img2dataset marked as failed, and return them."""
    if "status" not in file.schema_arrow.names:
        return []
    statuses = file.read(columns=["status"]).column(0).to_pylist()
    failed = [row for row, status in enumerate(statuses) if status in _FAILURES]
    names = (f"row {row} of {listing.name_of(path)}" for row in failed)
    listing.omissions.add("image", "img2dataset failed to download or resize", names)
    return failed


def read_parquet(listing: Listing, path: PurePosixPath) -> ImageSet:
    """Read the first column of images in a Parquet file, with any labels and class names."""
    name, file = listing.name_of(path), _open(listing, path)
    schema = file.schema_arrow
    if not _image_columns(schema):
        advice = " Download the images at its URLs first." if "url" in schema.names else ""
        raise DataError(f"{name} has no column of images among {', '.join(schema.names)}.{advice}")
    column, labels = _ImageColumn(listing, path, file), _labels(file)
    rows = np.delete(np.arange(file.metadata.num_rows), _note_failures(listing, path, file))
    source = FileSource(
        read=lambda row: column.read(int(rows[row])),
        describe=lambda row: column.describe(int(rows[row])),
    )
    images = ImageSet(name, source, np.arange(len(rows)), label_names=_label_names(schema))
    return images if labels is None else images.with_labels([labels[row] for row in rows])


def _features(schema: pa.Schema, kind: str) -> dict[str, dict[str, Any]]:
    """Return Hugging Face's description of each column that has this type, such as `Image`."""
    described = json.loads((schema.metadata or {}).get(b"huggingface", "{}"))
    features = described.get("info", {}).get("features", {})
    found = {key: features.get(key) for key in schema.names}
    return {k: v for k, v in found.items() if isinstance(v, dict) and v.get("_type") == kind}


def _image_columns(schema: pa.Schema, *, or_paths: bool = True) -> list[str]:
    # A table that went through pandas keeps the layout and loses the metadata.
    with_bytes = [
        field.name
        for field in schema
        if pa.types.is_binary(field.type)
        or pa.types.is_large_binary(field.type)
        or (pa.types.is_struct(field.type) and field.type.get_field_index("bytes") >= 0)
    ]
    # Ids, hashes and masks are bytes too.
    with_bytes.sort(key=lambda column: not _IMAGE_COLUMN.fullmatch(column))
    texts = (field.name for field in schema if field.type in (pa.string(), pa.large_string()))
    with_paths = tables.path_columns(texts) if or_paths else []
    return [*_features(schema, "Image"), *with_bytes, *with_paths]


def _labels(file: pq.ParquetFile) -> list[Any] | None:
    schema = file.schema_arrow
    described = _features(schema, "ClassLabel")
    columns = [*described, *tables.label_columns(schema.names)]
    if not columns or pa.types.is_nested(schema.field(columns[0]).type):
        return None
    values = file.read(columns=columns[:1]).column(0).to_pylist()
    # In a `ClassLabel` column, -1 always marks a row without a label.
    return [None if x == -1 else x for x in values] if described else tables.clean_labels(values)


def _label_names(schema: pa.Schema) -> tuple[str, ...]:
    listed = next(iter(_features(schema, "ClassLabel").values()), {}).get("names")
    names = list(map(str, listed)) if isinstance(listed, list) else []
    # ImageNet has two classes called "crane", which their numbers tell apart.
    counts = Counter(names)
    return tuple(name if counts[name] == 1 else f"{name} ({n})" for n, name in enumerate(names))
