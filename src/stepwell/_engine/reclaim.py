"""Gives back the space of steps that are gone. All under the lock.

A step may share bytes with earlier steps of its stream, so their space can't go the moment that they
do. *Seals* bound that: each says how far back the steps from some id on may refer.
"""

from __future__ import annotations

from stepwell import _native
from stepwell._engine.catalog import Checkpoint, Seal
from stepwell._engine.files import PAGE
from stepwell._engine.layout import EPISODE_SIZE, Tape
from stepwell._engine.open_store import OpenStore
from stepwell._engine.open_table import OpenTable
from stepwell._engine.records import Record
from stepwell._engine.space import GRAIN, round_up

# A table keeps about this share of its size for steps that have been evicted, twice over.
_SHARE = 32


def next_seal(table: OpenTable, id: int) -> Record:
    """An operation that moves the floors up for the steps from `id` on, if it is time to."""
    entry, layout, head = table.entry, table.layout, table.head()
    last, streams = entry.seals[-1], table.native.stream_count()
    rows = head.next - entry.tape(Tape.ROWS).start // layout.width
    blobs = head.blob - entry.tape(Tape.BLOBS).start
    # Each stream should still reach its last row, its chunk and its group of frames.
    row_reach = max(rows // _SHARE, min(rows // 4, 2 * streams))
    blob_reach = max(blobs // _SHARE, min(blobs // 4, (64 << 10) + streams * layout.stream_reach))
    seal = Seal(id, max(last.row, head.next - row_reach), max(last.blob, head.blob - blob_reach))
    gained = (seal.row - last.row) * (layout.width + 2 * layout.version_size) + seal.blob - last.blob
    least = min(32 << 10, table.store.catalog.settings.disk // 128)
    return [["seal", table.table_id, *seal]] if id > last.id and gained >= max(least, entry.size // 64) else []


def trim(table: OpenTable, first: int, writing: bool = False) -> tuple[Record, int]:
    """Operations that drop the ids below `first`, and the bytes that they free.

    `writing`: the table has unpublished steps, which may refer to what is dropped.
    """
    entry, layout, head = table.entry, table.layout, table.head()
    first = max(first, table.native.span()[0])
    episode = table.first_episode(first)
    values: dict[str, object] = {"first": first, "episode": episode}
    seal = max((seal for seal in entry.seals if seal.id <= first), default=entry.seals[0])
    if first == head.next and not writing:
        seal = Seal(first, first, head.blob)
        values["seals"] = [seal]
    starts = {tape: layout.address(tape, first) for tape in layout.by_id} | {Tape.BLOBS: seal.blob}
    if layout.carry_size:
        starts[Tape.ROWS] = min(first, seal.row) * layout.width
    # The records just before `episode` speed up the episodes that have lost their start.
    starts[Tape.EPISODES] = episode * EPISODE_SIZE - PAGE
    operations, freed = [["set", table.table_id, values]], 0
    for tape, start in starts.items():
        extents = entry.tape(tape)
        start = min(start // GRAIN * GRAIN, extents.end)
        if start > extents.start:
            operations.append(["keep", table.table_id, tape, start, extents.end])
            freed += start - extents.start
    return operations, freed


def shrink(table: OpenTable, head: Checkpoint) -> tuple[Record, int]:
    """Operations that give back the room beyond that head, and the bytes that they free."""
    operations, freed = [], 0
    for tape, end in table.ends(head).items():
        extents = table.entry.tape(tape)
        end = max(round_up(end), extents.start)
        if end < extents.end:
            operations.append(["keep", table.table_id, tape, extents.start, end])
            freed += extents.end - end
    return operations, freed


def settle(store: OpenStore) -> None:
    """Makes what has been let go available again."""
    if store.catalog.space.pending:
        store.journal.sync()
        store.journal.commit(["settle"], urgent=True)


def discard(table: OpenTable, before: int) -> None:
    operations, freed = trim(table, before)
    table.store.journal.commit(*operations, urgent=True)
    # An on-policy loop discards every rollout, and is better off reusing the blocks.
    if freed >= 256 << 20:
        return_blocks(table.store)


def return_blocks(store: OpenStore) -> None:
    """Hands the free blocks back to the filesystem, once enough have been let go to be worth a sync."""
    if store.catalog.space.pending_bytes >= 16 * PAGE:
        settle(store)
        for offset, size in store.catalog.space.free:
            start, end = round_up(offset, PAGE), (offset + size) // PAGE * PAGE
            if end > start:
                _native.punch_hole(store.files.data, start, end - start)
