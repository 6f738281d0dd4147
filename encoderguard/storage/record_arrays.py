"""An array as a field of a record: its shape, and little-endian float32 in base64."""

import base64
from collections.abc import Mapping
from typing import Annotated, Any

import numpy as np
from pydantic import PlainSerializer, PlainValidator

from encoderguard.arrays import Floats
from encoderguard.errors import reported_as


def _read_array(value: Any) -> Floats:
    if isinstance(value, dict):
        if value.keys() != {"shape", "float32"}:
            raise ValueError("an array has a shape and float32")
        with reported_as(ValueError, "it is not an array"):
            content = base64.b64decode(value["float32"], validate=True)
            value = np.frombuffer(content, "<f4").reshape(value["shape"])
    if not isinstance(value, np.ndarray) or not np.isfinite(value).all():
        raise ValueError("it is not an array of finite numbers")
    return np.ascontiguousarray(value, np.float32)


def _write_array(array: Floats) -> dict[str, Any]:
    return {"shape": array.shape, "float32": base64.b64encode(array.astype("<f4").data).decode()}


Array = Annotated[Floats, PlainValidator(_read_array), PlainSerializer(_write_array)]
"""The type of a record's field that holds a finite float32 array."""


def require_shapes(record: object, shapes: Mapping[str, tuple[int, ...]]) -> None:
    """Raise `ValueError` unless each named array of the record has the given shape."""
    for name, shape in shapes.items():
        if getattr(record, name).shape != shape:
            raise ValueError(f"{name} must have the shape {shape}")
