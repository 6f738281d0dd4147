"""Reading embeddings that were saved as a `.npy` file."""

from pathlib import Path

from encoderguard.arrays import Floats
from encoderguard.embeddings import require_informative
from encoderguard.errors import DataError, reported_as
from encoderguard.images.readers.numpy_files import map_npy


def load_embeddings(path: Path) -> Floats:
    """Read N×d embeddings as float32, or refuse another shape, NaN or a constant."""
    with reported_as(DataError, f"Cannot read {path}"):
        rows = map_npy(path)
    if rows.ndim != 2 or rows.dtype.kind not in "fiu" or rows.size == 0:
        raise DataError(
            f"{path} holds {rows.dtype} of shape {rows.shape}. Embeddings are N×d numbers."
        )
    rows = rows.astype("float32", copy=False)
    if len(rows) > 1:
        require_informative(rows, f"The encoder behind {path}")
    return rows
