"""What this process has worked out about a table's steps. It can be dropped at any time, and is used under the lock."""

# Otherwise each call would evaluate the annotations of its inner functions.
from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

from stepwell._engine.open_table import OpenTable
from stepwell._read.request import ALL_STEPS, Rule
from stepwell._read.stream_starts import Starts, StreamStarts

Index = TypeVar("Index")
Result = TypeVar("Result")

# A first look at a large table lets go of the lock after each so many rows.
SCAN = 1 << 16
_MAX_SHAPES, _MAX_INDEXES = 8, 2048


class Key(NamedTuple):
    kind: str  # as errors name it
    rule: Rule | None = None  # None for an index that all reads share
    shape: Any = None  # the `Window`, for an index of windows


class TableCache:
    def __init__(self) -> None:
        self.stream_starts = StreamStarts()
        self.indexes: dict[Key, tuple[Any, int]] = {}  # each with its bytes; the most recently used last
        self.bytes = 0

    def drop(self, key: Key) -> None:
        self.bytes -= self.indexes.pop(key)[1]


def cache_of(table: OpenTable) -> TableCache:
    cache: TableCache = table.sampling or TableCache()
    table.sampling = cache
    return cache


def stream_starts(table: OpenTable) -> Starts:
    return cache_of(table).stream_starts.find(table)


def kept(table: OpenTable, key: Key, make: Callable[[], Index], needs: Callable[[Index], int], rule: Rule) -> Index:
    """The index of that key, within `ram`.

    Args:
        needs: The bytes that it will take once it has caught up.
        rule: The rule of the read that wants it. Indexes for other rules and other windows make way if they have to.
    """
    cache = cache_of(table)
    index: Index
    index, size = cache.indexes.pop(key, None) or (make(), 0)
    # It is charged anew once it has outgrown its charge, or shrunk to half of it.
    if not size // 2 < (needed := needs(index)) <= size:
        cache.bytes -= size
        _make_room(table, cache, key, size := needed, rule)
    cache.indexes[key] = index, size
    return index


def kept_already(table: OpenTable, key: Key) -> Any:
    """None if there is no such index."""
    indexes = cache_of(table).indexes
    if (entry := indexes.pop(key, None)) is None:
        return None
    indexes[key] = entry
    return entry[0]


def when_ready(table: OpenTable, advance: Callable[[], Index | None], job: Callable[[Index], Result]) -> Result:
    """Calls `advance` until it gives an index that has caught up, and then `job`, without letting go of the lock."""
    while True:
        with table.store.locked:
            if (index := advance()) is not None:
                return job(index)


def _make_room(table: OpenTable, cache: TableCache, key: Key, size: int, rule: Rule) -> None:
    budget, name = table.store.budget, ("indexes", table.table_id)

    def is_crowded() -> bool:
        total = cache.bytes + size
        return (
            total > budget.ram // 2
            or len(cache.indexes) >= _MAX_INDEXES
            or not budget.fits(total - budget.charged(name))
        )

    if key.shape:
        for other in [other for other in cache.indexes if other.shape and other.rule == rule][: 1 - _MAX_SHAPES]:
            cache.drop(other)
    if is_crowded():
        for other in [other for other in cache.indexes if other.shape or other.rule not in (None, ALL_STEPS, rule)]:
            if is_crowded():
                cache.drop(other)
    budget.charge(name, cache.bytes)
    budget.require(size, f"the index of {key.kind} in {table.where}")
    cache.bytes += size
    budget.charge(name, cache.bytes)
