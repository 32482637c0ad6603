"""One open store in one process, with its open tables."""

from __future__ import annotations

import collections
import errno
from typing import Any

from stepwell._engine import hosts, recovery
from stepwell._engine.allocator import Allocator
from stepwell._engine.files import Files
from stepwell._engine.following import Follower
from stepwell._engine.journal import Word
from stepwell._engine.layout import Layout
from stepwell._engine.open_store import OpenStore
from stepwell._engine.open_table import OpenTable
from stepwell._engine.waiting import check_wait
from stepwell._errors import FileError, changed_elsewhere
from stepwell._os.cores import own_cores

# What a table costs in RAM: in the catalog, for each of its extents, and once it is in use; and what a field costs.
ENTRY_BYTES, EXTENT_BYTES, OPEN_TABLE_BYTES, FIELD_BYTES = 1536, 48, 2560, 1024


class Engine(OpenStore):
    """The native session calls back `refresh`, `waiting`, `renew_lease`, `make_room`, `renew_salt` and `own_cores`."""

    def __init__(self, files: Files, ram: int) -> None:
        self.shared = False  # a handle has it, so other threads may be reading without the lock
        self.sampler: Any = None  # a snapshot's random state, once it has been taken out of the catalog
        self.salvaged: list[str] = []  # what had to be made up to open the store for a repair
        self._tables: dict[int, OpenTable] = {}
        self._layout_of: dict[int, Layout] = {}  # what each open table is charged for
        self._layout_users: collections.Counter[Layout] = collections.Counter()
        self._host = 0
        self._heartbeat: hosts.Heartbeat | None = None
        super().__init__(files, ram, self._follow)
        self._rollbacks = self.session.get(Word.ROLLBACKS)
        self.follower = Follower(self) if files.readonly else None
        if self.follower:
            changed_elsewhere[files.path] = self.follower.was_changed_elsewhere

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

    def take_lease(self) -> None:
        """For a writer, once the heads file names this host."""
        self._host, self.journal.is_fenced = self.session.get(Word.BOOT), True
        self.session.hold_lease(self._host, 0)
        if not self.is_local:
            self._heartbeat = hosts.Heartbeat(self.files)

    def refresh(self) -> None:
        if not self.follower:
            self.journal.refresh()
        elif self.follower.refresh(self, self.table):
            for table in self._tables.values():
                table.sampling = None

    def waiting(self, pid: int, times: int) -> None:
        check_wait(self.files.path, pid, times)

    def renew_lease(self) -> None:
        """Also runs after a write has failed, which on NFS can be the news that earlier ones did."""
        hosts.touch(self.files)
        self.journal.require_own()
        self.session.hold_lease(self._host, int(hosts.LEASE_SECONDS * 1000))
        if self.session.take_write_failure() and not self.is_local:
            self.session.set(Word.SYNC_FAILED, 1)
            self.require_no_lost_steps()

    def require_no_lost_steps(self) -> None:
        """Under the lock."""
        if loss := recovery.drop_lost_steps(self, self.table):
            raise FileError(f"an earlier write to {self.files.location} has failed. {loss}", errno.EIO)

    def make_room(
        self, table_id: int, evict: bool, id: int, coming: int, tip: int, blob_end: int, episodes: int, is_whole: bool
    ) -> bool:
        table = self.table(table_id)
        written = table.head()._replace(next=id, blob=tip, episodes=episodes)
        needed = written._replace(next=id + 1, blob=blob_end)
        return Allocator(table, self.table, evict, written, needed, coming, is_whole).make()

    def renew_salt(self, table_id: int) -> None:
        table = self.table(table_id)
        self.journal.commit(["set", table_id, {"salts": table.entry.salted(table.head().next)}], sync=True, urgent=True)

    def own_cores(self) -> int:
        return own_cores()

    def after_fork(self) -> None:
        torn = self.session.after_fork()
        for table in self._tables.values():
            table.native.forget_streams(torn)
            if torn:
                table.sampling = None

    def close(self) -> None:
        """It can be called again, if it was interrupted."""
        if self._heartbeat:
            self._heartbeat.stop()
        if self.follower and changed_elsewhere.get(self.files.path) == self.follower.was_changed_elsewhere:
            del changed_elsewhere[self.files.path]
        self.session.close()
        self.files.close()
        for table in self._tables.values():
            table.retire()
        self._tables.clear()

    def _follow(self, table_ids: set[int] | None) -> None:
        entries = self.catalog.entries
        if (rollbacks := self.session.get(Word.ROLLBACKS)) != self._rollbacks:
            for open_table in self._tables.values():
                open_table.native.forget_streams(False)
                open_table.sampling = None
            self._rollbacks = rollbacks
        for table_id in table_ids if table_ids is not None else {*range(self.catalog.id_count), *self._tables}:
            table, entry = self._tables.get(table_id), entries.get(table_id)
            if table and entry and entry.uid == table.entry.uid:
                table.follow(entry)
            elif table:
                table.retire()
                self.budget.charge(("indexes", table_id), 0)
                del self._tables[table_id]
            self._charge(table_id)

    def _charge(self, table_id: int) -> None:
        entry, table, size = self.catalog.entries.get(table_id), self._tables.get(table_id), 0
        if entry:
            extents = sum(len(tape.numbers) // 2 for tape in entry.tapes.values()) + 3 * len(entry.seals)
            size = ENTRY_BYTES + EXTENT_BYTES * extents + entry.deleted.ram_bytes + (OPEN_TABLE_BYTES if table else 0)
        self.budget.charge(table_id, size)
        layout = table.layout if table else None
        self.budget.follow(self.catalog.space.length, layout is not None and layout.has_frames)
        if layout is not self._layout_of.get(table_id):
            if table_id in self._layout_of:
                self._release_layout(self._layout_of.pop(table_id))
            if layout:
                self._layout_of[table_id] = layout
                self._layout_users[layout] += 1
                self.budget.charge(layout, FIELD_BYTES * len(layout.fields))
                self.budget.charge("scratch", max(self.budget.charged("scratch"), layout.working_bytes))

    def _release_layout(self, layout: Layout) -> None:
        """Tables with the same fields share a layout, and all tables share the scratch space."""
        self._layout_users[layout] -= 1
        if self._layout_users[layout] > 0:
            return
        del self._layout_users[layout]
        self.budget.charge(layout, 0)
        if layout.working_bytes >= self.budget.charged("scratch"):
            self.budget.charge("scratch", max((other.working_bytes for other in self._layout_users), default=0))
            if layout.working_bytes > 64 << 10:
                self.session.free_scratch()
