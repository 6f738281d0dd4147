"""Checking an array of a suspect's outputs, and bringing each kind into its one form."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from encoderguard.embeddings import MAX_DIMENSION
from encoderguard.errors import DataError
from encoderguard.fingerprint.detection.output_kinds import MIN_ROWS, OutputKind
from encoderguard.fingerprint.detection.output_recognition import (
    are_whole,
    as_bytes,
    has_two_values,
    recognise,
    rows_with_repeats,
)
from encoderguard.fingerprint.detection.probabilities import as_probabilities, sum_to_one
from encoderguard.reports.wording import counted

_MAX_LABELS = 5_000
_SCORES_BY_CLASS = (
    "Give each class a column, with 0 for a probability that is not shown, "
    "or give a table with the columns label1, score1, label2, score2 and so on."
)
_SHAPES: dict[OutputKind, str] = {
    "embeddings": "Embeddings are N×d numbers, with a row for each image.",
    "bits": "Bits are N×d/8 bytes, or N×d zeros and ones, with a row for each image.",
    "scores": "Scores are N×K probabilities or logits, or N labels, with a row for each image.",
    "rankings": "Rankings are Q×k positions of images, with a row for each search.",
}


def checked_values(array: NDArray[Any], kind: OutputKind, images: int, name: str) -> NDArray[Any]:
    """Return an array as `SuspectOutputs` holds its kind, or raise `DataError`."""
    array = np.asarray(array)
    _require_rows(array, kind, images, name)
    if kind == "scores" and array.size == len(array):
        rows = _scores_of_column(array.reshape(-1), name)
    else:
        rows = _as_matrix(array, kind, name)
        _require_finite(rows, name)
        _require_varied(rows, name)
        if kind == "scores":
            _refuse_top_labels(rows, name)
        if kind != "rankings" or not _could_be_positions(rows):
            _require_kind(rows, kind, images, name)
        if kind == "scores":
            _refuse_sorted_scores(rows, name)
    if kind == "rankings":
        return _results(rows, images, name)
    if kind == "bits":
        return _unpacked(rows, name)
    return rows.astype(np.float32)


def _require_rows(array: NDArray[Any], kind: OutputKind, images: int, name: str) -> None:
    if array.ndim == 0 or array.size == 0:
        raise DataError(f"{name} has the shape {array.shape}. {_SHAPES[kind]}")
    if len(array) > images:
        raise DataError(
            f"{name} has {len(array):,} rows, and there are only {images:,} images. "
            "Row i must belong to image i."
        )
    if len(array) < MIN_ROWS:
        raise DataError(
            f"{name} has {counted(len(array), 'row')}, and at least {MIN_ROWS} are needed. "
            "A few hundred give the test its power."
        )
    if array.size > MAX_DIMENSION * len(array):
        raise DataError(f"{name} has more than {MAX_DIMENSION:,} values in a row.")


def _as_matrix(array: NDArray[Any], kind: OutputKind, name: str) -> NDArray[Any]:
    """Return N×d numbers, without the axes of length 1 that stacking single answers leaves."""
    is_column = array.size == len(array)
    if is_column and kind != "rankings":
        raise DataError(
            f"{name} has one value for each image, like a classifier's labels. "
            f"If so, use --kind scores. {_SHAPES[kind]}"
        )
    rows = array.reshape(len(array), -1)
    if array.dtype.kind not in "biuf" or rows.shape[1] not in (1, *array.shape[1:]):
        raise DataError(f"{name} holds {array.dtype} of shape {array.shape}. {_SHAPES[kind]}")
    return rows.astype(np.uint8) if rows.dtype.kind == "b" else rows


def _require_finite(rows: NDArray[Any], name: str) -> None:
    with np.errstate(over="ignore"):
        is_finite = np.isfinite(rows.astype(np.float32, copy=False)).all(axis=1)
    if not is_finite.all():
        raise DataError(
            f"{name} has NaN or infinite values in {counted(int(np.sum(~is_finite)), 'row')}, "
            f"such as row {is_finite.argmin()}. Get those outputs again."
        )


def _require_varied(rows: NDArray[Any], name: str) -> None:
    if (rows == rows[0]).all():
        raise DataError(
            f"{name} has the same output for every image, which shows nothing. "
            "Check how it was collected."
        )


def _require_kind(rows: NDArray[Any], kind: OutputKind, images: int, name: str) -> None:
    if (found := recognise(rows, images)) and found.kind != kind:
        advice = f"Use --kind {found.kind}. {found.remedy}".strip()
        raise DataError(
            f"{name} was given as {kind}, and seems to hold {found.description}. {advice}"
        )


def _refuse_top_labels(rows: NDArray[Any], name: str) -> None:
    if not _could_be_positions(rows) or as_probabilities(rows.astype(np.float64)) is not None:
        return
    # Searches by N images find results among as many at least.
    could_be_searches = rows.max() >= len(rows) / 2
    raise DataError(
        f"{name} was given as scores, and seems to hold each image's top labels. "
        "Keep only its first column, or give the classes' probabilities, which show far more."
        + (" Only if these are search results, use --kind rankings." if could_be_searches else "")
    )


def _refuse_sorted_scores(rows: NDArray[Any], name: str) -> None:
    if not (rows[:, :-1] >= rows[:, 1:]).all():
        return
    if rows.shape[1] == 2:  # One class in two may well win for every image.
        probabilities = as_probabilities(rows.astype(np.float64))
        if probabilities is None or sum_to_one(probabilities):
            return
    raise DataError(
        f"The scores in every row of {name} descend, so they seem to be each image's top few, "
        f"without their classes. {_SCORES_BY_CLASS}"
    )


def _scores_of_column(column: NDArray[Any], name: str) -> NDArray[Any]:
    """Return N labels as one-hot rows, and a score of one class in two as the scores of both."""
    if column.dtype.kind not in "biufUS":
        raise DataError(f"{name} holds {column.dtype}. {_SHAPES['scores']}")
    if column.dtype.kind == "f":
        _require_finite(column[:, None], name)
    _require_varied(column, name)
    if not are_whole(column):
        if (probabilities := as_probabilities(column[:, None])) is None:
            return np.stack([np.zeros_like(column), column], axis=1)
        return np.hstack([1 - probabilities, probabilities])
    labels, numbers = np.unique(column, return_inverse=True)
    if len(labels) > min(_MAX_LABELS, len(column) - 1):
        raise DataError(
            f"{name} has {len(labels):,} different labels for {len(column):,} images, which are "
            "too many for classes. Give each image's class, or its probabilities."
        )
    return np.asarray(numbers[:, None] == np.arange(len(labels)))


def _unpacked(rows: NDArray[Any], name: str) -> NDArray[np.uint8]:
    if has_two_values(rows):
        return np.asarray(rows == rows.max(), dtype=np.uint8)
    if (packed := as_bytes(rows)) is None:
        raise DataError(
            f"{name} was given as bits, and holds numbers from {rows.min():g} to {rows.max():g} "
            "that are neither bits nor bytes. For vectors, use --kind embeddings."
        )
    return np.unpackbits(packed, axis=1)


def _could_be_positions(rows: NDArray[Any]) -> bool:
    """Return whether rows are whole numbers that are better judged as rankings with a fault."""
    return are_whole(rows) and rows.min() >= -1 and not rows_with_repeats(rows).any()


def _results(rows: NDArray[Any], images: int, name: str) -> NDArray[np.int64]:
    """Return Q×k positions without each query itself, and with any −1 at the end of its row."""
    if not are_whole(rows):
        raise DataError(
            f"{name} was given as rankings, and holds fractions. If they are similarities or "
            "distances, give the positions of the results in their place, best first. "
            "For vectors use --kind embeddings, and for logits --kind scores."
        )
    queries = np.arange(len(rows))[:, None]
    if rows[rows != -1].min() >= 1 and (
        rows.max() == images or np.mean(rows[:, :1] == queries + 1) > 0.5
    ):
        raise DataError(f"{name} seems to count the images from 1. Subtract 1: the first is 0.")
    if (outside := (rows < -1) | (rows >= images)).any():
        row, column = np.argwhere(outside)[0]
        raise DataError(
            f"Row {row} of {name} has the position {rows[row, column]:.0f}, and the images' "
            f"positions are 0 to {images - 1:,}. Write -1 for a result that is none of the images."
        )
    if (repeats := rows_with_repeats(rows)).any():
        raise DataError(
            f"Row {repeats.argmax()} of {name} lists one image twice. List each result once, "
            "and fill a short row with -1."
        )
    results = np.where(rows == queries, -1, rows.astype(np.int64))
    results = np.take_along_axis(results, np.argsort(results < 0, axis=1, kind="stable"), axis=1)
    if not (longest := (results >= 0).sum(axis=1).max()):
        raise DataError(f"{name} lists no result but each query itself. Ask for more results.")
    return results[:, :longest]
