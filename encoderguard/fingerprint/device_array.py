"""A tensor that NumPy's functions accept, so that the mark's one formula also runs on a GPU."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np
import torch
from numpy.lib.mixins import NDArrayOperatorsMixin
from numpy.typing import NDArray
from torch import Tensor


class DeviceArray(NDArrayOperatorsMixin):
    """Hands each NumPy call on a float32 tensor to torch's function of the same name.

    Arrays and numbers among the arguments go to the tensor's device, where the result stays.
    Every float is float32, whatever type the call asks for.
    """

    dtype = np.dtype(np.float32)

    def __init__(self, tensor: Tensor) -> None:
        self.tensor, self.shape = tensor, tuple(tensor.shape)

    def __len__(self) -> int:
        return len(self.tensor)

    def __getitem__(self, index: Any) -> "DeviceArray":
        return DeviceArray(self.tensor[index])

    def __setitem__(self, index: Any, rows: "DeviceArray") -> None:
        self.tensor[index] = rows.tensor

    def astype(self, dtype: object) -> "DeviceArray":
        """Return the same array, which stays float32."""
        return self

    def __array__(self, dtype: object = None, copy: bool | None = None) -> NDArray[np.float32]:
        return self.tensor.cpu().numpy()

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        if method != "__call__":
            return NotImplemented
        return self._call_torch(ufunc.__name__, inputs, options)

    def __array_function__(
        self,
        function: Callable[..., Any],
        types: object,
        arguments: Iterable[Any],
        options: Mapping[str, Any],
    ) -> "DeviceArray":
        return self._call_torch(function.__name__, arguments, options)

    def _call_torch(
        self, name: str, arguments: Iterable[Any], options: Mapping[str, Any]
    ) -> "DeviceArray":
        options = {key: value for key, value in options.items() if key != "dtype"}
        # The caller may run its encoder under autocast, whose 16 bits would blur the mark.
        with torch.autocast(self.tensor.device.type, enabled=False):
            return DeviceArray(getattr(torch, name)(*map(self._on_device, arguments), **options))

    def _on_device(self, value: Any) -> Any:
        if isinstance(value, DeviceArray):
            return value.tensor
        if isinstance(value, list | tuple):
            return list(map(self._on_device, value))
        if isinstance(value, np.ndarray | np.generic | int | float):
            return torch.tensor(value, dtype=torch.float32, device=self.tensor.device)
        return value
