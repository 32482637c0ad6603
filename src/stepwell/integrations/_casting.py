"""Converts values as assigning them to the framework's array would."""

from typing import Any

import numpy as np

from stepwell._errors import FieldError
from stepwell._schema import bfloat16
from stepwell._schema.convert import Array, to_array

_PLAIN = (float, int, bool, np.ndarray, np.generic)


def numbers(value: Any, name: str, dtype: Any = None) -> Array:
    """Unlike a table, this rounds 0.7 to an integer `dtype`. It shares the value's memory where it can."""
    try:
        array = bfloat16.widened(np.asarray(value) if isinstance(value, _PLAIN) else to_array(value))
    except FieldError as error:
        raise FieldError(f"field {name!r}: {str(error).partition(' Convert it')[0]}") from None
    if array.dtype.kind not in "biufc":
        raise FieldError(f"field {name!r}: expected numbers, got {array.dtype} {value!r:.60}.")
    return array if dtype is None else array.astype(dtype, copy=False)


def fit(key: str, array: Array, axes: tuple[int, ...], field: Any) -> Array:
    """Casts and broadcasts as assigning to an array `[*axes, ...]` would."""
    array, shape = array.astype(field.dtype, copy=False), (*axes, *field.shape)
    if array.shape == shape:
        return array
    try:
        return np.broadcast_to(array.reshape(array.shape[-len(shape) :]), shape)
    except ValueError:
        raise FieldError(f"key {key!r}: expected shape {shape}, got {array.shape}.") from None
