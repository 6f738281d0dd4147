"""Finding a suspect's outputs in a table whose rows name image files."""

import logging
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import cache
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from encoderguard.arrays import Indices
from encoderguard.errors import DataError, reported_as
from encoderguard.fingerprint.detection import output_columns as cells
from encoderguard.fingerprint.detection.output_kinds import OutputKind
from encoderguard.images.file_names import FileNames

logger = logging.getLogger(__name__)

_LIST_HEADERS = {
    "embeddings": r"emb|vec|feat",
    "bits": r"bit|binary|code|hash",
    "scores": r"prob|score|logit",
}
_PREDICTION_HEADER = re.compile(r"predict(ed|ion)([ _](label|class))?|pred")
_LABEL_HEADER = re.compile(r"(\w+[ _])?(labels?|class)([ _](name|id))?|category|target")
_RANK_HEADER = re.compile(r"(\w+[ _])?(rank|position|distance)")
_SIMILARITY_HEADER = re.compile(r"(\w+[ _])?(score|similarity)")


class OutputTable:
    """A table of outputs. Its columns of file names are known by their cells, not their headers."""

    def __init__(self, columns: dict[str, pa.Array], files: FileNames, name: str) -> None:
        self._columns, self._files, self._name = columns, files, name
        self._position = cache(files.position)
        self._naming = [header for header, column in columns.items() if self._names_images(column)]
        single = [header for header in self._naming if not cells.holds_lists(columns[header])]
        if not single:
            raise DataError(
                f"No column of {name} holds the images' file names, such as {files.paths[0]}. "
                f"Its columns are: {', '.join(list(columns)[:10])}. Give it a header and such a "
                "column, or save the outputs as .npy in the images' order."
            )
        self._key = next((header for header in single if "query" in header), single[0])
        self._names = [each or "" for each in columns[self._key].to_pylist()]
        self._images = np.array(list(map(self._position, self._names)))

    def rows(self, kind: OutputKind) -> tuple[NDArray[Any], Indices]:
        """Return an array with a row for each named image, and those images' rising positions."""
        if self._result_headers():
            raise DataError(
                f"{self._name} was given as {kind}, and seems to hold search results, as it names "
                "several images in a row. Use --kind rankings."
            )
        self._warn_of_unknown(self._names)
        kept = np.flatnonzero(self._images >= 0)
        kept = kept[np.argsort(self._images[kept], kind="stable")]
        if len(twice := np.flatnonzero(np.diff(self._images[kept]) == 0)):
            raise DataError(
                f"{self._name} has two rows for {self._names[kept[twice[0]]]}. "
                "Keep one row for each image."
            )
        return self._values(kind, kept), self._images[kept]

    def rankings(self) -> tuple[NDArray[np.int64], Indices]:
        """Return Q×k results, and the images that they count among: the queries, then the rest.

        If the queries are the first images, the results count among all images, as in a `.npy`.
        Otherwise only the images that the table names are known to have been searched.
        """
        searches = self._searches()
        queries = sorted(searches)
        found = {each for results in searches.values() for each in results}
        images = [*queries, *sorted(found - set(queries))]
        if queries[-1] == len(queries) - 1:
            images = list(range(max(images) + 1))
        places = {image: place for place, image in enumerate(images)}
        array = np.full((len(queries), max(1, *map(len, searches.values()))), -1, np.int64)
        for row, query in enumerate(queries):
            array[row, : len(searches[query])] = [places[each] for each in searches[query]]
        return array, np.array(images)

    def _names_images(self, column: pa.Array) -> bool:
        if cells.holds_numbers(column) or cells.holds_number_lists(column):
            return False
        return any(text in self._files for texts in cells.text_lists_of(column) for text in texts)

    def _result_headers(self) -> list[str]:
        """Return the columns that name other images than the row's own, which a path does not."""

        def names_others(header: str) -> bool:
            rows = zip(self._images, cells.text_lists_of(self._columns[header]), strict=True)
            texts = ((image, text) for image, each in rows if image >= 0 for text in each)
            return any(not self._files.may_name(text, image) for image, text in texts)

        others = [each for each in self._naming if each != self._key and names_others(each)]
        return cells.in_order_of_numbers(others)

    def _searches(self) -> dict[int, list[int]]:
        """Return each query's results, best first, without those that are none of the images."""
        if not (headers := self._result_headers()):
            raise DataError(
                f"{self._name} was given as rankings, and has no column with the file names of "
                "results. For numbers, use --kind embeddings, bits or scores."
            )
        lists = [cells.text_lists_of(self._columns[header]) for header in headers]
        results = [[text for texts in row for text in texts] for row in zip(*lists, strict=True)]
        self._warn_of_unknown([*self._names, *(text for row in results for text in row)])
        is_long = max(map(len, results)) == 1
        searches: defaultdict[int, list[int]] = defaultdict(list)
        for row in self._order_of_results() if is_long else range(len(results)):
            if (query := int(self._images[row])) >= 0:
                searches[query] += [n for n in map(self._position, results[row]) if n >= 0]
        for query, found in searches.items():
            if len(set(found)) < len(found):
                raise DataError(
                    f"{self._name} lists one result twice for {self._files.paths[query]}. "
                    "Keep one search for each image, and each of its results once."
                )
        return searches

    def _order_of_results(self) -> Iterable[int]:
        """Order rows of one result each by their rank, or else their score, or else as they are."""
        for pattern, sign in ((_RANK_HEADER, 1), (_SIMILARITY_HEADER, -1)):
            if header := next(filter(pattern.fullmatch, self._columns), None):
                values = self._numbers(header, np.flatnonzero(self._images >= 0))
                order = np.flatnonzero(self._images >= 0)[np.argsort(sign * values, kind="stable")]
                return map(int, order)
        return range(len(self._images))

    def _values(self, kind: OutputKind, rows: Indices) -> NDArray[Any]:
        """Return these rows of the list column, or of the numeric columns, or of the labels."""
        others = {h: column for h, column in self._columns.items() if h not in self._naming}
        if lists := [h for h, column in others.items() if cells.holds_number_lists(column)]:
            return self._number_lists(self._one_of(lists, _LIST_HEADERS[kind]), rows)
        labels = [*filter(_PREDICTION_HEADER.fullmatch, others)]
        labels = labels or [*filter(_LABEL_HEADER.fullmatch, others)]
        numeric = [
            header
            for header, column in others.items()
            if cells.holds_numbers(column) and not (cells.is_index(header) or header in labels)
        ]
        if labels and len(numeric) < 2:
            return self._labels(self._one_of(labels, "^$"), rows)
        if not numeric:
            raise DataError(
                f"{self._name} has no column of numbers, of lists of numbers or of labels among: "
                f"{', '.join(list(self._columns)[:10])}."
            )
        return np.stack([self._numbers(h, rows) for h in cells.in_order_of_numbers(numeric)], 1)

    def _one_of(self, headers: Sequence[str], usual: str) -> str:
        """Return the only header, or else the only one that matches the pattern `usual`."""
        chosen = [header for header in headers if re.search(usual, header)] or headers
        if len(chosen) > 1:
            raise DataError(
                f"{self._name} has several columns that could be the outputs: "
                f"{', '.join(chosen[:10])}. Keep one of them."
            )
        return chosen[0]

    def _cells(self, header: str, rows: Indices) -> pa.Array:
        column = self._columns[header].take(rows)
        if column.null_count:
            name = self._names[rows[column.is_null().index(True).as_py()]]
            raise DataError(
                f"{self._name} has nothing in the column `{header}` for {name}. "
                "Fill the cell, or delete its row."
            )
        return column

    def _numbers(self, header: str, rows: Indices) -> NDArray[np.float64]:
        with reported_as(DataError, f"The column `{header}` of {self._name} is not all numbers"):
            return cells.numbers_of(self._cells(header, rows))

    def _labels(self, header: str, rows: Indices) -> NDArray[np.str_]:
        return np.array(list(map(str, self._cells(header, rows).to_pylist())))

    def _number_lists(self, header: str, rows: Indices) -> NDArray[np.float64]:
        with reported_as(DataError, f"The column `{header}` of {self._name} is not all numbers"):
            numbers, lengths = cells.number_lists_of(self._cells(header, rows))
        if (differing := lengths != lengths[0]).any():
            first, other = self._names[rows[0]], self._names[rows[differing.argmax()]]
            raise DataError(
                f"{self._name} has {lengths[0]:,} numbers for {first}, and "
                f"{lengths[differing.argmax()]:,} for {other}. Every image needs as many."
            )
        return numbers.reshape(len(rows), -1)

    def _warn_of_unknown(self, names: Iterable[str]) -> None:
        if unknown := [name for name in dict.fromkeys(names) if name and name not in self._files]:
            logger.warning(
                f"{len(unknown):,} name(s) in {self._name}, such as {unknown[0]}, are not among "
                "the images, and are left out."
            )
