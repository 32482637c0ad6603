"""One table in one process: its catalog entry, its layout and its native side."""

from __future__ import annotations

import bisect
from typing import Any

import numpy as np

from stepwell import _native
from stepwell._engine.catalog import Checkpoint, Entry
from stepwell._engine.layout import EPISODE_SIZE, REDO_HEADER, Tape, layout_of
from stepwell._engine.open_store import OpenStore
from stepwell._errors import damaged
from stepwell._schema.convert import Array

# The columns of `OpenTable.headers`.
BACK, T, EPISODE, FLAGS, LINK = range(5)


class OpenTable:
    """Apart from `native` and `layout`, it is for use under the lock."""

    # Counts the times that any table has got its first deleted episode, or lost its last. Samplers depend on that.
    filter_changes = 0

    __slots__ = (
        *("entry", "is_retired", "layout", "native", "reserved", "sampling", "store", "table_id"),
        *("_has_deletions", "warned_of_jump", "warned_of_n_step", "where", "why_pinned"),
    )

    def __init__(self, store: OpenStore, table_id: int, entry: Entry) -> None:
        self.store, self.table_id, self.entry = store, table_id, entry
        self.where = f"table {entry.name!r}"
        self.layout = layout_of(entry.fields, entry.kinds, entry.alpha)
        self.native = _native.NativeTable(store.session, table_id, self.layout.native)
        self.is_retired = self.warned_of_jump = self.warned_of_n_step = self._has_deletions = False
        self.reserved: Checkpoint | None = None  # its tapes keep their room up to this head
        self.sampling: Any = None  # what the sampling layer keeps about this table
        self.why_pinned = "the table is pinned"  # for the error at a full disk budget
        self._check_entry()
        self.follow(entry)

    def _check_entry(self) -> None:
        """Bounds the catalog's counts by the table's size, and with them every loop over its ids or episodes."""
        entry, width = self.entry, self.layout.width
        rows, stop = entry.tape(Tape.ROWS), max(entry.first, entry.flushed.next)
        if (
            not rows.start <= entry.first * width <= stop * width <= rows.end
            or max(entry.episode, entry.flushed.episodes) * EPISODE_SIZE > entry.tape(Tape.EPISODES).end
            or max(entry.seals[-1].blob, entry.flushed.blob) > entry.tape(Tape.BLOBS).end
            or max(entry.labels.start, entry.flushed.labels) > entry.tape(Tape.LABELS).end
            or (stop and not entry.fields)
        ):
            raise damaged(self.store.files.path, f"its catalog gives {self.where} steps that it has no room for")

    def follow(self, entry: Entry, recovering: bool = False) -> None:
        """Takes on what the catalog now says."""
        self.entry = entry
        if bool(entry.deleted) != self._has_deletions:
            # In this order, an interrupt can make the change count twice, but never go uncounted.
            OpenTable.filter_changes += 1
            self._has_deletions = bool(entry.deleted)
        # A draft goes by the name that it is to have.
        if entry.owner is None:
            self.where = f"table {entry.name!r}"
        if (layout := layout_of(entry.fields, entry.kinds, entry.alpha)) is not self.layout:
            self.native.define(layout.native)
            self.layout = layout
        self.native.remap(
            [entry.tapes[tape].numbers if tape in entry.tapes else None for tape in range(len(Tape))],
            first=entry.first,
            capacity=entry.capacity or 0,
            room=self.room(),
            row_floor=entry.seals[-1].row,
            blob_floor=entry.seals[-1].blob,
            crashed=2**63 if recovering else entry.crashed,
            salts=entry.salts,
            name=entry.name,
            deleted=entry.deleted.native,
        )

    def retire(self) -> None:
        """The table has been dropped, or its store closed."""
        self.is_retired, self.sampling = True, None
        self.native.retire()

    @property
    def redo_size(self) -> int:
        return self.layout.version_size and REDO_HEADER + self.layout.version_size

    def room(self) -> int:
        """The first id that some tape has no place for."""
        if self.entry.tape(Tape.REDO).end < self.redo_size:
            return 0
        tapes = self.layout.by_id.items()
        return min((self.entry.tape(tape).end // size + 1) * ids - 1 for tape, (size, ids) in tapes)

    def size(self) -> int:
        """The number of live steps. It needs no lock."""
        first, next_id = self.native.span()
        return next_id - first

    def head(self) -> Checkpoint:
        return Checkpoint(*self.store.session.checkpoint(self.table_id))

    def ends(self, head: Checkpoint) -> dict[Tape, int]:
        """How far each tape is in use when the head stands there."""
        ends = {tape: self.layout.address(tape, head.next) for tape in self.layout.by_id}
        ends |= {Tape.BLOBS: head.blob, Tape.EPISODES: head.episodes * EPISODE_SIZE}
        return ends | {Tape.REDO: self.redo_size, Tape.LABELS: head.labels}

    def number(self, tape: Tape, at: int) -> int:
        raw = bytearray(8)
        self.native.read(tape, at, raw)
        return int.from_bytes(raw, "little")

    def headers(self, start: int, stop: int) -> Array:
        return self.headers_of(np.arange(start, stop))

    def headers_of(self, ids: Array) -> Array:
        """A row for each step. A killed writer can leave a LINK that leads nowhere."""
        rows = np.empty((len(ids), 5), np.int64)
        self.native.headers(ids, rows)
        return rows

    def first_episode(self, first: int) -> int:
        """The oldest episode that begins at id `first` or later."""
        episodes = range(self.entry.episode, self.head().episodes)
        starts_at = lambda episode: self.number(Tape.EPISODES, episode * EPISODE_SIZE)  # noqa: E731
        return episodes.start + bisect.bisect_left(episodes, first, key=starts_at)
