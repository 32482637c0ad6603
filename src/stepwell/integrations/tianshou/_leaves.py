"""What a buffer keeps under each name, and how values are converted to that, as Tianshou's arrays would."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd  # type: ignore[import-untyped]
import torch

from stepwell._errors import FieldError
from stepwell._schema.convert import Array
from stepwell.integrations._casting import numbers
from stepwell.integrations.tianshou._keys import is_branch, is_under, spelled

# Arrays `[steps, ...]` by flat name.
Rows = dict[str, Array]

_PIECE_BYTES = 1 << 20


class Leaf(NamedTuple):
    """One step's value. A table's notes hold these as lists, in this order."""

    shape: tuple[int, ...]
    dtype: str  # NumPy's name for it, or "" for a `Batch` with no keys
    tensor: tuple[str, ...] = ()  # torch's dtype and the device, if it came as a tensor

    @classmethod
    def of(cls, value: Any) -> "Leaf":
        """For a value `[steps, ...]`."""
        if isinstance(value, torch.Tensor):
            tensor = str(value.dtype).removeprefix("torch."), str(value.device)
            return cls(tuple(value.shape[1:]), numbers(value[:0], "a tensor").dtype.name, tensor)
        if isinstance(value, np.ndarray):
            return cls(value.shape[1:], value.dtype.name if value.dtype.kind in "biufc" else "object")
        return EMPTY if is_branch(value) else cls((), "object")

    @property
    def can_be_null(self) -> bool:
        return self.dtype.startswith(("float", "complex", "object"))

    def blank(self, *axes: int) -> Array:
        """What a step that lacks this key has: zeros, or None."""
        return (np.empty if self.dtype == "object" else np.zeros)((*axes, *self.shape), self.dtype)

    def fit(self, name: str, value: Any, count: int) -> Array:
        """Casts and broadcasts to `[count, ...]`. It shares the value's memory where it can."""
        if isinstance(value, torch.Tensor):
            value = numbers(value, name)
        if type(value) is np.ndarray and value.shape == (count, *self.shape) and value.dtype == self.dtype:
            return value
        array = self.blank(count)
        try:
            array[...] = value if isinstance(value, np.ndarray) else boxed(value)
        except (TypeError, ValueError, OverflowError):
            got = f"{value.dtype} {value.shape}" if isinstance(value, np.ndarray) else f"{value!r:.60}"
            raise FieldError(
                f"key {spelled(name)!r}: expected {self.dtype} {array.shape}, as its first value had, got {got}."
            ) from None
        return array

    def as_added(self, array: Any) -> Any:
        if not self.tensor:
            return array
        dtype, device = self.tensor
        device = "cpu" if device.startswith("cuda") and not torch.cuda.is_available() else device
        return torch.as_tensor(array).to(device, getattr(torch, dtype))


EMPTY = Leaf((), "")
Leaves = dict[str, Leaf]


def boxed(value: Any) -> Array:
    array = np.empty(1, object)
    array[0] = value
    return array


def as_one_row(value: Any) -> Any:
    """Gives one step's value the axis of steps."""
    if isinstance(value, np.ndarray | torch.Tensor):
        return value[None]
    if isinstance(value, int | float | np.number | np.bool_):
        return np.array([value])
    return value if is_branch(value) else boxed(value)


def merged(leaves: Leaves, new: Mapping[str, Leaf]) -> Leaves:
    """With those of `new` that it lacks. A `Batch` with no keys gives way to whatever is put in its place."""
    result = dict(leaves)
    for name, leaf in new.items():
        related = [other for other in result if is_under(other, name) or is_under(name, other)]
        if leaf == EMPTY and any(is_under(other, name) for other in related):
            continue
        for other in related:
            if result[other] == EMPTY:
                del result[other]
            elif other != name:
                outer, inner = sorted(map(spelled, (name, other)), key=len)
                raise FieldError(f"key {outer!r} can't be both an array and the Batch that holds {inner!r}.")
        result.setdefault(name, leaf)
    return leaves if result == leaves else result


def with_keys_of(values: Mapping[str, Any], leaves: Leaves) -> Leaves:
    """`leaves` itself, unless `values` brings a new key."""
    new = {name: Leaf.of(value) for name, value in values.items() if leaves.get(name, EMPTY) == EMPTY}
    return leaves if new.items() <= leaves.items() else merged(leaves, new)


def as_rows(values: Mapping[str, Any], leaves: Leaves, count: int) -> Rows:
    """An array for each leaf that has one, blank where `values` lacks it."""
    given = {name: value for name, value in values.items() if type(value) is np.ndarray or not is_branch(value)}
    return {
        name: leaf.fit(name, given[name], count) if name in given else leaf.blank(count)
        for name, leaf in leaves.items()
        if leaf != EMPTY
    }


def nulls(rows: Rows, count: int) -> Array:
    """Which steps have a NaN or a None."""
    found = np.zeros(count, bool)
    for array in rows.values():
        if array.dtype.kind in "fcO":
            is_null = pd.isnull(array) if array.dtype.kind == "O" else np.isnan(array)
            if is_null.any():
                found |= is_null.reshape(count, -1).any(axis=1)
    return found


def steps_in_a_piece(leaves: Sequence[Leaf]) -> int:
    step_bytes = sum(math.prod(leaf.shape) * np.dtype(leaf.dtype).itemsize for leaf in leaves if leaf.dtype)
    return max(1, _PIECE_BYTES // (step_bytes + 64))
