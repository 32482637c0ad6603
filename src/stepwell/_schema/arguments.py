"""Checks for the numbers, ids and keys that calls take."""

import math
import numbers
import os
from dataclasses import dataclass
from typing import Any

import numpy as np

from stepwell._errors import FieldError, UsageError
from stepwell._pickles import pickled_as
from stepwell._schema import bfloat16, names
from stepwell._schema.convert import NOT_AN_ARRAY, Array, cast, to_array, to_numbers
from stepwell._schema.field import Field

_ID = Field((), np.int64)
_FLAG = Field((), bool)
MAX_KEY = 1024
MAX_ALPHA = 10


@pickled_as("OwnStream")
@dataclass(frozen=True)
class OwnStream:
    """A stream key that lasts, as an int does, and that no user's key can equal."""

    name: str


def whole(value: Any, name: str, low: int, high: int = 2**62) -> int:
    """An int, also if it was spelled 1e6."""
    if type(value) is int and low <= value <= high:
        return value
    number = _scalar(value)
    if not (low <= number <= high and number == int(number)):
        limit = f"of at least {low}" if high == 2**62 else f"from {low} to {high:,}"
        raise UsageError(f"{name}: expected a whole number {limit}, got {value!r:.60}.")
    return int(number)


def real(value: Any, name: str, high: float) -> float:
    number = value if type(value) is float else _scalar(value)
    if not 0 <= number <= high:
        raise UsageError(f"{name}: expected a number from 0 to {high:g}, got {value!r:.60}.")
    return float(number)


def _scalar(value: Any) -> Any:
    value = value.item() if getattr(value, "ndim", None) == 0 else value
    return value if isinstance(value, numbers.Real) and not isinstance(value, bool) else math.nan


def ids(value: Any, where: str, what: str = "ids") -> Array:
    """Contiguous int64, of any shape."""
    if isinstance(value, dict) and hasattr(value, "ids"):
        raise UsageError(f"{where}: expected {what}, got a batch. Pass one of its attributes, such as `batch.ids`.")
    try:
        array = to_array(np.arange(value.start, value.stop, value.step) if isinstance(value, range) else value)
        if array.dtype == bool:
            raise FieldError(f"got bools. For a mask, pass `{what}[mask]`.")
        if bfloat16.kind_of(array.dtype) == "f" and np.abs(array).max(initial=0) >= 2 ** _exact_bits(array.dtype):
            raise FieldError(f"got {array.dtype} values that it may have rounded. Keep {what} as integers.")
        return np.asarray(cast(array, _ID), order="C")
    except FieldError as error:
        cause = str(error).partition(". Declare")[0]
        if cause.startswith(NOT_AN_ARRAY):
            cause = f"expected an int, or a list, range or array of them{cause.removeprefix(NOT_AN_ARRAY)}"
        raise UsageError(f"{where}: {what} must be whole numbers: {cause}") from None


def _exact_bits(dtype: np.dtype[Any]) -> int:
    return bfloat16.BITS if bfloat16.is_it(dtype) else int(np.finfo(dtype).nmant) + 1


def mask(value: Any, where: str) -> Array:
    try:
        array = cast(to_array(value), _FLAG)
    except FieldError:
        array = np.empty(())
    if array.ndim != 1:
        raise UsageError(f"{where}: expected `mask` to have one bool for each row, got {value!r:.80}.")
    return np.ascontiguousarray(array)


def require_alpha(alpha: float | None, where: str) -> float:
    if alpha is None:
        raise UsageError(f"{where} has no priorities. Create the table with `alpha=`, such as 0.6.")
    return alpha


def priorities(value: Any, alpha: float | None, where: str, first_row: int = 0) -> Array:
    """Contiguous float64, one for each row. Errors count the rows from `first_row`."""
    alpha = require_alpha(alpha, where)
    try:
        array = to_numbers(value)
    except FieldError as error:
        raise UsageError(f"{where}, priorities: {error}") from None
    if array.dtype.kind not in "biuf" or array.size != (array.shape[0] if array.ndim else 1):
        raise UsageError(f"{where}: expected one priority for each row, got {array.dtype} {array.shape}.")
    array = np.ascontiguousarray(array, np.float64).reshape(-1)
    # Sums of 2**63 such masses stay finite.
    limit = 10.0 ** (280 / max(alpha, 1))
    if array.size and not (array.min() >= 0 and array.max() <= limit):
        row = int(np.argmin((array >= 0) & (array <= limit)))
        raise UsageError(
            f"{where}: priorities must be from 0 to {limit:.0e}, but row {first_row + row} has {array[row]}. "
            "Nothing was changed. Use the absolute TD error, and look for NaN in the loss."
        )
    return array


def priority(value: Any, alpha: float | None, where: str) -> float:
    if type(value) is float and alpha is not None and 0 <= value <= 10.0 ** (280 / MAX_ALPHA):
        return value
    array = priorities(value, alpha, where)
    if len(array) != 1:
        raise UsageError(f"{where}: expected one priority for the step, got {len(array)}.")
    return float(array[0])


def stream(key: Any) -> int | bytes:
    """A stream's key as the native module takes it."""
    if isinstance(key, OwnStream):
        return b"L" + key.name.encode()
    plain = _plain_key(key, 0)
    if isinstance(plain, int):
        return plain
    name = b"N" + ascii(plain).encode()
    if len(name) > MAX_KEY:
        raise UsageError(f"stream: a key's text can have at most {MAX_KEY} characters, got {len(name)}.")
    return name


def streams(keys: Any) -> list[int | bytes]:
    if isinstance(keys, str | bytes) or not np.iterable(keys):
        raise UsageError(f"streams: expected a list with a key for each row, got {keys!r:.60}.")
    if isinstance(keys, np.ndarray) and keys.ndim == 1 and keys.dtype.kind == "i":
        return list(keys.tolist())
    return [stream(key) for key in keys]


def _plain_key(key: Any, depth: int) -> Any:
    key = key.item() if getattr(key, "ndim", None) == 0 else key
    if isinstance(key, str):
        return str.__str__(key)
    if isinstance(key, int) and -(2**63) <= key < 2**63:
        return int(key)
    if isinstance(key, tuple) and depth < 8 and len(key) <= 64:
        return tuple(_plain_key(part, depth + 1) for part in key)
    raise UsageError(f"stream: expected an int, a str or a short tuple of them, got {key!r:.60}.")


def path(value: Any) -> str:
    text = os.fsdecode(value) if isinstance(value, str | bytes | os.PathLike) else ""
    if not text or "\0" in text:
        raise UsageError(f"expected the path of a folder, got {value!r:.60}.")
    return os.path.realpath(os.path.expanduser(text))


def table_name(name: object) -> str:
    if not isinstance(name, str) or not 0 < len(name) <= names.MAX_NAME or not names.is_unicode(name):
        raise UsageError(f"expected a table's name as a str of 1 to {names.MAX_NAME} characters, got {name!r:.60}.")
    return str.__str__(name)
