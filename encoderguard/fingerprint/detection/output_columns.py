"""Reading a Parquet or CSV file's columns, as numbers or as lists of text."""

import csv
import json
import re
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet
from numpy.typing import NDArray

from encoderguard.errors import DataError

# What pandas and R call their index when they write it, and the usual names of a row's number.
_INDEX_COLUMN = re.compile(r"|unnamed:.*|__index_level_\d+__|level_0|index|(\w+_)?id|row|#")
# Headers that are no class's name, so that two of them are a fault.
_NO_CLASS_NAME = re.compile(r"|.*\d.*|label|class|score|prob(ability)?|confidence|rank|distance")
_QUOTED = re.compile(r"""'([^']*)'|"([^"]*)\"""")
_FIRST_CELLS = 20
_CSV_BLOCK_BYTES = 8 << 20  # A row must fit in one block.


def read_columns(path: Path) -> dict[str, pa.Array]:
    """Return a table's columns by their names in lower case. A CSV file's all hold text.

    Classes may share a name, as ImageNet's do. The later one's then ends in an apostrophe.
    """
    if path.suffix.lower() in (".parquet", ".pq"):
        table = pyarrow.parquet.read_table(path)
    else:
        table = _read_csv(path)
    if not table.num_rows:
        raise DataError(f"{path} has no rows.")
    columns: dict[str, pa.Array] = {}
    for header, chunks in zip(table.column_names, table.columns, strict=True):
        column, header = chunks.combine_chunks(), header.strip().lower()
        if pa.types.is_dictionary(column.type):
            column = column.dictionary_decode()
        if column.null_count == len(column):
            continue
        while header in columns and _may_be_twins(header, columns[header], column):
            header += "'"
        if header in columns:
            raise DataError(
                f"{path} has two columns `{header}`. Its first line must give each column a name "
                "of its own."
            )
        columns[header] = pc.utf8_trim_whitespace(column) if is_text(column) else column
    return columns


def _may_be_twins(header: str, first: pa.Array, second: pa.Array) -> bool:
    return not _NO_CLASS_NAME.fullmatch(header) and (holds_numbers(first) or holds_numbers(second))


def _read_csv(path: Path) -> pa.Table:
    try:
        with path.open(encoding="utf-8-sig") as file:
            first = next((line for line in file if line.strip()), "")
    except UnicodeDecodeError:
        raise DataError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    if not first:
        raise DataError(f"{path} has no rows.")
    delimiter = max(",;\t", key=first.count)
    if delimiter not in first:
        raise DataError(f"The first line of {path} must name its columns, and has only one cell.")
    texts = dict.fromkeys(next(csv.reader([first], delimiter=delimiter)), pa.string())
    return pyarrow.csv.read_csv(
        path,
        # A thread that still holds the handler below when Python ends aborts the process.
        pyarrow.csv.ReadOptions(block_size=_CSV_BLOCK_BYTES, use_threads=False),
        pyarrow.csv.ParseOptions(
            delimiter=delimiter,
            newlines_in_values=True,
            invalid_row_handler=lambda row: "error" if row.text.strip(f" {delimiter}") else "skip",
        ),
        pyarrow.csv.ConvertOptions(column_types=texts, null_values=[""], strings_can_be_null=True),
    )


def is_index(header: str) -> bool:
    """Return whether a column's name says that it only numbers or identifies the rows."""
    return _INDEX_COLUMN.fullmatch(header) is not None


def is_text(column: pa.Array) -> bool:
    """Return whether a column holds text."""
    return column.type in (pa.string(), pa.large_string())


def _first_value(column: pa.Array) -> Any:
    return next((cell.as_py() for cell in column if cell.is_valid), None)


def holds_lists(column: pa.Array) -> bool:
    """Return whether a column's cells are lists, or texts that spell lists."""
    first = _first_value(column)
    return isinstance(first, list) or (
        isinstance(first, str) and first.startswith("[") and first.endswith("]")
    )


def holds_number_lists(column: pa.Array) -> bool:
    """Return whether a column's cells are lists, and its first ones hold no text."""
    return holds_lists(column) and not any(text_lists_of(column.drop_null()[:_FIRST_CELLS]))


def holds_numbers(column: pa.Array) -> bool:
    """Return whether any of a column's first cells is a number, or a text that spells one."""
    for cell in column.drop_null()[:_FIRST_CELLS].to_pylist():
        with suppress(TypeError, ValueError):
            float(cell.replace(",", ".") if isinstance(cell, str) else cell)
            return True
    return False


def in_order_of_numbers(headers: Sequence[str]) -> list[str]:
    """Return only the numbered columns, such as `e0` to `e511`, in order, if most are numbered."""
    families = defaultdict(list)
    for header in headers:
        if match := re.fullmatch(r"(\D*)(\d+)(\D*)", header):
            families[match[1], match[3]].append((int(match[2]), header))
    largest = max(families.values(), key=len, default=[])
    if len(largest) < max(2, len(headers) / 2):
        return list(headers)
    return [header for _, header in sorted(largest)]


def numbers_of(column: pa.Array) -> NDArray[np.float64]:
    """Return a column as N numbers, with NaN for an empty cell."""
    return np.asarray(pc.cast(column, pa.float64(), safe=False).to_numpy(zero_copy_only=False))


def number_lists_of(column: pa.Array) -> tuple[NDArray[np.float64], NDArray[np.int64]]:
    """Return the numbers of a column of lists end to end, and each list's length.

    A list in a text is JSON, or what Python or NumPy prints, which is what pandas writes.
    """
    if is_text(column):
        spaced = pc.replace_substring_regex(column, r"np\.\w+\(|[\[\](),]", " ")
        column = pc.ascii_split_whitespace(pc.ascii_trim_whitespace(spaced))
    lengths = pc.list_value_length(column).fill_null(0).to_numpy()
    return numbers_of(pc.list_flatten(column)), lengths


def text_lists_of(column: pa.Array) -> list[list[str]]:
    """Return each cell's texts: those of its list, or else itself, or none if it is empty."""
    is_list = holds_lists(column)
    return [_texts(cell, is_list=is_list) for cell in column.to_pylist()]


def _texts(cell: Any, *, is_list: bool) -> list[str]:
    if is_list and isinstance(cell, str):
        try:
            cell = json.loads(cell)
        except ValueError:
            cell = [single or double for single, double in _QUOTED.findall(cell)]
    return [
        each
        for each in (cell if isinstance(cell, list) else [cell])
        if each and isinstance(each, str)
    ]
