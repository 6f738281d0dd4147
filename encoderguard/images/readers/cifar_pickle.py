"""Reading the pickles of CIFAR's Python version, without running anything that they name."""

import pickle
from typing import IO, Any

import numpy as np

_NUMPY_NAMES = {"_reconstruct", "_frombuffer", "ndarray", "dtype"}


class _StandIn:
    """A stand-in for a pickled NumPy array or dtype, which only keeps the values it is given."""

    def __init__(self, *arguments: Any) -> None:
        self.fields = arguments

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self.fields = state

    def as_bytes(self) -> Any:
        content = next(f for f in self.fields[::-1] if isinstance(f, bytes | bytearray))
        return np.frombuffer(content, dtype=np.uint8)


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if module.startswith("numpy") and name in _NUMPY_NAMES:
            return _StandIn
        if (module, name) == ("_codecs", "encode"):  # How Python 3 writes bytes for Python 2.
            return lambda text, _: text.encode("latin1")
        raise pickle.UnpicklingError(f"it would run {module}.{name}, as no CIFAR file does")


def read_cifar_pickle(stream: IO[bytes]) -> dict[str, Any]:
    """Return the fields of a pickled CIFAR batch, with the images in `data` as flat bytes."""
    loaded = _Unpickler(stream, encoding="bytes").load()
    batch = {key.decode() if isinstance(key, bytes) else key: loaded[key] for key in loaded}
    return batch | {"data": batch["data"].as_bytes()}
