"""Adds steps to several tables of one store, or to none of them."""

import collections
from collections.abc import Mapping, Sequence

from stepwell._engine.allocator import Allocator
from stepwell._errors import StoreFull
from stepwell._os.guards import Finally
from stepwell._schema.convert import Array
from stepwell._tables import drafts
from stepwell._tables.table_handle import TableHandle

Steps = Mapping[str, Array]


def extend_all(writes: Sequence[tuple[TableHandle, Steps]]) -> None:
    """Under the lock. Each table has fixed fields, none ragged, and its steps fit them. They go to its stream 0."""
    parts: dict[TableHandle, list[Steps]] = collections.defaultdict(list)
    for handle, steps in writes:
        parts[handle].append(steps)

    def release() -> None:
        for handle in parts:
            handle._table.reserved = None

    with Finally(release):
        try:
            for handle, own in parts.items():
                _reserve(handle, _count(own), _count(own) * handle._table.layout.most_blob_bytes)
        except StoreFull as full:
            release()
            try:
                sizes = {handle: _encoded_size(handle, own) for handle, own in parts.items()}
            except StoreFull:
                # That one describes a trial table, which holds no steps.
                raise full from None
            for handle, own in parts.items():
                _reserve(handle, _count(own), sizes[handle])
        for handle, steps in writes:
            handle.add_many(steps, [0], True, None, None)


def _count(parts: list[Steps]) -> int:
    return sum(len(next(iter(steps.values()))) for steps in parts)


def _reserve(handle: TableHandle, count: int, blob_bytes: int) -> None:
    """Makes room for so many steps, but for at most `capacity`: later steps reuse the room of those they evict."""
    table = handle._writable()
    head, share = table.head(), min(1.0, (table.entry.capacity or count) / max(1, count))
    count, blob_bytes = int(count * share), int(blob_bytes * share)
    needed = head._replace(next=head.next + count, blob=head.blob + blob_bytes, episodes=head.episodes + count)
    if any(table.entry.tape(tape).end < end for tape, end in table.ends(needed).items()):
        with table.store.changing:
            Allocator(table, handle.store._engine.table, False, head, needed, count).make()
    table.reserved = needed


def _encoded_size(handle: TableHandle, parts: list[Steps]) -> int:
    """The room that the steps need on the blob tape, measured by adding them to a trial table.

    Frames may take far less than their worst case. There is a margin, since an append needs room for one raw step more.
    """
    with drafts.unfinished(handle.store, "trial ", handle.capacity, handle.fields, None, notes={}) as trial:
        for steps in parts:
            trial.add_many(steps, [0], True, None, None)
        return trial._table.head().blob * 17 // 16 + 2 * handle._table.layout.most_blob_bytes
