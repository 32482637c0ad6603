"""Draws the anchors of windows, uniformly or by priority, from an index for each shape of window."""

# Otherwise each call would evaluate the annotations of its inner functions.
from __future__ import annotations

import numpy as np

from stepwell import _native
from stepwell._engine.open_table import OpenTable
from stepwell._read import subsets
from stepwell._read.request import ANY_STEP, Rule, Window
from stepwell._read.samplers.base import Choice, TableSampler
from stepwell._read.table_cache import SCAN, Key, kept, stream_starts
from stepwell._schema.convert import Array


class WindowSampler(TableSampler):
    __slots__ = ("_window",)

    def __init__(self, table: OpenTable, rule: Rule, window: Window) -> None:
        super().__init__(table, rule)
        self._window = window._replace(edge=False)

    def choose(self, points: Array) -> Choice:
        table, window = self.table, self._window
        ids, masses = np.empty(len(points), np.int64), np.empty(len(points))
        while True:
            with table.store.locked:
                subset = None
                if not subsets.is_plain(table, self.rule) and (subset := subsets.advance(table, self.rule)) is None:
                    continue
                index = _index(table, self.rule, window)
                if not index.advance(table.native, SCAN):
                    continue
                if window.burn_in and not window.pad and not index.has_forbidden_all(table.native):
                    index.forbid_after(table.native, stream_starts(table).ids)
                return ids, masses, index.draw(table.native, subset, points, ids, masses), index.count

    def _why_none_of(self, steps: int) -> str:
        table, window = self.table, self._window
        if window == ANY_STEP:
            return f"{table.where}: all of the {steps:,} steps to draw from have priority 0."
        whole = f"{window.length} steps from its anchor on, or its episode's end" if window.pad else "all its steps"
        within = "stream" if window.across_episodes else "episode"
        return (
            f"{table.where}: none of its {steps:,} steps can anchor a window of {window.burn_in} + {window.length} "
            f"with stride {window.stride}. A window needs {whole} in one {within}"
            f"{'' if table.layout.alpha is None else ', and a priority above 0'}. Later `offsets` count as such a "
            "window. Add steps, or ask for less."
        )


def _index(table: OpenTable, rule: Rule, window: Window) -> _native.WindowIndex:
    def make() -> _native.WindowIndex:
        return _native.WindowIndex(window.burn_in, window.length, window.stride, window.pad, window.across_episodes)

    def needs(index: _native.WindowIndex) -> int:
        return max(index.bytes, table.size() * 18 // 64 + 2048)

    return kept(table, Key("windows", rule, window), make, needs, rule)
