"""One field of a ring, standing in for the array that a framework would have."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from stepwell._errors import BadIndex, UsageError
from stepwell._pickles import pickled_as
from stepwell._schema.convert import Array
from stepwell._slots.ring import Ring


@pickled_as("Column")
class Column(np.lib.mixins.NDArrayOperatorsMixin):
    """Indexes like an array `[*axes, ...]`, and reads only the rows that the first index names.

    Assignment writes through, except to slots that hold no step, which stay zero. What it returns is a read-only
    copy, so that `column[i][j] = x` raises instead of being lost.

    Args:
        axes: The shape of the slots, such as `(rows, envs)`. By default flat.
    """

    def __init__(self, ring: Ring, name: str, axes: tuple[int, ...] | None = None) -> None:
        self._ring, self._name, self._axes = ring, name, axes or (ring.capacity,)
        field: Any = ring.table.fields[name]
        self.shape: tuple[int, ...] = (*self._axes, *field.shape)
        self.dtype, self.ndim, self.size = field.dtype, len(self.shape), math.prod(self.shape)

    def __len__(self) -> int:
        return self.shape[0]

    def __repr__(self) -> str:
        return f"<column {self._name!r}: {self.dtype} {self.shape}>"

    def __getitem__(self, index: Any) -> Any:
        slots, index = self._narrow(index)
        values = self._read(slots)
        values.flags.writeable = False
        part = _as_numpy_does(lambda: values[index])
        if isinstance(part, np.ndarray):
            part.flags.writeable = False
        return part

    def __setitem__(self, index: Any, value: Any) -> None:
        slots, index = self._narrow(index)
        before = self._read(slots)
        after = before.copy()
        _as_numpy_does(lambda: after.__setitem__(index, value))
        changed = (_bytes(before, slots) != _bytes(after, slots)).any(axis=-1) & (self._ring.ids(slots) >= 0)
        if changed.any():
            self._ring.write(slots[changed], {self._name: after[changed]})

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        """The whole column. It is writable only if a copy was asked for."""
        if copy is False:
            raise UsageError(f"{self!r} is on disk, so it can't become an array without a copy.")
        return np.array(self[:], dtype) if copy else np.asarray(self[:], dtype)

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, out: Any = None, **options: Any) -> Any:
        if method == "at" and isinstance(inputs[0], Column):
            return NotImplemented
        arrays = [value[:] if isinstance(value, Column) else value for value in inputs]
        if out is None:
            return getattr(ufunc, method)(*arrays, **options)
        results = tuple(np.array(target) if isinstance(target, Column) else target for target in out)
        getattr(ufunc, method)(*arrays, out=results, **options)
        for target, result in zip(out, results, strict=True):
            if isinstance(target, Column):
                target[:] = result
        return out[0] if len(out) == 1 else out

    def __getattr__(self, name: str) -> Any:
        """An array's other methods, such as `max` and `copy`, work on the whole column."""
        if name.startswith("_") or not hasattr(np.ndarray, name):
            raise AttributeError(f"a column has no attribute {name!r}")
        return getattr(self[:], name)

    def _is_same(self, other: object) -> bool:
        return isinstance(other, Column) and vars(other) == vars(self)

    def _read(self, slots: Array) -> Array:
        return self._ring.get_or_fill(self._ring.ids(slots), [self._name])[self._name]

    def _narrow(self, index: Any) -> tuple[Array, tuple[Any, ...]]:
        """The slots of the rows that `index` touches, and the index that picks the same from just those rows."""
        first, *rest = index if isinstance(index, tuple) and index else (... if isinstance(index, tuple) else index,)
        rows, first = _as_numpy_does(lambda: self._rows(first))
        width = math.prod(self._axes[1:])
        return (rows[:, None] * width + np.arange(width)).reshape(len(rows), *self._axes[1:]), (first, *rest)

    def _rows(self, index: Any) -> tuple[Array, Any]:
        if isinstance(index, slice):
            return np.arange(*index.indices(len(self))), slice(None)
        wanted = np.asarray(index)
        if wanted.dtype == bool and wanted.shape == self.shape[:1]:
            wanted = np.flatnonzero(wanted)
        if wanted.dtype.kind not in "iu":
            return np.arange(len(self)), index
        wanted = wanted.astype(np.int64)
        if (outside := (wanted < -len(self)) | (wanted >= len(self))).any():
            raise IndexError(f"index {wanted[outside][0]} is out of bounds for axis 0 with size {len(self)}")
        rows, places = np.unique(wanted % len(self), return_inverse=True)
        return rows, places.reshape(wanted.shape) if wanted.ndim else 0


def _bytes(values: Array, slots: Array) -> Array:
    return values.reshape(*slots.shape, math.prod(values.shape[slots.ndim :])).view(np.uint8)


def _as_numpy_does(operation: Callable[[], Any]) -> Any:
    try:
        return operation()
    except (IndexError, ValueError) as error:
        raise (BadIndex if isinstance(error, IndexError) else UsageError)(f"{error}.") from None
