"""The least priority in a table, which cpprb and RLlib scale their weights by. The engine only keeps sums."""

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
        self._capacity, self._stop = capacity, 0
        self._stamp: int | None = None  # of the last change of priorities that the bounds allow for

    def __reduce__(self) -> tuple[type, tuple[int]]:
        return Least, (self._capacity,)

    def set_priorities(self, table: TableHandle, ids: Array, priorities: Array) -> None:
        """Sets them under the lock, and lowers the bounds to match. A change made elsewhere has its blocks reread."""
        self._catch_up(table)
        drawable = priorities > 0
        np.minimum.at(self._bounds, ids[drawable] // _BLOCK % len(self._bounds), priorities[drawable])
        table.set_priorities(ids, priorities)
        self._stamp = table.changed_priorities(None)[0]

    def find(self, table: TableHandle) -> float:
        """Returns the least priority above 0, or infinity. Call it under the lock."""
        self._catch_up(table)
        bounds, (first, stop) = self._bounds, table.span()
        if stop != self._stop:
            # Nothing is known yet of the blocks with new steps.
            bounds[np.arange(max(first, self._stop) // _BLOCK, stop // _BLOCK + 1) % len(bounds)] = 0
            self._stop = stop
        while True:
            place = int(bounds.argmin())
            start = (first // _BLOCK + (place - first // _BLOCK) % len(bounds)) * _BLOCK
            least = _read_least(table, max(first, start), min(stop, start + _BLOCK))
            if least <= bounds[place]:
                return least
            bounds[place] = least

    def _catch_up(self, table: TableHandle) -> None:
        stamp, changed = table.changed_priorities(self._stamp)
        if stamp != self._stamp:
            self._bounds[slice(None) if changed is None else changed // _BLOCK % len(self._bounds)] = 0
            self._stamp = stamp


def _read_least(table: TableHandle, start: int, stop: int) -> float:
    priorities = table.priorities(np.arange(start, stop))
    return float(priorities.min(initial=np.inf, where=priorities > 0))
