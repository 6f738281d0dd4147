"""CIFAR's Python version is pickled. This reads it without running anything that it names."""

import pickle
from typing import IO, Any

import numpy as np


class _StandIn:
    """Takes the place of a NumPy array or dtype, and only keeps what it is given."""

    def __init__(self, *arguments: Any) -> None:
        self.fields = arguments

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self.fields = state

    def as_bytes(self) -> Any:
        content = next(f for f in self.fields[::-1] if isinstance(f, bytes | bytearray))
        return np.frombuffer(content, dtype=np.uint8)


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if module.startswith("numpy") and name in {
            "_reconstruct",
            "_frombuffer",
            "ndarray",
            "dtype",
        }:
            return _StandIn
        if (module, name) == ("_codecs", "encode"):  # How Python 3 writes bytes for Python 2.
            return lambda text, _: text.encode("latin1")
        raise pickle.UnpicklingError(f"it would run {module}.{name}, as no CIFAR file does")


def read_cifar_pickle(stream: IO[bytes]) -> dict[str, Any]:
    """The batch's fields, with `data` as flat bytes."""
    loaded = _Unpickler(stream, encoding="bytes").load()
    batch = {key.decode() if isinstance(key, bytes) else key: loaded[key] for key in loaded}
    return batch | {"data": batch["data"].as_bytes()}
