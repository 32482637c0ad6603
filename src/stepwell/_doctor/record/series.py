"""A record of readings that stays the same size however long the job runs."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

Array = NDArray[np.float64]
_KEPT = 256


class Series:
    """Keeps the newest readings whole, and the older ones ever more thinly."""

    def __init__(self, names: Sequence[str]) -> None:
        self._names = list(names)
        self._rows = np.empty((0, 1 + len(names)))
        self._old = self._retired = 0
        self._stride = 1

    def __len__(self) -> int:
        return len(self._rows)

    def __getitem__(self, name: str) -> Array:
        return self._rows[:, 1 + self._names.index(name)]

    @property
    def times(self) -> Array:
        return self._rows[:, 0]

    def until(self, time: float) -> "Series":
        """A copy without the later readings."""
        earlier = Series(self._names)
        earlier._rows = self._rows[self.times <= time]
        return earlier

    def add(self, time: float, values: Sequence[float]) -> None:
        self._rows = np.vstack([self._rows, [time, *values]])
        if len(self._rows) - self._old > _KEPT:
            self._retire()

    def _retire(self) -> None:
        if self._retired % self._stride:
            self._rows = np.delete(self._rows, self._old, axis=0)
        else:
            self._old += 1
        self._retired += 1
        if self._old == _KEPT:
            self._rows = np.delete(self._rows, np.s_[1:_KEPT:2], axis=0)
            self._old, self._stride = _KEPT // 2, self._stride * 2
