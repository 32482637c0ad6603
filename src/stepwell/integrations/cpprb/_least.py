"""The least priority in a table, which cpprb scales its weights by. The engine only keeps sums."""

import os

import numpy as np

from stepwell._pickles import pickled_as
from stepwell._schema.convert import Array
from stepwell._tables.table_handle import TableHandle

_BLOCK = 1024


@pickled_as("CpprbLeast")
class Least:
    """Keeps a lower bound for each block of ids, and reads only the blocks whose bound is the lowest.

    Evicting a step or raising its priority leaves a bound valid. Priorities of 0, which are never drawn, don't count.
    """

    def __init__(self, capacity: int) -> None:
        self._bounds = np.zeros(capacity // _BLOCK + 2)
        self._capacity, self._stop, self._token = capacity, 0, os.urandom(8).hex()

    def __reduce__(self) -> tuple[type, tuple[int]]:
        return Least, (self._capacity,)

    @property
    def name(self) -> str:
        """Whoever last updated priorities leaves this in the table's notes. All others' bounds are then stale."""
        return f"{self._token} {os.getpid()}"

    def forget(self) -> None:
        self._bounds[:] = 0

    def lower(self, ids: Array, priorities: Array) -> None:
        drawable = priorities > 0
        np.minimum.at(self._bounds, ids[drawable] // _BLOCK % len(self._bounds), priorities[drawable])

    def find(self, table: TableHandle) -> float:
        """Under the lock."""
        bounds, (first, stop) = self._bounds, table.span()
        if stop != self._stop:
            bounds[np.arange(max(first, self._stop) // _BLOCK, stop // _BLOCK + 1) % len(bounds)] = 0
            self._stop = stop
        while True:
            place = int(bounds.argmin())
            start = (first // _BLOCK + (place - first // _BLOCK) % len(bounds)) * _BLOCK
            least = _read_least(table, max(first, start), min(stop, start + _BLOCK))
            if least <= bounds[place]:
                return least
            bounds[place] = least


def _read_least(table: TableHandle, start: int, stop: int) -> float:
    priorities = table.priorities(np.arange(start, stop))
    return float(priorities.min(initial=np.inf, where=priorities > 0))
