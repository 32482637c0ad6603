"""Stands in for an array of SB3's that isn't stored, but follows from the steps."""

from collections.abc import Callable
from typing import Any

import numpy as np

from stepwell._schema.convert import Array
from stepwell._slots.ring import Ring
from stepwell.integrations._column import Column
from stepwell.integrations._refusals import Unsupported


class Computed(Column):
    """A read-only column `[rows, envs]`. `compute` gives its values for a flat array of ids, with -1 for no step."""

    def __init__(
        self, ring: Ring, name: str, axes: tuple[int, int], dtype: type, compute: Callable[[Array], Array]
    ) -> None:
        self._ring, self._name, self._axes, self._compute = ring, name, axes, compute
        self.shape, self.dtype, self.ndim, self.size = axes, np.dtype(dtype), 2, ring.capacity

    def __setitem__(self, index: Any, value: Any) -> None:
        raise Unsupported(f"can't assign to {self._name}: it follows from the steps that were added.")

    def __reduce__(self) -> Any:
        return np.array(self).__reduce__()

    def _read(self, slots: Array) -> Array:
        with self._ring.locked:
            return self._compute(self._ring.ids(slots).reshape(-1)).reshape(slots.shape)
