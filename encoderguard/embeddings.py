"""Checks and small operations on N×d embeddings."""

import numpy as np

from encoderguard.arrays import Floats
from encoderguard.errors import EncoderError

# A few float32 rounding steps: rows that differ by less hold no information.
_ROUNDING = 1e-6


def require_finite(embeddings: Floats, name: str) -> None:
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
    """Scale along the last axis to length one. A row of zeros stays so."""
    lengths = np.sqrt(np.einsum("...d,...d->...", rows, rows, dtype=np.float64))[..., None]
    scaled: Floats = rows / np.where(lengths > 0, lengths, 1).astype(rows.dtype)
    return scaled


def row_cosines(first: Floats, second: Floats) -> Floats:
    cosines: Floats = np.sum(unit_rows(first) * unit_rows(second), axis=-1, dtype=np.float64)
    return cosines
