"""Counts that all of a store's processes share, such as the rows that a rate limiter has let through."""

import struct
import time

from stepwell._engine.allocator import Allocator
from stepwell._engine.layout import Tape
from stepwell._tables.table_handle import TableHandle

# A random name, the count, and when it last changed.
_TALLY = struct.Struct("<8sqq")
MAX_TALLIES = 64
_TAPE_BYTES = MAX_TALLIES * _TALLY.size


def add_within(handle: TableHandle, name: bytes, count: int, limit: int, start: int) -> int:
    """Adds `count` to the tally unless it is above `limit`, and returns what it was before.

    A tally that isn't there begins at `start`, in the place of the one that has been unused the longest.
    """
    handle.store.require_writable()
    with handle.store._engine.changing:
        table, tallies = handle._current(), bytearray(_TAPE_BYTES)
        if table.entry.tape(Tape.TALLIES).end < _TAPE_BYTES:
            head, evict = table.head(), handle.store.policy.evict
            Allocator(table, handle.store._engine.table, evict, head, head, coming=0).grow(Tape.TALLIES, _TAPE_BYTES)
            table.native.write(Tape.TALLIES, 0, tallies)
        table.native.read(Tape.TALLIES, 0, tallies)
        if is_new := (at := tallies.find(name)) < 0:
            at = min(range(0, _TAPE_BYTES, _TALLY.size), key=lambda at: _TALLY.unpack_from(tallies, at)[2])
        before: int = start if is_new else _TALLY.unpack_from(tallies, at)[1]
        after = before + count * (before <= limit)
        if is_new or after != before:
            table.native.write(Tape.TALLIES, at, _TALLY.pack(name, after, time.time_ns()))
        return before
