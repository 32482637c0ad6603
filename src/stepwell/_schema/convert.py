"""Turns a user's value into a field's exact form, or says why it can't be.

These functions raise a `FieldError` that doesn't yet say where; `schema.py` adds that.
"""

import math
import sys
from collections.abc import Sequence, Sized
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stepwell._errors import USE_A_NEW_TABLE, FieldError
from stepwell._schema import bfloat16
from stepwell._schema.field import MAX_AXES, MAX_STEP_BYTES, Field, clean_dtype, dtype_name, is_text, item_size
from stepwell._schema.pieces import can_slice

Array = NDArray[Any]
# Elements that are checked together. Checking takes several temporary arrays.
_AT_ONCE = 1 << 15
NOT_AN_ARRAY = "expected numbers, an array, str or bytes"
_RAGGED_ADVICE = "Convert it, or if its length varies, declare the field with None as its first dimension."


def to_array(value: Any) -> Array:
    """Shares the value's memory where it can."""
    if type(value) is np.ndarray and value.dtype.kind != "O":
        return value
    _refuse_masked(value, MAX_AXES)
    try:
        if hasattr(value, "detach"):
            value = bfloat16.from_torch(value.detach().resolve_conj().resolve_neg().cpu())
        elif isinstance(value, list | tuple) and value and hasattr(value[0], "detach"):
            value = [to_array(part) for part in value]
        array = np.asarray(value)
    except (TypeError, ValueError, RuntimeError, OverflowError) as error:
        raise FieldError(
            f"can't make one array of this {type(value).__name__} ({str(error).split('. ')[0].rstrip('.'):.120}). "
            + ("Convert it, as with `.float()`." if hasattr(value, "detach") else _RAGGED_ADVICE)
        ) from None
    if array.dtype.kind == "O":
        raise FieldError(f"{NOT_AN_ARRAY}, got {type(value).__name__} {value!r:.60}.")
    if isinstance(value, Sequence) and array.dtype.kind in "fc" and _has_rounded_ints(value, array):
        return _to_uint64(value)
    return array


def to_numbers(value: Any) -> Array:
    """For a value that is computed with, and not stored."""
    return bfloat16.widened(to_array(value))


def _refuse_masked(value: Any, depth: int) -> None:
    """`np.asarray` drops a mask, also inside a list."""
    # Another thread may be halfway through importing it.
    masked_array = getattr(sys.modules.get("numpy.ma"), "MaskedArray", None)
    if masked_array is None:
        return
    if isinstance(value, masked_array) and np.ma.is_masked(value):
        raise FieldError(
            "got a masked array, whose mask would be lost. Store `x.filled(0)` and `x.mask` as two fields."
        )
    if isinstance(value, list | tuple) and depth and not set(map(type, value)) <= {float, int, bool}:
        for part in value:
            _refuse_masked(part, depth - 1)


def _has_rounded_ints(value: Any, array: Array) -> bool:
    """NumPy rounds a list's ints to float if it also holds a float, or both signed and unsigned ints."""
    large = np.abs(array.real.astype(np.float64)) >= 2.0**53
    if not large.any():
        return False
    # Python compares an int with a float exactly, and NumPy's scalars don't.
    return bool(_python_numbers(np.asarray(value, object)[large]) != array[large].tolist())


def _to_uint64(value: Any) -> Array:
    """For a list such as `[2**64 - 1, 1]`, of which NumPy makes floats."""
    objects = np.asarray(value, object)
    numbers = _python_numbers(objects)
    if not all(isinstance(number, int) and number >= 0 for number in numbers):
        raise FieldError("the list mixes numbers that no one dtype holds exactly. Pass an array.")
    return np.array(numbers, np.uint64).reshape(objects.shape)


def _python_numbers(objects: Array) -> list[Any]:
    return [number.item() if hasattr(number, "item") else number for number in objects.flat]


def infer(name: str, value: Any, batched: bool) -> Field:
    """The field that a first value asks for."""
    has_rows = isinstance(value, list | tuple) or (isinstance(value, np.ndarray) and value.ndim)
    sample = value[0] if batched and has_rows and len(value) else value
    if isinstance(sample, str | bytes | bytearray):
        return Field((), str if isinstance(sample, str) else bytes)
    array = _without_rows(value) if batched and can_slice(value) and len(value) else to_array(value)
    if batched and not array.ndim:
        raise FieldError("expected a leading axis with a row for each step, got a scalar.")
    plain = type(value) in (bool, int, float, list, tuple) and not hasattr(sample, "dtype")
    reward = name == "reward" and plain and array.dtype.kind in "biuf"
    return Field(array.shape[batched:], np.float32 if reward else clean_dtype(array.dtype))


def _without_rows(value: Any) -> Array:
    """An empty array of the dtype and the rows' shape that it has as a whole, found without converting it whole."""
    first = to_array(value[:1])
    if not isinstance(value, list | tuple):
        return first[:0]
    at_once = _AT_ONCE // max(1, first.size) + 1
    dtypes = {to_array(value[start : start + at_once]).dtype for start in range(0, len(value), at_once)}
    return to_array(value) if any(dtype.kind in "US" for dtype in dtypes) else first[:0].astype(np.result_type(*dtypes))


def to_fixed(value: Any, field: Field, leading: int) -> Array:
    """An array of the field's dtype, with `leading` more axes in front."""
    array = to_array(value)
    if array.shape[leading:] != field.shape or array.ndim < leading:
        shape = f"({', '.join(['N'] * leading + [str(length) for length in field.shape])})" if leading else field.shape
        advice = (
            f"Reshape it, or {USE_A_NEW_TABLE.lower()}"
            if leading or array.shape[1:] != field.shape
            else "For many steps use add_batch or extend"
        )
        raise FieldError(f"expected {dtype_name(field)} {shape}, got {array.dtype} {array.shape}. {advice}.")
    return cast(array, field)


def to_bytes(value: Any, field: Field) -> bytes:
    """One step's value of a ragged or text field."""
    if is_text(field):
        if not isinstance(value, str if field.dtype is str else bytes | bytearray):
            raise FieldError(f"expected {dtype_name(field)}, got {type(value).__name__} {value!r:.60}.")
        _check_size(len(value))
        return value.encode("utf-8", "surrogatepass") if isinstance(value, str) else bytes(memoryview(value))
    array = to_array(value)
    if array.shape != (0,) and (not array.ndim or array.shape[1:] != field.shape[1:]):
        raise FieldError(f"expected {dtype_name(field)} {field.shape}, got {array.dtype} {array.shape}. Reshape it.")
    _check_size(array.size * field.dtype.itemsize)
    return cast(array, field).tobytes()


def size_of(value: Any, field: Field) -> int:
    """About what `to_bytes` would give, without making it. It is 0 for what that refuses."""
    if not isinstance(value, Sized) or getattr(value, "ndim", 1) == 0:
        return 0
    if isinstance(value, str):
        return len(value) * (1 if value.isascii() else 3)
    return len(value) * math.prod(length or 1 for length in field.shape[1:]) * item_size(field)


def from_bytes(data: bytearray, field: Field) -> Any:
    if is_text(field):
        return data.decode("utf-8", "surrogatepass") if field.dtype is str else bytes(data)
    return np.frombuffer(data, field.dtype).reshape(-1, *(length or 0 for length in field.shape[1:]))


def _check_size(size: int) -> None:
    if size > MAX_STEP_BYTES:
        raise FieldError(f"got {size:,} bytes, past the limit of {MAX_STEP_BYTES >> 20} MiB a step.")


def cast(array: Array, field: Field) -> Array:
    """Floats may round to a narrower float. Every other conversion must be exact."""
    source, target = array.dtype, field.dtype
    if source == target:
        return array
    expected = f"expected {target} {field.shape}, got {source} {array.shape}"
    array = bfloat16.widened(array)
    if array.dtype.kind not in "biufc":
        raise FieldError(f"{expected}, which holds no plain numbers.")
    with np.errstate(all="ignore"):
        converted: Array = (array if target.kind == "c" else array.real).astype(target, order="C")
        lost = _first_lost(array, converted)
    if lost is not None:
        scaled = array.dtype.kind == "f" and target == np.uint8 and len(field.shape) > 1
        raise FieldError(
            f"{expected} with values such as {lost} that {target} can't hold. "
            f"{'Store the frames before scaling them, or declare' if scaled else 'Declare'} the field as {source.name}."
        )
    return converted


def _first_lost(array: Array, converted: Array) -> Any:
    """The first element that the conversion has changed by more than it may, or None."""
    for start in range(0, array.size, _AT_ONCE):
        part = slice(start, start + _AT_ONCE)
        before = array.reshape(-1)[part] if array.flags.c_contiguous else array.flat[part]
        after = bfloat16.widened(converted.reshape(-1)[part])
        source, target = before.dtype, after.dtype
        if source.kind in "fc" and target.kind in ("c", source.kind):
            lost = np.isinf(after) & np.isfinite(before)
        else:
            lost = (after.real.astype(source) != before) | ((after.real < 0) != (before.real < 0))
            lost |= _out_of_range(before, target) | _out_of_range(after, source)
        if lost.any():
            return before[lost][0]
    return None


def _out_of_range(floats: Array, ints: np.dtype[Any]) -> Array | bool:
    """Such a float converts to whichever int the processor likes, which may be the very one that it came from."""
    if floats.dtype.kind not in "fc" or ints.kind not in "iu":
        return False
    limits, values = np.iinfo(ints), floats.real.astype(np.float64)
    outside: Array = (values < float(limits.min)) | (values >= float(limits.max + 1))
    return outside
