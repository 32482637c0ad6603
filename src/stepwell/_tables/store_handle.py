"""One use of an open store, and the ways to get one."""

from __future__ import annotations

import errno
import os
import weakref
from collections.abc import Iterable
from typing import Any, NamedTuple

from stepwell._engine import durability, tables
from stepwell._engine.engine import Engine
from stepwell._engine.files import DATA, Files
from stepwell._engine.opening import MIN_DISK
from stepwell._engine.opening import Options as Options
from stepwell._engine.ram_budget import MIN_RAM as MIN_RAM
from stepwell._engine.snapshot import Snapshot
from stepwell._errors import Missing, NotFound, StepwellError, UsageError, closed, os_errors
from stepwell._os import mounts, sizes
from stepwell._schema import names
from stepwell._tables import sharing
from stepwell._tables.sharing import Shared

Size = int | float | str

# The data file's magic, version and UUID.
_IDENTITY_BYTES = 28


class Address(NamedTuple):
    """Where a store is, and which one it is."""

    path: str | None  # None for a temporary one
    uuid: bytes


class StoreHandle:
    """A process's handles of one store share its engine, which closes with the last of them.

    Attributes:
        locked: Holds the store's lock, so that nobody else changes it. Its holder may still make any call.
    """

    def __init__(self, shared: Shared, readonly: bool, evict: bool) -> None:
        self._shared, self._engine = shared, shared.engine
        self.closed, self.writable, self.evict = False, not readonly, evict
        files = self._engine.files
        self.path, self.temporary, self.locked = files.path, files.temporary, self._engine.locked
        self.address = Address(None if files.temporary else files.path, files.uuid)
        shared.retain(self)
        self._release = weakref.finalize(self, shared.release, not readonly)

    @property
    def ram(self) -> int:
        return self._engine.budget.ram

    @property
    def piece_bytes(self) -> int:
        """How much of a table a long job may hold at a time."""
        return min(4 << 20, self.ram // 64)

    def require_open(self) -> None:
        if self.closed:
            raise self.refusal()

    def require_writable(self) -> None:
        if not self.writable:
            raise self.refusal()

    def refusal(self) -> StepwellError:
        return closed(self.path) if self.closed else UsageError(f"store {self.path!r} was opened with readonly=True.")

    def is_alone(self) -> bool:
        """Whether no other process has the store open."""
        return self._engine.session.alone()

    def is_gone(self) -> bool:
        """Whether this process's last handle of it has been closed."""
        return not self._engine.files.fds

    def is_at_its_path(self) -> bool:
        return sharing.at_path(self.path) is self._shared

    def table_names(self) -> list[str]:
        with self._open().locked:
            return list(self._engine.catalog.ids_by_name)

    def count_tables(self) -> int:
        with self._open().locked:
            return len(self._engine.catalog.ids_by_name)

    def drop(self, name: str) -> None:
        self.require_writable()
        with self._engine.changing:
            tables.drop(self._engine, self._table_id(name))

    def flush(self) -> None:
        self.require_open()
        if self.writable:
            durability.flush(self._engine)

    def close(self) -> None:
        self.closed, self.writable = True, False
        self._release()

    def snapshot(self, path: str, wanted: Iterable[str] | None) -> None:
        engine = self._open()

        def table_ids() -> list[int]:
            return list(engine.catalog.entries) if wanted is None else [self._table_id(name) for name in wanted]

        with engine.locked:
            table_ids()
        Snapshot(path).take(engine, table_ids, self._shared.rng.state)

    def pickled(self) -> tuple[Any, ...]:
        """The arguments of `unpickle`."""
        files = self._open().files
        holder = (os.getpid(), list(files.fds)) if files.temporary else None
        return files.path, files.uuid, holder, self.ram, not self.writable, self.evict, self._shared.rng.seed

    def _open(self) -> Engine:
        self.require_open()
        return self._engine

    def _table_id(self, name: object) -> int:
        """Under the lock."""
        ids = self._engine.catalog.ids_by_name
        if not isinstance(name, str) or name not in ids:
            raise Missing(f"store {self.path!r} has no table {name!r:.80}. It has {names.some(ids)}.")
        return ids[name]


def open_store(path: str | None, options: Options, evict: bool, seed: int | None) -> StoreHandle:
    """With no path, the store is temporary."""
    files = Files(mounts.temporary_folder(), temporary=True) if path is None else Files(path)
    return _open_files(files, options, evict, seed)


def _open_files(files: Files, options: Options, evict: bool, seed: int | None) -> StoreHandle:
    with sharing.lock:
        if shared := None if files.temporary else sharing.at_path(files.path):
            shared.join(options)
        return StoreHandle(shared or Shared(files, options, seed), options.readonly, evict)


def unpickle(
    path: str,
    uuid: bytes,
    holder: tuple[int, list[int]] | None,
    ram: int,
    readonly: bool,
    evict: bool,
    seed: int | None,
) -> StoreHandle:
    """A handle like the pickled one: one that this process has, if any."""
    options = Options(ram, readonly=readonly)
    with sharing.lock:
        shared = sharing.temporary(uuid) if holder else sharing.at_path(path)
        if shared and shared.engine.files.uuid == uuid:
            handles: list[StoreHandle] = list(shared.handles)
            for handle in handles:
                if not handle.closed and (handle.writable, handle.evict) == (not readonly, evict):
                    return handle
            shared.join(options)
            return StoreHandle(shared, readonly, evict)
        if holder:
            return _open_files(Files.of_process(path, *holder, uuid), options, evict, seed)
        if not holds_store(path):
            raise NotFound(f"the pickled handle names a store at {path!r}, and there is none.", errno.ENOENT)
        handle = open_store(path, options, evict, seed)
    if handle.address.uuid != uuid:
        handle.close()
        raise NotFound(f"the store at {path!r} isn't the one that was pickled.", errno.ENOENT)
    return handle


def find_temporary(uuid: bytes) -> StoreHandle | None:
    """A writable handle that this process has."""
    shared = sharing.temporary(uuid)
    return next((handle for handle in shared.handles if handle.writable), None) if shared else None


def holds_store(path: str) -> bool:
    return os.path.exists(os.path.join(path, DATA))


def identity_at(path: str) -> bytes | None:
    """Tells stores apart without opening them. None if there is none."""
    if not holds_store(path):
        return None
    with os_errors("read", path), open(os.path.join(path, DATA), "rb") as file:
        return file.read(_IDENTITY_BYTES)


def clean_budgets(ram: Size | None, disk: Size | None) -> tuple[int | None, int | None]:
    return _budget(ram, "ram", MIN_RAM), _budget(disk, "disk", MIN_DISK)


def _budget(size: Size | None, name: str, least: int) -> int | None:
    if size is None:
        return None
    if (parsed := sizes.parse_size(size, name)) < least:
        raise UsageError(f"{name}={size!r} is too small to work. The minimum is {name}={sizes.show_size(least)!r}.")
    return parsed
