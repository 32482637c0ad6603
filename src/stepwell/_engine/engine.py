"""One open store in one process: its files, lock, catalog and budget."""

from __future__ import annotations

import os
import weakref
from typing import Any

from stepwell import _native
from stepwell._engine.allocator import Room
from stepwell._engine.catalog import Catalog
from stepwell._engine.files import Files
from stepwell._engine.journal import Log
from stepwell._engine.layout import Layout
from stepwell._engine.open_table import Backing
from stepwell._engine.ram_budget import Budget
from stepwell._engine.waiting import check_wait

# What a table costs in RAM: in the catalog, for each of its extents, and once it is in use.
ENTRY_BYTES, EXTENT_BYTES, BACKING_BYTES = 1536, 48, 2560


class Engine:
    """Every use of `catalog`, `log` or `backing` is inside `with engine.locked` or `with engine.changing`.

    Both take the store's lock and catch up with the other processes. `locked` may be entered again, as
    by a signal handler; `changing` may not. The native volume calls `refresh`, `waiting`, `make_room`
    and `renew_salt`.
    """

    def __init__(self, files: Files, ram: int) -> None:
        self.files = files
        self.reserves = files.reserves()
        self.warned = False  # that the disk budget evicts
        self.shared = False  # a handle has it, so other threads may be reading without the lock
        self.sampler: Any = None  # a snapshot's random state, once it has been taken out of the catalog
        self.salvaged: list[str] = []  # what had to be made up to open the store for a repair
        self._backings: dict[int, Backing] = {}
        self.volume = _native.Volume(
            os.fsencode(files.path),
            files.data,
            files.heads,
            files.locks,
            Budget.mapping_size(ram),
            self.reserves and not files.frozen,
            files.frozen,
            weakref.proxy(self),
        )
        self.locked, self.changing = self.volume.section(change=False), self.volume.section(change=True)
        self.budget = Budget(ram, self.volume)
        self.log = Log(files, self.volume, self._follow)

    @property
    def catalog(self) -> Catalog:
        return self.log.catalog

    def backing(self, slot: int, within_budget: bool = False) -> Backing:
        if slot not in self._backings:
            backing = Backing(self, slot, self.catalog.entries[slot])
            if within_budget:
                self.require_ram(backing.layout, backing.where, BACKING_BYTES)
            self._backings[slot] = backing
            self._charge(slot)
        return self._backings[slot]

    def require_ram(self, layout: Layout, where: str, more: int = 0) -> None:
        more += max(0, layout.working_bytes - self.budget.charged("scratch"))
        tables = len(self.catalog.entries)
        self.budget.require(more, f"{where}, with steps of {layout.step_bytes:,} bytes, as one of {tables:,} tables,")

    def forget_backings(self) -> None:
        """For a store that has no handles yet."""
        self._backings.clear()
        self._follow(None)

    def refresh(self) -> None:
        self.log.refresh()

    def waiting(self, pid: int, times: int) -> None:
        check_wait(self.files.path, pid, times)

    def make_room(self, slot: int, evict: bool, id: int, coming: int, tip: int, blob_end: int, episodes: int) -> bool:
        backing = self.backing(slot)
        written = backing.head()._replace(next=id, blob=tip, episodes=episodes)
        return Room(backing, evict, written, written._replace(next=id + 1, blob=blob_end), coming).make()

    def renew_salt(self, slot: int) -> None:
        backing = self.backing(slot)
        self.log.commit(["set", slot, {"salts": backing.entry.salted(backing.head().next)}], sync=True, urgent=True)

    def after_fork(self) -> None:
        torn = self.volume.after_fork()
        for backing in self._backings.values():
            backing.ring.forget_streams(torn)
            if torn:
                backing.sampling = None

    def close(self) -> None:
        self.volume.close()
        self.files.close()
        for backing in self._backings.values():
            backing.sampling = None
        self._backings.clear()

    def _follow(self, slots: set[int] | None) -> None:
        entries = self.catalog.entries
        for slot in slots if slots is not None else {*range(self.catalog.slot_count), *self._backings}:
            backing, entry = self._backings.get(slot), entries.get(slot)
            if backing and entry and entry.uid == backing.entry.uid:
                backing.follow(entry)
            elif backing:
                backing.ring.retire()
                backing.sampling = None
                self.budget.charge(("windows", slot), 0)
                del self._backings[slot]
            self._charge(slot)

    def _charge(self, slot: int) -> None:
        entry: Any = self.catalog.entries.get(slot)
        extents = entry and sum(len(tape.numbers) // 2 for tape in entry.tapes.values()) + 3 * len(entry.seals)
        backing = self._backings.get(slot)
        self.budget.charge(slot, ENTRY_BYTES + EXTENT_BYTES * extents + BACKING_BYTES * bool(backing) if entry else 0)
        if backing:
            self.budget.charge("scratch", max(self.budget.charged("scratch"), backing.layout.working_bytes))
            self.budget.charge(backing.entry.fields, 1024 * len(backing.layout.fields))
