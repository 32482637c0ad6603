"""One open store in one process, with its open tables."""

from __future__ import annotations

from typing import Any

from stepwell._engine.allocator import Allocator
from stepwell._engine.files import Files
from stepwell._engine.open_store import OpenStore
from stepwell._engine.open_table import OpenTable
from stepwell._engine.waiting import check_wait

# What a table costs in RAM: in the catalog, for each of its extents, and once it is in use.
ENTRY_BYTES, EXTENT_BYTES, OPEN_TABLE_BYTES = 1536, 48, 2560


class Engine(OpenStore):
    """The native session calls back `refresh`, `waiting`, `make_room` and `renew_salt`."""

    def __init__(self, files: Files, ram: int) -> None:
        self.shared = False  # a handle has it, so other threads may be reading without the lock
        self.sampler: Any = None  # a snapshot's random state, once it has been taken out of the catalog
        self.salvaged: list[str] = []  # what had to be made up to open the store for a repair
        self._tables: dict[int, OpenTable] = {}
        super().__init__(files, ram, self._follow)

    def table(self, table_id: int, within_budget: bool = False) -> OpenTable:
        """Under the lock."""
        if table_id not in self._tables:
            table = OpenTable(self, table_id, self.catalog.entries[table_id])
            if within_budget:
                self.require_ram(table.layout, table.where, OPEN_TABLE_BYTES)
            self._tables[table_id] = table
            self._charge(table_id)
        return self._tables[table_id]

    def forget_open_tables(self) -> None:
        """For a store that has no handles yet."""
        self._tables.clear()
        self._follow(None)

    def refresh(self) -> None:
        self.journal.refresh()

    def waiting(self, pid: int, times: int) -> None:
        check_wait(self.files.path, pid, times)

    def make_room(
        self, table_id: int, evict: bool, id: int, coming: int, tip: int, blob_end: int, episodes: int
    ) -> bool:
        table = self.table(table_id)
        written = table.head()._replace(next=id, blob=tip, episodes=episodes)
        needed = written._replace(next=id + 1, blob=blob_end)
        return Allocator(table, self.table, evict, written, needed, coming).make()

    def renew_salt(self, table_id: int) -> None:
        table = self.table(table_id)
        self.journal.commit(["set", table_id, {"salts": table.entry.salted(table.head().next)}], sync=True, urgent=True)

    def after_fork(self) -> None:
        torn = self.session.after_fork()
        for table in self._tables.values():
            table.native.forget_streams(torn)
            if torn:
                table.sampling = None

    def close(self) -> None:
        self.session.close()
        self.files.close()
        for table in self._tables.values():
            table.sampling = None
        self._tables.clear()

    def _follow(self, table_ids: set[int] | None) -> None:
        entries = self.catalog.entries
        for table_id in table_ids if table_ids is not None else {*range(self.catalog.id_count), *self._tables}:
            table, entry = self._tables.get(table_id), entries.get(table_id)
            if table and entry and entry.uid == table.entry.uid:
                table.follow(entry)
            elif table:
                table.native.retire()
                table.sampling = None
                self.budget.charge(("windows", table_id), 0)
                del self._tables[table_id]
            self._charge(table_id)

    def _charge(self, table_id: int) -> None:
        entry, table, size = self.catalog.entries.get(table_id), self._tables.get(table_id), 0
        if entry:
            extents = sum(len(tape.numbers) // 2 for tape in entry.tapes.values()) + 3 * len(entry.seals)
            size = ENTRY_BYTES + EXTENT_BYTES * extents + (OPEN_TABLE_BYTES if table else 0)
        self.budget.charge(table_id, size)
        if table:
            self.budget.charge("scratch", max(self.budget.charged("scratch"), table.layout.working_bytes))
            self.budget.charge(table.entry.fields, 1024 * len(table.layout.fields))
