"""Finds where each stream's live steps begin, once eviction has taken its earlier ones."""

from typing import NamedTuple

import numpy as np

from stepwell._engine.layout import OPENS
from stepwell._engine.open_table import BACK, EPISODE, FLAGS, OpenTable
from stepwell._schema.convert import Array

_RUN = 4096
_MAX_REMEMBERED = 2048


class Starts(NamedTuple):
    """A *start* is a live step whose predecessor is gone."""

    ids: Array  # in order
    episodes: Array  # those that have lost their first step, in order
    oldest: Array  # the start of each of those

    def oldest_of(self, episode: int) -> int:
        """-1 if it isn't one of `episodes`."""
        at = self.episodes.searchsorted(episode)
        return int(self.oldest[at]) if at < len(self.episodes) and self.episodes[at] == episode else -1


class StreamStarts:
    """A start lies within the table's longest link of its oldest step.

    One stream that pauses makes that a long way. So only the nearest rows are read each time; the
    rare longer links are looked for once, and remembered.
    """

    def __init__(self) -> None:
        self._near = 256
        self._scanned = 0
        self._far: list[int] = []
        self._latest: tuple[range, Starts] | None = None

    def find(self, table: OpenTable) -> Starts:
        """Under the lock."""
        first, next_id = table.native.span()
        ids = range(first, min(next_id, first + table.head().gap) if first else 0)
        if self._latest is None or self._latest[0] != ids:
            self._latest = ids, self._search(table, ids.start, ids.stop)
        return self._latest[1]

    def _search(self, table: OpenTable, first: int, stop: int) -> Starts:
        self._remember_long_links(table, first, stop)
        near = min(stop, first + self._near)
        runs = [(start, min(near, start + _RUN)) for start in range(first, near, _RUN)]
        found = [np.empty((3, 0), np.int64)]
        for start, end in runs + [(id, id + 1) for id in self._far if id >= near]:
            run, rows = np.arange(start, end), table.headers(start, end)
            found.append(np.stack([run, rows[:, EPISODE], rows[:, FLAGS]])[:, run - rows[:, BACK] < first])
        ids, episodes, flags = np.concatenate(found, axis=1)
        inside = np.flatnonzero(flags & OPENS == 0)
        inside = inside[episodes[inside].argsort()]
        return Starts(ids.copy(), episodes[inside], ids[inside])

    def _remember_long_links(self, table: OpenTable, first: int, stop: int) -> None:
        self._far = [id for id in self._far if id >= first]
        while (start := max(self._scanned, first + self._near)) < stop:
            end = min(stop, start + _RUN)
            self._far += (start + np.flatnonzero(table.headers(start, end)[:, BACK] > self._near)).tolist()
            self._scanned = end
            if len(self._far) > _MAX_REMEMBERED:
                self._near, self._scanned, self._far = 2 * self._near, 0, []
