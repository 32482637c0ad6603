"""Which slots an index means, worked out without an array of all of them."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np
import torch

from stepwell._errors import BadIndex
from stepwell._schema import convert
from stepwell._schema.convert import Array

Index = tuple[Any, ...]


def as_tuple(index: Any) -> Index:
    return index if isinstance(index, tuple) else (index,)


def pick(axis: range, index: Any) -> Array | None:
    """The items at an integer index, or at an array of them. None for any other kind of index."""
    if isinstance(index, slice | str | tuple) or index is None or index is ...:
        return None
    at = convert.to_array(index)
    if at.dtype.kind not in "iu":
        return None
    at, count = at.astype(np.int64, copy=False), len(axis)
    if at.size and not -count <= at.min() <= at.max() < count:
        raise BadIndex(f"index {at.max() if at.max() >= count else at.min()} is out of bounds for {count} steps.")
    return np.asarray(axis.start + at % max(count, 1) * axis.step)


class Grid(NamedTuple):
    """Slots that are laid out as a strided tensor is. The one at `(i, j)` is `offset + axes[0][i] + axes[1][j]`."""

    axes: tuple[range, ...]
    offset: int = 0

    @classmethod
    def of(cls, shape: tuple[int, ...]) -> Grid:
        """Slots 0, 1, 2 and so on, row by row."""
        strides = (math.prod(shape[axis + 1 :]) for axis in range(len(shape)))
        return cls(tuple(range(0, size * stride, stride) for size, stride in zip(shape, strides, strict=True)))

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(map(len, self.axes))

    def slots(self) -> Array:
        return self._crossed([_array(axis) for axis in self.axes])

    def transposed(self, first: int, second: int) -> Grid:
        axes = list(self.axes)
        axes[first], axes[second] = axes[second], axes[first]
        return Grid(tuple(axes), self.offset)

    def sliced(self, index: Index) -> Grid | None:
        """The part that slices name, perhaps among ints. None for any other index."""
        if len(index) > len(self.axes) or not any(isinstance(item, slice) for item in index):
            return None
        axes, offset = [], self.offset
        for axis, item in zip(self.axes, index, strict=False):
            if isinstance(item, slice):
                axes.append(axis[item])
            elif (picked := pick(axis, item)) is not None and not picked.ndim:
                offset += int(picked)
            else:
                return None
        return Grid((*axes, *self.axes[len(index) :]), offset)

    def at(self, index: Index) -> Array | None:
        """The slots that ints, arrays of ints and slices name. None for any other index."""
        if len(index) > len(self.axes):
            return None
        if (slots := self._at_coordinates(index)) is not None:
            return slots
        pairs = zip(self.axes, index, strict=False)
        if not all(isinstance(item, slice) or pick(axis, item) is not None for axis, item in pairs):
            return None
        slots, index = self.narrowed(index)
        return torch.from_numpy(slots)[index].numpy()

    def narrowed(self, index: Index) -> tuple[Array, Index]:
        """The slots that any index touches, each once, and the index that picks the same from just their values."""
        if (slots := self._at_coordinates(index)) is not None:
            slots, places = _distinct(slots)
            return slots, (places, *index[len(self.axes) :])
        parts: list[Array] = []
        narrow = list(index)
        for axis, item in zip(self.axes, index, strict=False):
            if isinstance(item, slice):
                part, places = _array(axis[item]), slice(None)
            elif (picked := pick(axis, item)) is not None:
                part, places = _distinct(picked)
            else:
                break
            narrow[len(parts)] = places
            parts.append(part)
        return self._crossed([*parts, *map(_array, self.axes[len(parts) :])]), tuple(narrow)

    def _at_coordinates(self, index: Index) -> Array | None:
        """If the index begins with an int or an array of them for every axis, as a sampler's does."""
        if len(index) < len(self.axes):
            return None
        slots = np.asarray(self.offset)
        for axis, item in zip(self.axes, index, strict=False):
            if (picked := pick(axis, item)) is None:
                return None
            try:
                slots = np.asarray(slots + picked)
            except ValueError:
                raise BadIndex(f"indices of the shapes {slots.shape} and {picked.shape} don't go together.") from None
        return slots

    def _crossed(self, parts: list[Array]) -> Array:
        return np.asarray(sum(np.ix_(*parts), self.offset))


def _distinct(picked: Array) -> tuple[Array, Any]:
    """Each value once, and the index that gives `picked` from those."""
    values, places = np.unique(picked, return_inverse=True)
    return values, torch.from_numpy(places.reshape(picked.shape)) if picked.ndim else 0


def _array(axis: range) -> Array:
    return np.arange(axis.start, axis.stop, axis.step)
