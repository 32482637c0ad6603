"""Rids a table of damaged steps. Live ids are one range, so sound steps before a gap are kept by adding them again."""

import numpy as np

from stepwell._errors import StoreFull
from stepwell._schema.convert import Array
from stepwell._tables import copying, usage
from stepwell._tables.table_handle import TableHandle


def close_gaps(table: TableHandle, bad: list[range]) -> str:
    """`bad` are the runs of damaged ids, in order. Returns what it did."""
    old = range(*table.span())
    if bad[-1].start <= old.start:
        table.discard(bad[-1].stop)
        return f"its other {len(range(*table.span())):,} steps were kept"
    bounds = np.array([id for ids in bad for id in (ids.start, ids.stop)])

    def is_sound(ids: Array) -> Array:
        return np.asarray(bounds.searchsorted(ids, side="right") % 2 == 0)

    places = copying.PlaceReader(table, old, is_sound)
    writer = copying.StepWriter(table, table.where, evict=table.store.policy.evict)
    # The steps since the last discard take room twice. A repair that is killed leaves them twice, and loses none.
    at_once = min(len(old) // 128 + 1, usage.steps_at_once(table))
    edges = [old.start, *bounds.tolist(), old.stop]
    try:
        for sound in map(range, edges[::2], edges[1::2]):
            for piece in copying.pieces(sound, at_once):
                _move(table, piece, places, writer)
    finally:
        writer.cut_all()
    table.discard(old.stop)
    kept = len(range(*table.span()))
    return f"{kept:,} sound steps were kept, under new ids from {old.stop} on; episodes were cut at the gaps"


def _move(table: TableHandle, piece: range, places: copying.PlaceReader, writer: copying.StepWriter) -> None:
    table.discard(piece.start)
    with table.store.locked:
        # The disk budget may have evicted some.
        if not (piece := range(max(piece.start, table.span()[0]), piece.stop)):
            return
        (steps, priorities), where = copying.read_steps(table, piece), places.read(piece)
    before = writer.count
    try:
        writer.add(steps, where, priorities)
    except StoreFull as error:
        table.discard(piece.start + writer.count - before)
        raise StoreFull(f"the repair stopped for lack of room, and lost nothing. Run it again. {error}") from None
