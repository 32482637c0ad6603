"""Converts values as assigning them to the framework's array would."""

from typing import Any

import numpy as np

from stepwell._errors import FieldError
from stepwell._fields.convert import Array, to_array

_PLAIN = (float, int, bool, np.ndarray, np.generic)


def numbers(value: Any, name: str, dtype: Any = None) -> Array:
    """Unlike a table, this rounds 0.7 to an integer `dtype`. It shares the value's memory where it can."""
    try:
        array = np.asarray(value) if isinstance(value, _PLAIN) else to_array(value)
    except FieldError as error:
        raise FieldError(f"field {name!r}: {str(error).partition(' Convert it')[0]}") from None
    if array.dtype.kind not in "biufc":
        raise FieldError(f"field {name!r}: expected numbers, got {array.dtype} {value!r:.60}.")
    return array if dtype is None else array.astype(dtype, copy=False)
