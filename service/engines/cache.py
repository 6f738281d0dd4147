"""The cache on disk of ONNX models that are slow to make."""

import hashlib
import logging
from collections.abc import Callable
from contextlib import ExitStack, suppress
from pathlib import Path

from filelock import FileLock

from encoderguard.errors import WriteError
from encoderguard.storage.files import write_atomically
from encoderguard.storage.records import canonical_json

logger = logging.getLogger(__name__)

FORMAT_VERSION = 1
_DIGEST_BYTES = 32


def _warn_of_slow_starts(error: WriteError) -> None:
    logger.warning("Each start will be slow, since --cache cannot keep its model. %s", error)


def cached(
    folder: Path,
    key: list[str],
    make: Callable[[], bytes],
    warn: Callable[[WriteError], None] = _warn_of_slow_starts,
) -> bytes:
    """Return the model that `folder` holds under `key`, or make it and store it there.

    A file is the model's SHA-256 and then the model, so that a damaged file is made again. `warn`
    is called if the file cannot be written.
    """
    name = hashlib.sha256(canonical_json(key)).hexdigest()[:32]
    path = folder / f"{name}.v{FORMAT_VERSION}.engine"
    with ExitStack() as held:
        with suppress(OSError):
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            # With the lock, replicas that start together make the model only once.
            held.enter_context(FileLock(path.with_suffix(".lock")))
        with suppress(OSError), path.open("rb") as file:
            digest, model = file.read(_DIGEST_BYTES), file.read()
            if digest == hashlib.sha256(model).digest():
                return model
        model = make()
        try:
            # The file is private, since it holds the owner's weights.
            write_atomically(path, hashlib.sha256(model).digest() + model, mode=0o600)
        except WriteError as error:
            warn(error)
        return model
