"""Jumps within episodes."""

# Otherwise each call would evaluate the annotations of its inner functions.
from __future__ import annotations

import functools

import numpy as np

from stepwell import _native
from stepwell._engine.layout import EPISODE_SIZE, Tape
from stepwell._engine.open_table import OpenTable
from stepwell._read.request import ALL_STEPS, Rule
from stepwell._read.table_cache import SCAN, Key, kept, when_ready
from stepwell._schema.convert import Array

_KEY = Key("episodes")
_EPISODE_BYTES, _STREAM_BYTES = 26, 128


def advance(table: OpenTable, rule: Rule = ALL_STEPS) -> _native.EpisodeIndex | None:
    """Under the lock. Gives the index once it has caught up."""
    spare = table.store.budget.ram // 32

    def needs(index: _native.EpisodeIndex) -> int:
        episodes = table.entry.tape(Tape.EPISODES).size // EPISODE_SIZE
        # An episode that has lost its start is one of a stream's.
        streams = min(table.head().gap, len(range(*table.native.span())), 1 << 16) if table.entry.first else 0
        return 4096 + episodes * _EPISODE_BYTES + streams * _STREAM_BYTES + (spare if index.spare_bytes_used else 0)

    index = kept(table, _KEY, functools.partial(_native.EpisodeIndex, spare), needs, rule)
    return index if index.advance(table.native, SCAN) else None


def shift(table: OpenTable, ids: Array, by: Array) -> Array:
    """`by` has one number, or one for each id."""
    found = np.empty(ids.shape, np.int64)
    when_ready(
        table, functools.partial(advance, table), lambda index: index.shift(table.native, ids, by, 1, found, None)
    )
    return found


def around(table: OpenTable, ids: Array, offsets: Array) -> tuple[Array, Array]:
    """For each id and each offset, the nearest step; and whether that stands in for one that isn't there."""
    shape = len(ids), len(offsets)
    found, is_pad = np.empty(shape, np.int64), np.empty(shape, bool)

    def find(index: _native.EpisodeIndex) -> None:
        index.shift(table.native, ids, offsets, len(offsets), found, is_pad)

    when_ready(table, functools.partial(advance, table), find)
    return found, is_pad


def remaining(table: OpenTable, ids: Array) -> Array:
    counts = np.empty(ids.shape, np.int64)
    when_ready(table, functools.partial(advance, table), lambda index: index.remaining(table.native, ids, counts))
    return counts
