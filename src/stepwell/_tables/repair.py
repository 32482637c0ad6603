"""Rids a table of damaged steps. Live ids are one range, so sound steps before a gap are kept by adding them again."""

import numpy as np

from stepwell._errors import StoreFull
from stepwell._schema import pieces
from stepwell._schema.convert import Array
from stepwell._tables import copying, usage
from stepwell._tables.table_handle import TableHandle


def close_gaps(table: TableHandle, bad: list[range]) -> tuple[str, int]:
    """`bad` are the runs of damaged ids, in order. Returns what it did, and how many deleted steps it dropped."""
    old = range(*table.span())
    if bad[-1].start <= old.start:
        table.discard(bad[-1].stop)
        return f"its other {len(range(*table.span())):,} steps were kept", 0
    bounds = np.array([id for ids in bad for id in (ids.start, ids.stop)])

    def is_copied(ids: Array) -> Array:
        return table.are_readable(np.where(bounds.searchsorted(ids, side="right") % 2 == 0, ids, -1))

    places, deleted = copying.PlaceReader(table, old, is_copied), 0
    writer = copying.StepWriter(table, table.where, evict=table.store.policy.evict)
    # The steps since the last discard take room twice. A repair that is killed leaves them twice, and loses none.
    at_once = min(len(old) // 128 + 1, usage.steps_at_once(table))
    edges = [old.start, *bounds.tolist(), old.stop]
    try:
        for sound in map(range, edges[::2], edges[1::2]):
            for piece in places.with_room_for_labels(pieces.of_range(sound, at_once)):
                deleted += _move(table, piece, places, writer)
    finally:
        writer.cut_all()
    table.discard(old.stop)
    kept = len(range(*table.span()))
    return f"{kept:,} sound steps were kept, under new ids from {old.stop} on; episodes were cut at the gaps", deleted


def _move(table: TableHandle, ids: Array, places: copying.PlaceReader, writer: copying.StepWriter) -> int:
    """Returns how many of them had been deleted."""
    table.discard(int(ids[0]))
    with table.store.locked:
        # The disk budget may have evicted some.
        ids = ids[ids >= table.span()[0]]
        if (piece := copying.read_piece(table, places, ids)) is None:
            return len(ids)
    before = writer.count
    try:
        writer.add(piece.steps, piece.places, piece.priorities, piece.labels)
    except StoreFull as error:
        if added := writer.count - before:
            table.discard(int(piece.ids[added - 1]) + 1)
        raise StoreFull(f"the repair stopped for lack of room, and lost nothing. Run it again. {error}") from None
    return len(ids) - len(piece.ids)
