"""What stands in for one of a buffer's arrays. Assignments write through."""

import math
from typing import Any, SupportsIndex

import numpy as np

from stepwell._errors import BadIndex, UsageError
from stepwell._schema.convert import Array
from stepwell.integrations._column import Column
from stepwell.integrations.tianshou import _keys
from stepwell.integrations.tianshou._steps import Steps


class KeyColumn(Column):
    """A column that runs through several rings. A pickle or a copy of it is an array."""

    def __init__(self, steps: Steps, slots: range, name: str) -> None:
        leaf = steps.leaves[name]
        self.source, self._name, self._axes = (steps, slots, name), name, (len(slots),)
        self.shape = (*self._axes, *leaf.shape)
        self.dtype, self.ndim, self.size = np.dtype(leaf.dtype), len(self.shape), math.prod(self.shape)

    def __setitem__(self, index: Any, value: Any) -> None:
        indices, index = self._narrow(index)
        values = self._read(indices)
        try:
            values[index] = value
        except (IndexError, TypeError, ValueError) as error:
            kind = BadIndex if isinstance(error, IndexError) else UsageError
            raise kind(f"key {_keys.spelled(self._name)!r}: {error}.") from None
        self.write(indices, values)

    def write(self, indices: Array, values: Array) -> None:
        """Writes only the rows that differ, so that an assignment which changes nothing rewrites no table."""
        steps, slots, name = self.source
        if values.dtype.kind != "O" and values.size:
            changed = (_bytes(self._read(indices)) != _bytes(values)).any(axis=1)
            indices, values = indices[changed], values[changed]
        steps.edit(indices + slots.start, name, values)

    def __reduce__(self) -> Any:
        return np.array(self).__reduce__()

    def _read(self, slots: Array) -> Array:
        steps, own, name = self.source
        return steps.read(slots + own.start, [name])[name]


class Mirror(np.ndarray[Any, Any]):
    """An array in RAM that the tables have too. It and its views are read-only, so that no edit can miss the tables."""

    original: KeyColumn | None = None  # an array that NumPy derives from this one has none

    @classmethod
    def of(cls, column: KeyColumn, array: Array) -> "Mirror":
        mirror = array.view(cls)
        mirror.flags.writeable, mirror.original = False, column
        return mirror

    @property
    def column(self) -> Any:
        return np.asarray(self) if self.original is None else self.original

    def __getitem__(self, index: Any) -> Any:
        return np.asarray(self)[index]

    def __setitem__(self, index: Any, value: Any) -> None:
        self.column[index] = value

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, out: Any = None, **options: Any) -> Any:
        if method == "at" and isinstance(inputs[0], Mirror) and isinstance(inputs[0].column, Column):
            return NotImplemented
        if out is not None:
            options["out"] = tuple(each.column if isinstance(each, Mirror) else each for each in out)
        result = getattr(ufunc, method)(*(np.asarray(x) if isinstance(x, Mirror) else x for x in inputs), **options)
        return out[0] if out is not None and len(out) == 1 else result

    def __repr__(self) -> str:
        return repr(np.asarray(self))

    def __reduce_ex__(self, protocol: SupportsIndex) -> Any:
        return np.array(self).__reduce__()

    def copy(self, order: Any = "C") -> Any:
        return np.array(self, order=order)


def _bytes(values: Array) -> Array:
    return np.ascontiguousarray(values).reshape(len(values), -1).view(np.uint8)
