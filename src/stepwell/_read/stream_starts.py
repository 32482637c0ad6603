"""Finds where each stream's live steps begin, once eviction has taken its earlier ones."""

import numpy as np

from stepwell._engine.open_table import BACK, OpenTable
from stepwell._schema.convert import Array

_RUN = 4096
_MAX_REMEMBERED = 2048


class StreamStarts:
    """A *start* is a live step whose predecessor is gone. It lies within the table's longest link of its oldest step.

    One stream that pauses makes that a long way. So only the nearest rows are read each time; the
    rare longer links are looked for once, and remembered.
    """

    def __init__(self) -> None:
        self._near = 256
        self._scanned = 0
        self._far: list[int] = []

    def find(self, table: OpenTable) -> tuple[Array, Array]:
        """Under the lock. Returns their ids, in order, and their headers."""
        first, next_id = table.native.span()
        stop = min(next_id, first + table.head().gap) if first else 0
        self._remember_long_links(table, first, stop)
        near = min(stop, first + self._near)
        runs = [(start, min(near, start + _RUN)) for start in range(first, near, _RUN)]
        ids, headers = [np.empty(0, np.int64)], [np.empty((0, 5), np.int64)]
        for start, end in runs + [(id, id + 1) for id in self._far if id >= near]:
            run, rows = np.arange(start, end), table.headers(start, end)
            are_starts = run - rows[:, BACK] < first
            ids.append(run[are_starts])
            headers.append(rows[are_starts])
        return np.concatenate(ids), np.concatenate(headers)

    def _remember_long_links(self, table: OpenTable, first: int, stop: int) -> None:
        self._far = [id for id in self._far if id >= first]
        while (start := max(self._scanned, first + self._near)) < stop:
            end = min(stop, start + _RUN)
            self._far += (start + np.flatnonzero(table.headers(start, end)[:, BACK] > self._near)).tolist()
            self._scanned = end
            if len(self._far) > _MAX_REMEMBERED:
                self._near, self._scanned, self._far = 2 * self._near, 0, []
