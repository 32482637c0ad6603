"""One open store in one process: its files, lock, catalog and budget."""

from __future__ import annotations

import os
import weakref
from typing import Any

from stepwell import _native
from stepwell._engine.allocator import Allocator
from stepwell._engine.catalog import Catalog
from stepwell._engine.files import Files
from stepwell._engine.journal import Journal
from stepwell._engine.layout import Layout
from stepwell._engine.open_table import OpenTable
from stepwell._engine.ram_budget import RamBudget
from stepwell._engine.waiting import check_wait

# What a table costs in RAM: in the catalog, for each of its extents, and once it is in use.
ENTRY_BYTES, EXTENT_BYTES, OPEN_TABLE_BYTES = 1536, 48, 2560


class Engine:
    """Every use of `catalog`, `journal` or `table` is inside `with engine.locked` or `with engine.changing`.

    Both take the store's lock and catch up with the other processes. `locked` may be entered again, as
    by a signal handler; `changing` may not. The native session calls `refresh`, `waiting`, `make_room`
    and `renew_salt`.
    """

    def __init__(self, files: Files, ram: int) -> None:
        self.files = files
        self.reserves = files.reserves()
        self.warned = False  # that the disk budget evicts
        self.shared = False  # a handle has it, so other threads may be reading without the lock
        self.sampler: Any = None  # a snapshot's random state, once it has been taken out of the catalog
        self.salvaged: list[str] = []  # what had to be made up to open the store for a repair
        self._tables: dict[int, OpenTable] = {}
        self.session = _native.Session(
            os.fsencode(files.path),
            files.data,
            files.heads,
            files.locks,
            RamBudget.mapping_size(ram),
            self.reserves and not files.frozen,
            files.frozen,
            weakref.proxy(self),
        )
        self.locked, self.changing = self.session.section(change=False), self.session.section(change=True)
        self.budget = RamBudget(ram, self.session)
        self.journal = Journal(files, self.session, self._follow)

    @property
    def catalog(self) -> Catalog:
        return self.journal.catalog

    def table(self, table_id: int, within_budget: bool = False) -> OpenTable:
        if table_id not in self._tables:
            table = OpenTable(self, table_id, self.catalog.entries[table_id])
            if within_budget:
                self.require_ram(table.layout, table.where, OPEN_TABLE_BYTES)
            self._tables[table_id] = table
            self._charge(table_id)
        return self._tables[table_id]

    def require_ram(self, layout: Layout, where: str, more: int = 0) -> None:
        more += max(0, layout.working_bytes - self.budget.charged("scratch"))
        tables = len(self.catalog.entries)
        self.budget.require(more, f"{where}, with steps of {layout.step_bytes:,} bytes, as one of {tables:,} tables,")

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
        return Allocator(table, evict, written, written._replace(next=id + 1, blob=blob_end), coming).make()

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
        entry: Any = self.catalog.entries.get(table_id)
        extents = entry and sum(len(tape.numbers) // 2 for tape in entry.tapes.values()) + 3 * len(entry.seals)
        table = self._tables.get(table_id)
        self.budget.charge(
            table_id, ENTRY_BYTES + EXTENT_BYTES * extents + OPEN_TABLE_BYTES * bool(table) if entry else 0
        )
        if table:
            self.budget.charge("scratch", max(self.budget.charged("scratch"), table.layout.working_bytes))
            self.budget.charge(table.entry.fields, 1024 * len(table.layout.fields))
