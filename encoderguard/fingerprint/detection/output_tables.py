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
from encoderguard.fingerprint.detection.probabilities import as_probabilities
from encoderguard.fingerprint.detection.searches import searched_images, sign_of_best_first
from encoderguard.images.file_names import FileNames
from encoderguard.reports.wording import counted

logger = logging.getLogger(__name__)

_LIST_HEADERS = {
    "embeddings": r"emb|vec|feat",
    "bits": r"bit|binary|code|hash",
    "scores": r"prob|score|logit",
}
_PREDICTION_HEADER = re.compile(r"predict(ed|ion)([ _](label|class))?|pred")
_LABEL_HEADER = re.compile(r"(\w+[ _])?(labels?|class)([ _](name|id))?|category|target")
_TOP_LABEL_HEADER = re.compile(r"label|class|categor|pred|top")
_TOP_SCORE_HEADER = re.compile(r"prob|score|conf|percent|logit")
_RANK_HEADER = re.compile(r"(\w+[ _])?(rank|position)")
_MEASURE_HEADER = re.compile(r"(\w+[ _])?(distance|score|similarity)")
_RESULT_HEADER = re.compile(r"result|match|neighbo|nearest|similar|retriev|found|\bhit|\d$")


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
        self._rank = next(filter(_RANK_HEADER.fullmatch, columns), None)
        self._key, *rivals = self._possible_keys(single)
        self._names = [each or "" for each in columns[self._key].to_pylist()]
        self._images = np.array(list(map(self._position, self._names)))
        if rival := next(filter(self._names_others, rivals), None):
            raise DataError(
                f"{name} names several images in a row, as search results do, and either "
                f"`{self._key}` or `{rival}` could be the image that was searched by. "
                "Call that column `query`."
            )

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
        """Return Q×k results, and the images that they count among: the queries, then the rest."""
        searches = self._searches()
        queries, images = sorted(searches), searched_images(searches, len(self._files.paths))
        places = {image: place for place, image in enumerate(images)}
        array = np.full((len(queries), max(1, *map(len, searches.values()))), -1, np.int64)
        for row, query in enumerate(queries):
            array[row, : len(searches[query])] = [places[each] for each in searches[query]]
        return array, np.array(images)

    def _names_images(self, column: pa.Array) -> bool:
        if cells.holds_numbers(column) or cells.holds_number_lists(column):
            return False
        return any(text in self._files for texts in cells.text_lists_of(column) for text in texts)

    def _possible_keys(self, headers: list[str]) -> list[str]:
        """Return which of these columns of names could hold each row's own image, or its query."""
        headers = [each for each in headers if not _RESULT_HEADER.search(each)] or headers
        headers = [each for each in headers if "query" in each] or headers
        if not self._rank:
            return headers
        ranks = self._columns[self._rank].to_pylist()

        def has_each_rank_once(header: str) -> bool:
            pairs = zip(self._columns[header].to_pylist(), map(str, ranks), strict=True)
            return len(set(pairs)) == len(ranks)

        return [*filter(has_each_rank_once, headers)] or headers

    def _names_others(self, header: str) -> bool:
        """Return whether a column names other images than the row's own, which a path does not."""
        rows = zip(self._images, cells.text_lists_of(self._columns[header]), strict=True)
        texts = ((image, text) for image, each in rows if image >= 0 for text in each)
        return any(not self._files.may_name(text, image) for image, text in texts)

    def _result_headers(self) -> list[str]:
        others = [each for each in self._naming if each != self._key and self._names_others(each)]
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
        for row in self._order_of_results(results) if is_long else range(len(results)):
            if (query := int(self._images[row])) >= 0:
                searches[query] += [n for n in map(self._position, results[row]) if n >= 0]
        for query, found in searches.items():
            if len(set(found)) < len(found):
                raise DataError(
                    f"{self._name} lists one result twice for {self._files.paths[query]}. "
                    "Keep one search for each image, and each of its results once."
                )
        return searches

    def _order_of_results(self, results: list[list[str]]) -> list[int]:
        """Order rows of one result each by their rank, or else their score, or else as they are."""
        rows = np.flatnonzero(self._images >= 0)
        if self._rank:
            values = self._numbers(self._rank, rows)
        elif header := next(filter(_MEASURE_HEADER.fullmatch, self._columns), None):
            values = self._least_for_best(header, rows, results)
        else:
            values = np.zeros(len(rows))
        return list(map(int, rows[np.argsort(values, kind="stable")]))

    def _least_for_best(
        self, header: str, rows: Indices, results: list[list[str]]
    ) -> NDArray[np.float64]:
        """Return a column with the best results least. Engines call either way round a score."""
        values, queries = self._numbers(header, rows), self._images[rows]
        found = np.array([self._position(results[row][0]) if results[row] else -1 for row in rows])
        usual = 1 if header.endswith("distance") else -1
        sign = sign_of_best_first(queries, values, found == queries)
        if sign is None and not header.endswith("similarity"):
            raise DataError(
                f"The results in {self._name} are not in the order of `{header}`, and its best "
                "value could be the highest or the lowest. Add a column `rank`, or list each "
                "search's results best first."
            )
        if sign == -usual and np.ptp(values):
            logger.warning(
                f"The {'lowest' if sign == 1 else 'highest'} `{header}` in {self._name} is taken "
                "for the best, as its rows suggest. If that is wrong, add a column `rank`."
            )
        return (sign or usual) * values

    def _values(self, kind: OutputKind, rows: Indices) -> NDArray[Any]:
        """Return these rows of the list column, or of the numeric columns, or of the labels."""
        others = {h: column for h, column in self._columns.items() if h not in self._naming}
        if lists := [h for h, column in others.items() if cells.holds_number_lists(column)]:
            return self._number_lists(self._one_of(lists, _LIST_HEADERS[kind]), rows)
        if len(pairs := self._top_pairs(others)) > 1:
            return self._scores_by_class(pairs, rows)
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

    def _top_pairs(self, headers: Iterable[str]) -> list[tuple[str, str]]:
        """Return the pairs of columns such as `label1` and `score1`, of each image's top few."""
        labels: dict[str, str] = {}
        scores: dict[str, str] = {}
        for header in headers:
            if number := re.search(r"\d+", header):
                if _TOP_SCORE_HEADER.search(header):
                    scores.setdefault(number[0], header)
                elif _TOP_LABEL_HEADER.search(header):
                    labels.setdefault(number[0], header)
        return [(label, scores[number]) for number, label in labels.items() if number in scores]

    def _scores_by_class(self, pairs: list[tuple[str, str]], rows: Indices) -> NDArray[np.float32]:
        """Return N×K probabilities, which are 0 for a class that is not among an image's top."""
        labels = np.stack([self._labels(label, rows) for label, _ in pairs], axis=1)
        scores = np.stack([self._numbers(score, rows) for _, score in pairs], axis=1)
        classes, places = np.unique(labels, return_inverse=True)
        # The column of zeros stands for the classes that are not shown.
        probabilities = as_probabilities(np.column_stack([scores, np.zeros(len(rows))]))
        if probabilities is None:
            raise DataError(
                f"{self._name} has each image's top labels, and `{pairs[0][1]}` and the other "
                "scores seem to be no probabilities. Give them as fractions, from 0 to 1."
            )
        array = np.zeros((len(rows), len(classes)), np.float32)
        cell = np.arange(len(rows))[:, None], places.reshape(labels.shape)
        np.add.at(array, cell, probabilities[:, :-1])
        return array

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
                f"{counted(len(unknown), 'name')} in {self._name}, such as {unknown[0]}, could "
                "not be found among the images, and will be left out."
            )
