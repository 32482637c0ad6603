"""Verifies a whole store, and repairs it."""

from __future__ import annotations

import bisect
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from stepwell._errors import Missing
from stepwell._fields import arguments, names, schema
from stepwell._storage import durability
from stepwell._storage.backing import BACK, FLAGS, Backing, T
from stepwell._storage.engine import Engine
from stepwell._storage.layout import FINISHES
from stepwell._store.table import Table

# The lock is let go after each so many steps.
_RUN = 4096
_MAX_LISTED = 20


def check(engine: Engine, tables: Mapping[str, Table], repair: bool) -> list[str]:
    problems = list(engine.salvaged)
    with engine.changing:
        if flaws := engine.log.flaws():
            problems.append(f"the catalog has lost a copy of {flaws} records{'; it was rewritten' * repair}")
            if repair:
                engine.log.compact()
    for name in tables:
        if (table := tables.get(name)) is not None:
            problems += [f"table {name!r}: {problem}" for problem in _check_table(table, repair)]
    if repair:
        engine.salvaged = []
        durability.flush(engine)
    return problems


def _check_table(table: Table, repair: bool) -> Iterator[str]:
    backing = table._backing
    bad, linked = _verify(backing, repair)
    if not linked:
        yield f"links between steps are wrong{'; they were rewritten' * repair}"
    with backing.engine.changing:
        weighted = backing.layout.alpha is None or backing.ring.priorities_sound()
        if repair and not weighted:
            backing.ring.distrust_priorities()
            backing.ring.settle(priorities=True)
    if not weighted:
        yield f"priorities are damaged{'; those got the largest priority, as new steps do' * repair}"
    for ids, reason in bad[:_MAX_LISTED]:
        span = f"step {ids.start} is" if len(ids) == 1 else f"steps {ids.start} to {ids[-1]} are"
        yield f"{span} {'lost' if repair else 'damaged'} ({reason})"
    if rest := bad[_MAX_LISTED:]:
        yield f"so are {sum(len(ids) for ids, _ in rest):,} more steps, in {len(rest):,} places"
    if bad and repair:
        yield _close_gaps(table, [ids for ids, _ in bad])


def _verify(backing: Backing, repair: bool) -> tuple[list[tuple[range, str]], bool]:
    bad: list[tuple[range, str]] = []
    at, stop = backing.ring.span()
    linked = True
    while True:
        with backing.engine.changing:
            backing.ring.settle(priorities=False)
            if (at := max(at, backing.ring.span()[0])) >= stop:
                return bad, linked
            at, reason, links_right, _ = backing.ring.verify(at, min(stop, at + _RUN), mend=repair)
            if repair and not links_right:
                backing.engine.volume.touch(backing.slot, True)
        linked &= links_right
        if reason:
            start, reason = bad.pop() if bad and bad[-1][0].stop == at else (range(at, at), reason)
            at += 1
            bad.append((range(start.start, at), reason))


def _close_gaps(table: Table, bad: list[range]) -> str:
    """Live ids are one range, so sound steps that lie before a gap can only be kept by adding them again."""
    old = table.ids
    if len(bad) == 1 and bad[0].start <= old.start:
        table.discard(before=bad[0].stop)
        return f"its other {len(table):,} steps were kept"
    mover, starts = _Mover(table), [ids.start for ids in bad]
    for id in old:
        gap = bisect.bisect(starts, id) - 1
        if gap < 0 or id not in bad[gap]:
            mover.move(id)
        # A repair that is killed leaves the steps since the last discard twice, and loses none.
        if id % 256 == 0:
            table.discard(before=id + 1)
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
        backing.ring.add_many(columns, [key], True, None, priority, table._store._evict, first_t=int(header[T]))
        if header[FLAGS] & FINISHES:
            backing.ring.end(key, cut=False)
        self._streams[id] = key
        self.cut_streams(before=id - self._gap)

    def cut_streams(self, before: int) -> None:
        while self._streams and (last := next(iter(self._streams))) < before:
            self._backing.ring.end(self._streams.pop(last), cut=True)
