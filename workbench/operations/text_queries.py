"""Reading the texts that customers search by, on which a mark's cost is measured."""

from pathlib import Path

import numpy as np

from encoderguard.errors import DataError

MAX_TEXTS = 5_000
_MAX_FILE_BYTES = 256 << 20


def read_texts(path: Path, seed: int) -> list[str]:
    """Return the distinct texts of a UTF-8 file with one on each line, or `MAX_TEXTS` of them."""
    path = path.expanduser()
    if not path.exists() or path.is_dir():
        raise DataError(f"There is no file {path}, which should have one text on each line.")
    if path.stat().st_size > _MAX_FILE_BYTES:
        raise DataError(f"{path} is over {_MAX_FILE_BYTES >> 20} MiB. Give a few thousand texts.")
    try:
        content = path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        content = None
    if content is None or "\0" in content:
        raise DataError(f"{path} is not UTF-8 text. Save it as UTF-8, with one text on each line.")
    texts = list(dict.fromkeys(filter(None, map(str.strip, content.split("\n")))))
    if not texts:
        raise DataError(f"{path} has no texts. Write one on each line.")
    chosen = np.random.default_rng(seed).permutation(len(texts))[:MAX_TEXTS]
    return [texts[index] for index in sorted(chosen)]
