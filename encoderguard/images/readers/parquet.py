"""Reading Parquet files in the layout of Hugging Face's image datasets."""

import io
import json
import threading
from bisect import bisect_right
from collections import Counter
from itertools import accumulate
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

from encoderguard.errors import DataError
from encoderguard.images.image_set import FileSource, ImageSet
from encoderguard.images.readers.containers import read_whole
from encoderguard.images.scratch import Spool


class _ImageColumn:
    """The image files in one column of a Parquet file, by row number.

    Parquet reads whole row groups, so each group is spooled when one of its images is first read.
    """

    def __init__(self, path: Path, column: str, group_sizes: list[int]) -> None:
        self._path = path
        self._column = column
        self._starts = [0, *accumulate(group_sizes)]
        self._spans: dict[int, list[tuple[int, int]]] = {}
        self._spool: Spool | None = None
        self._lock = threading.Lock()

    def read(self, row: int) -> bytes:
        group = bisect_right(self._starts, row) - 1
        with self._lock:
            spool = self._spool = self._spool or Spool()
            if group not in self._spans:
                self._spans[group] = self._spool_group(group, spool)
        return read_whole(lambda: spool.open(self._spans[group][row - self._starts[group]]))

    def _spool_group(self, group: int, spool: Spool) -> list[tuple[int, int]]:
        with pq.ParquetFile(self._path, buffer_size=1 << 20) as file:
            batches = file.iter_batches(64, row_groups=[group], columns=[self._column])
            cells = (cell for batch in batches for cell in batch.column(0).to_pylist())
            contents = (cell["bytes"] if isinstance(cell, dict) else cell for cell in cells)
            return [spool.add(io.BytesIO(content or b"")) for content in contents]


def read_parquet(path: Path, name: str) -> ImageSet:
    """Read the first column of images in a Parquet file, with any labels and class names."""
    with pq.ParquetFile(path) as file:
        schema = file.schema_arrow
        described = json.loads((schema.metadata or {}).get(b"huggingface", "{}"))
        features = described.get("info", {}).get("features", {})
        sizes = [file.metadata.row_group(group).num_rows for group in range(file.num_row_groups)]
        column = _ImageColumn(path, _image_column(schema, features, name), sizes)
        labels = _labels(file, features)
    source = FileSource(read=column.read, describe=lambda row: f"row {row} of {path}")
    return ImageSet(name, source, np.arange(sum(sizes)), labels, _label_names(schema, features))


def _columns_of_type(schema: pa.Schema, features: dict[str, Any], kind: str) -> list[str]:
    described = {key: value for key, value in features.items() if isinstance(value, dict)}
    return [key for key in schema.names if described.get(key, {}).get("_type") == kind]


def _image_column(schema: pa.Schema, features: dict[str, Any], name: str) -> str:
    # A table that went through pandas keeps the layout and loses the metadata.
    columns = _columns_of_type(schema, features, "Image") or [
        field.name
        for field in schema
        if pa.types.is_binary(field.type)
        or pa.types.is_large_binary(field.type)
        or (pa.types.is_struct(field.type) and field.type.get_field_index("bytes") >= 0)
    ]
    if not columns:
        raise DataError(f"{name} has no column of images among {', '.join(schema.names)}.")
    return columns[0]


def _labels(file: pq.ParquetFile, features: dict[str, Any]) -> NDArray[Any] | None:
    schema = file.schema_arrow
    columns = _columns_of_type(schema, features, "ClassLabel")
    columns += [key for key in ("label", "labels") if key in schema.names]
    if not columns:
        return None
    values = file.read(columns=columns[:1]).column(0)
    if values.null_count or pa.types.is_nested(values.type):
        return None
    labels = np.array(values.to_pylist())
    # Hugging Face marks an unlabelled row with -1.
    return None if labels.dtype.kind == "i" and (labels == -1).all() else labels


def _label_names(schema: pa.Schema, features: dict[str, Any]) -> tuple[str, ...]:
    columns = _columns_of_type(schema, features, "ClassLabel")
    listed = features[columns[0]].get("names") if columns else None
    names = list(map(str, listed)) if isinstance(listed, list) else []
    # ImageNet has two classes called "crane", which their numbers tell apart.
    counts = Counter(names)
    return tuple(name if counts[name] == 1 else f"{name} ({n})" for n, name in enumerate(names))
