"""Rids a table of damaged steps. Live ids are one range, so sound steps before a gap are kept by adding them again."""

from __future__ import annotations

import bisect
from typing import Any

import numpy as np

from stepwell._api.table import Table
from stepwell._engine.layout import FINISHES
from stepwell._engine.open_table import BACK, FLAGS, T
from stepwell._errors import Missing, StoreFull
from stepwell._schema import arguments, names, schema


def close(table: Table, bad: list[range]) -> str:
    """Returns what it did."""
    old = table.ids
    if bad[-1].start <= old.start:
        table.discard(before=bad[-1].stop)
        return f"its other {len(table):,} steps were kept"
    mover, starts = _Mover(table), [ids.start for ids in bad]
    # The steps since the last discard take room twice. A repair that is killed leaves them twice, and loses none.
    stride = min(4096, len(old) // 128 + 1)
    try:
        for id in old:
            gap = bisect.bisect(starts, id) - 1
            if id % stride == 0:
                table.discard(before=id)
            if gap < 0 or id not in bad[gap]:
                mover.move(id)
    except StoreFull as error:
        table.discard(before=id)
        raise StoreFull(f"the repair stopped for lack of room, and lost nothing. Run it again. {error}") from None
    finally:
        mover.cut_streams(before=2**62)
    table.discard(before=old.stop)
    return f"{len(table):,} sound steps were kept, under new ids from {old.stop} on; episodes were cut at the gaps"


class _Mover:
    """Adds steps again at their table's end, in the same streams and at the same places in their episodes."""

    def __init__(self, table: Table) -> None:
        self._table, self._backing = table, table._backing
        self._streams: dict[int, bytes | int] = {}  # by the old id of their last step, oldest first
        with self._backing.engine.locked:
            self._gap = self._backing.head().gap

    def move(self, id: int) -> None:
        table, backing = self._table, self._backing
        try:
            with backing.engine.locked:
                header = backing.headers(id, id + 1)[0]
            step = names.flatten(table.get([id]), backing.where)
            priority: Any = None if table.alpha is None else np.array([table.priorities(id)])
        except Missing:
            return  # the disk budget has evicted it
        key = self._streams.pop(id - header[BACK], None) or arguments.stream(arguments.OwnStream(f"repair {id}"))
        columns = schema.clean(step, table.fields, True, backing.where)
        backing.native.add_many(columns, [key], True, None, priority, table._store._evict, first_t=int(header[T]))
        if header[FLAGS] & FINISHES:
            backing.native.end(key, cut=False)
        self._streams[id] = key
        self.cut_streams(before=id - self._gap)

    def cut_streams(self, before: int) -> None:
        while self._streams and (last := next(iter(self._streams))) < before:
            self._backing.native.end(self._streams.pop(last), cut=True)
