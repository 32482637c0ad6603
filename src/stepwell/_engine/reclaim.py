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
from stepwell._engine.space import GRAIN, Piece, round_up

# A table keeps about this share of its size for steps that have been evicted, twice over.
_SHARE = 32
_MAX_LET_GO = 1024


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


def trim(table: OpenTable, first: int, writing: bool = False, labels_start: int | None = None) -> tuple[Record, int]:
    """Operations that drop the ids below `first`, and the bytes that they free.

    `writing`: the table has unpublished steps, which may refer to what is dropped.
    `labels_start`: the records of labels before this address go too.
    """
    entry, layout, head = table.entry, table.layout, table.head()
    first = max(first, table.native.span()[0])
    episode = table.first_episode(first)
    values: dict[str, object] = {"first": first, "episode": episode}
    seal = max((seal for seal in entry.seals if seal.id <= first), default=entry.seals[0])
    if first == head.next and not writing:
        seal = Seal(first, first, head.blob)
        values["seals"] = [seal]
        labels_start = head.labels or None
    starts = {tape: layout.address(tape, first) for tape in layout.by_id} | {Tape.BLOBS: seal.blob}
    if labels_start is not None:
        values["labels"], starts[Tape.LABELS] = [labels_start, head.labels - labels_start], labels_start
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
    # A loop that discards each small rollout is better off reusing the blocks.
    commit_and_return(table.store, trim(table, before)[0], least=8 << 20)


def commit_and_return(store: OpenStore, operations: Record, least: int = 16 * PAGE) -> None:
    """Commits a record that frees space. Its blocks go back to the filesystem once `least` bytes have come together."""
    before = set(store.catalog.space.pending)
    store.journal.commit(*operations, urgent=True)
    store.let_go += [piece for piece in store.catalog.space.pending if piece not in before]
    store.has_let_go = True
    if sum(size for _, size in store.let_go) >= least or len(store.let_go) > _MAX_LET_GO:
        _return_blocks(store, store.let_go)


def return_all_blocks(store: OpenStore) -> None:
    """For a writer that leaves."""
    if store.has_let_go:
        _return_blocks(store, [(PAGE, store.catalog.space.length)])


def _return_blocks(store: OpenStore, pieces: list[Piece]) -> None:
    """Those of these pieces' pages that are still free."""
    settle(store)
    for offset, size in pieces:
        for free_offset, free_size in store.catalog.space.free_within(offset, size):
            start = max(round_up(free_offset, PAGE), offset // PAGE * PAGE)
            end = min((free_offset + free_size) // PAGE * PAGE, round_up(offset + size, PAGE))
            if end > start:
                _native.punch_hole(store.files.data, start, end - start)
    store.let_go = []
