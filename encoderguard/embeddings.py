"""Checks and small operations on N×d embeddings."""

import numpy as np

from encoderguard.arrays import Floats
from encoderguard.errors import EncoderError

MAX_DIMENSION = 65_536
"""The most values in an embedding, whether an encoder or an API gives it."""

# A few float32 rounding steps: rows that differ by less hold no information.
_ROUNDING = 1e-6
_MIN_VARIANCE = 1e-9  # As a share of the largest variance.


def require_finite(embeddings: Floats, name: str) -> None:
    """Refuse embeddings with NaN or infinite values. `name` is their encoder's, for the error."""
    if not np.isfinite(embeddings).all():
        raise EncoderError(
            f"{name} returns NaN or infinite values. Check its weights and preprocessing."
        )


def require_informative(embeddings: Floats, name: str) -> None:
    """Refuse embeddings of distinct images that no test or score could use."""
    require_finite(embeddings, name)
    if np.ptp(embeddings, axis=0).max() <= _ROUNDING * np.abs(embeddings).max():
        raise EncoderError(
            f"{name} returns a constant: the same vector for every image. "
            "Check its weights and preprocessing."
        )


def unit_rows(rows: Floats) -> Floats:
    """Scale each row, along the last axis, to length one. A row of zeros stays zero."""
    lengths = np.sqrt(np.einsum("...d,...d->...", rows, rows, dtype=np.float64))[..., None]
    scaled: Floats = rows / np.where(lengths > 0, lengths, 1).astype(rows.dtype)
    return scaled


def has_unit_length(rows: Floats) -> bool:
    """Return whether each of N×d rows has length one, to within about 0.001."""
    return bool(np.allclose(np.linalg.norm(rows, axis=1), 1, atol=1e-3))


def principal_axes(rows: Floats, max_axes: int | None = None) -> tuple[Floats, Floats]:
    """Return the r principal variances of N×d rows, the largest first, and their axes as d×r.

    An axis along which the rows differ only by rounding is left out.
    """
    centred = rows - rows.mean(axis=0, dtype=np.float64)
    is_wide = centred.shape[1] > len(centred)
    gram = (centred @ centred.T if is_wide else centred.T @ centred) / len(centred)
    variances, axes = np.linalg.eigh(gram)
    rounding = (_ROUNDING * float(np.abs(rows).max())) ** 2
    kept = np.flatnonzero(variances > max(rounding, _MIN_VARIANCE * variances[-1]))[::-1][:max_axes]
    variances, axes = variances[kept], axes[:, kept]
    return variances, centred.T @ axes / np.sqrt(variances * len(centred)) if is_wide else axes


def half_whitened(rows: Floats, variances: Floats, axes: Floats) -> Floats:
    """Return the N×r principal components, each divided by the fourth root of its variance.

    The largest components then still count for most, but no longer for everything.
    """
    components: Floats = (rows - rows.mean(axis=0)) @ (axes * variances**-0.25)
    return components


def row_cosines(first: Floats, second: Floats) -> Floats:
    """Return the cosine between each row of `first` and the same row of `second`."""
    cosines: Floats = np.sum(unit_rows(first) * unit_rows(second), axis=-1, dtype=np.float64)
    return cosines
