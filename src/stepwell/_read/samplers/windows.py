"""Draws the anchors of windows, uniformly or by priority, from an index for each shape of window."""

import numpy as np

from stepwell import _native
from stepwell._engine.open_table import OpenTable
from stepwell._read.request import Window
from stepwell._read.samplers.base import Choice, TableSampler
from stepwell._read.table_cache import cache_of, stream_starts
from stepwell._schema.convert import Array

# A first look at a large table lets go of the lock after each so many rows.
_SCAN = 1 << 16
_MAX_SHAPES = 8


class WindowSampler(TableSampler):
    __slots__ = ("_window",)

    def __init__(self, table: OpenTable, window: Window) -> None:
        super().__init__(table)
        self._window = window._replace(edge=False)

    def choose(self, points: Array) -> Choice:
        table, window = self.table, self._window
        ids, masses = np.empty(len(points), np.int64), np.empty(len(points))
        while True:
            with table.store.locked:
                index = _index(table, window)
                if not index.advance(table.native, _SCAN):
                    continue
                if window.burn_in and not window.pad and not index.has_forbidden_all(table.native):
                    index.forbid_after(table.native, stream_starts(table).ids)
                return ids, masses, index.draw(table.native, points, ids, masses), index.count

    def _why_none_of(self, steps: int) -> str:
        table, window = self.table, self._window
        whole = f"{window.length} steps from its anchor on, or its episode's end" if window.pad else "all its steps"
        within = "stream" if window.across_episodes else "episode"
        return (
            f"{table.where}: none of its {steps:,} steps can anchor a window of {window.burn_in} + {window.length} "
            f"with stride {window.stride}. A window needs {whole} in one {within}"
            f"{'' if table.layout.alpha is None else ', and a priority above 0'}. Add steps, or ask for less."
        )


def _index(table: OpenTable, window: Window) -> _native.WindowIndex:
    """Indexes that haven't been used lately make way for this one."""
    indexes, budget = cache_of(table).window_indexes, table.store.budget
    index = indexes.pop(window, None) or _native.WindowIndex(
        window.burn_in, window.length, window.stride, window.pad, window.across_episodes
    )
    name = ("windows", table.table_id)
    needed = max(index.bytes, table.size() * 17 // 64 + 2048)

    def total() -> int:
        return needed + sum(other.bytes for other in indexes.values())

    while indexes and (len(indexes) >= _MAX_SHAPES or not budget.fits(total() - budget.charged(name))):
        del indexes[next(iter(indexes))]
    budget.require(total() - budget.charged(name), f"the index of windows in {table.where}")
    budget.charge(name, total())
    indexes[window] = index
    return index
