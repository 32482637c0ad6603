"""Finds room for the next step inside the disk budget, by eviction if need be. All under the lock."""

import itertools
from collections.abc import Callable

from stepwell._engine import reclaim
from stepwell._engine.catalog import Checkpoint
from stepwell._engine.layout import Tape
from stepwell._engine.open_table import OpenTable
from stepwell._engine.space import GRAIN, Piece, round_up
from stepwell._errors import StoreFull, warn
from stepwell._os.sizes import show_size

_MAX_EXTENT = 16 << 20
# Space that has been let go waits until there is this much, since reusing it takes a sync.
_SETTLE_AT = 1 << 20


class Allocator:
    """One request of an append that has reached the end of a tape.

    Args:
        open_table: Gives the store's other tables, by their ids.
        evict: Whether the store may evict.
        written: The head as it would be with the steps written so far. They are unpublished.
        needed: The head as the next step may leave it.
        coming: How many steps the append still has to write.
        is_whole: Whether they must all be published together, however many they are.
    """

    def __init__(
        self,
        table: OpenTable,
        open_table: Callable[[int], OpenTable],
        evict: bool,
        written: Checkpoint,
        needed: Checkpoint,
        coming: int,
        is_whole: bool = False,
    ) -> None:
        self._is_whole = is_whole
        self._table, self._store = table, table.store
        self._evict, self._written, self._needed, self._coming = evict, written, needed, coming
        self._open_table = open_table
        self._published = table.head()
        self._unpublished = written.next - self._published.next
        self._disk = self._store.catalog.settings.disk

    def make(self) -> bool:
        """Returns False to have the steps written so far published first."""
        table = self._table
        if self._must_publish():
            return False
        operations = reclaim.next_seal(table, self._written.next)
        if table.native.span()[0] > table.entry.first:
            trimming, freed = reclaim.trim(table, 0, writing=bool(self._unpublished))
            operations = trimming + operations if freed >= max(4096, table.entry.size // 32) else operations
        if operations:
            self._store.journal.commit(*operations)
        wishes = table.ends(self._needed._replace(next=self._written.next + self._coming))
        return all(self.grow(tape, end, wishes[tape]) for tape, end in table.ends(self._needed).items())

    def grow(self, tape: Tape, end: int, wish: int = 0) -> bool:
        """Gives one tape room up to `end`, and up to `wish` if that is easy. Returns what `make` does."""
        while self._table.entry.tape(tape).end < end:
            if not self._add_extent(tape, end, wish):
                return False
        return True

    def _may_evict_itself(self) -> bool:
        return self._evict and self._table.entry.evictable

    def _must_publish(self) -> bool:
        """Whether the append is too long to be all or nothing: only published steps can be evicted."""
        capacity, ends = self._table.entry.capacity, self._table.ends
        if not self._unpublished or capacity is None or self._is_whole:
            return False
        size = sum(ends(self._written).values()) - sum(ends(self._published).values())
        return self._unpublished > capacity or (self._may_evict_itself() and size > self._disk // 32)

    def _add_extent(self, tape: Tape, end: int, wish: int) -> bool:
        extents = self._table.entry.tape(tape)
        # Small tapes grow by half, large ones by 3%, so little is allocated and unused.
        usual = max(extents.size // 32, min(extents.end // 2, 32 << 10), 512, wish - extents.end)
        need = round_up(end - extents.end)
        want = max(need, min(usual, _MAX_EXTENT, self._disk // 64) // GRAIN * GRAIN)
        if self._store.catalog.space.pending_bytes >= _SETTLE_AT:
            reclaim.settle(self._store)
        piece = self._find(want, want // 4, extents.file_end)
        piece = piece or self._squeeze(need, want, extents.file_end)
        if not piece:
            # The steps written so far may be what holds the space.
            if self._unpublished and self._may_evict_itself() and not self._is_whole:
                return False
            raise self._full()
        self._store.files.allocate(*piece, reserve=self._store.reserves)
        self._store.journal.commit(["grow", self._table.table_id, tape, *piece])
        return True

    def _find(self, want: int, least: int, after: int) -> Piece | None:
        """A free piece of at least `least` bytes. Smaller ones would splinter the file."""
        space = self._store.catalog.space
        least, used = max(least, GRAIN), space.used_length()
        at_the_end = (used, max(self._store.journal.data_limit(), space.length) - used)
        holes = itertools.chain(space.free_within(after, 1), space.free)
        pieces = itertools.chain((hole for hole in holes if hole[0] < used), [at_the_end])
        return next(((offset, min(size, want)) for offset, size in pieces if size >= least), None)

    def _squeeze(self, need: int, want: int, after: int) -> Piece | None:
        """The budget is reached: frees what is dead or unused, and evicts only if that is too little."""
        tables = [self._open_table(table_id) for table_id, entry in self._store.catalog.entries.items() if entry.tapes]
        victims = [table for table in tables if self._evict and table.entry.evictable]
        self._reclaim(tables, self._disk // 16 if victims else 0)
        enough = self._available() + sum(table.entry.size for table in victims) >= self._shortfall()
        while enough and victims:
            # A round looks at every table, so it frees a good deal.
            if self._available() >= self._disk // 128 and (piece := self._find(want, want // 4, after)):
                return piece
            self._evict_some(victims)
        self._reclaim(tables, 0)
        if self._available() < self._shortfall():
            return None
        spare = (self._available() - self._shortfall()) // 8 // GRAIN * GRAIN
        return self._find(min(want, need + spare), need, after) or self._find(need, GRAIN, after)

    def _reclaim(self, tables: list[OpenTable], least_unused: int) -> None:
        """Frees evicted steps' space, and the tapes' unused ends if those come to `least_unused`."""
        trims = [self._trim(table, 0) for table in tables if table.native.span()[0] > table.entry.first]
        self._commit([trim for trim in trims if trim[1]])
        shrinks = [reclaim.shrink(table, self._kept(table)) for table in tables]
        if sum(freed for _, freed in shrinks) >= least_unused:
            self._commit(shrinks)
        reclaim.settle(self._store)

    def _kept(self, table: OpenTable) -> Checkpoint:
        """The head up to which that table keeps its room."""
        return self._needed if table is self._table else table.reserved or table.head()

    def _evict_some(self, victims: list[OpenTable]) -> None:
        victim = max(victims, key=lambda table: table.entry.size)
        first, next_id = victim.native.span()
        first = min((seal.id for seal in victim.entry.seals if first < seal.id < next_id), default=next_id)
        if first == next_id:
            victims.remove(victim)
        if not self._store.warned_of_eviction and victim.size():
            self._store.warned_of_eviction = True
            warn(
                f"{self._store.files.location} has reached disk={show_size(self._disk)!r}: about "
                f"{victim.size():,} steps of {victim.where} fit, not its capacity of "
                f"{victim.entry.capacity:,}. The oldest steps are evicted from now on."
            )
        self._commit([self._trim(victim, first)])
        if self._available() + self._store.catalog.space.pending_bytes >= self._disk // 128 or not victims:
            reclaim.settle(self._store)

    def _trim(self, table: OpenTable, first: int) -> tuple[list[object], int]:
        return reclaim.trim(table, first, writing=table is self._table and bool(self._unpublished))

    def _commit(self, changes: list[tuple[list[object], int]]) -> None:
        for start in range(0, len(changes), 100):
            if record := [operation for operations, _ in changes[start : start + 100] for operation in operations]:
                self._store.journal.commit(*record)

    def _available(self) -> int:
        space = self._store.catalog.space
        return space.free_bytes + max(0, self._store.journal.data_limit() - space.length)

    def _shortfall(self) -> int:
        """The least that the append still needs: the next step, and the rows of all if it is all or nothing."""
        whole = self._is_whole or self._table.entry.capacity is None
        head = self._needed._replace(next=self._written.next + (self._coming if whole else 1))
        return sum(max(0, end - self._table.entry.tape(tape).end) for tape, end in self._table.ends(head).items())

    def _full(self) -> StoreFull:
        table, location = self._table, self._store.files.location
        why = "only a table with a `capacity` is evicted" if self._evict else "on_full='error'"
        if table.entry.pinned:
            why = table.why_pinned
        least = (self._disk + self._shortfall() - self._available()) * 130 // 128 + 8192
        steps = "steps, counting the deleted ones" if table.entry.deleted else "steps"
        error = StoreFull(
            f"{location} is full: {table.where} holds {table.size():,} "
            f"{steps}, and disk={self._disk:,} bytes has no room for the next; {why}. The minimum for this call is "
            f"about disk={least:,}. Raise `disk`, or discard steps.{location.advice_if_full}"
        )
        error._is_over_budget = True  # noqa: SLF001
        return error
