"""One use of an open store, and the ways to get one."""

from __future__ import annotations

import errno
import os
import weakref
from collections.abc import Iterable
from contextlib import AbstractContextManager
from typing import Any, NamedTuple

from stepwell._engine import durability, tables, upgrading
from stepwell._engine.engine import Engine
from stepwell._engine.files import DATA, Files
from stepwell._engine.opening import MIN_DISK
from stepwell._engine.opening import Options as Options
from stepwell._engine.ram_budget import MIN_RAM as MIN_RAM
from stepwell._engine.snapshot import Snapshot
from stepwell._errors import Missing, NotFound, StepwellError, UsageError, closed, os_errors
from stepwell._native import WritePolicy as WritePolicy
from stepwell._os import mounts, sizes
from stepwell._os.guards import holding
from stepwell._read.rng import Rng
from stepwell._schema import names
from stepwell._tables import sharing
from stepwell._tables.sharing import Shared

Size = int | float | str

# The data file's magic, version and UUID.
_IDENTITY_BYTES = 28
IF_MOVED = "If the store has moved, open it at its new path first, and keep it open while loading."


class Address(NamedTuple):
    """Where a store is, and which one it is."""

    path: str | None  # None for a temporary one
    uuid: bytes


class StoreHandle:
    """A process's handles of one store share its engine, which closes with the last of them."""

    def __init__(self, shared: Shared, readonly: bool, policy: WritePolicy, rng: Rng) -> None:
        self._shared, self._user, self.rng = shared, object(), rng
        self.closed, self.writable, self.policy = False, not readonly, policy
        self.has_begun_writing = False  # once true, `require_writable` has nothing left to check
        self._flushes = not readonly
        files = self._engine.files
        self.path, self.temporary, self.location = files.path, files.temporary, files.location
        self.address = Address(None if files.temporary else files.path, files.uuid)
        self._finalizer = weakref.finalize(self, shared.release_collected, self._user)
        self._finalizer.atexit = False
        shared.retain(self, self._user)

    @property
    def _engine(self) -> Engine:
        return self._shared.engine

    @property
    def locked(self) -> AbstractContextManager[object]:
        """Holds the store's lock, so that nobody else changes it. Its holder may still make any call."""
        return self._shared.engine.locked

    @property
    def ram(self) -> int:
        return self._engine.budget.ram

    @property
    def piece_bytes(self) -> int:
        return self._engine.budget.piece_bytes

    def require_open(self) -> None:
        if self.closed:
            raise self.refusal()

    def require_writable(self) -> None:
        """Comes before every write. The first also brings the store up to the current format."""
        if self.has_begun_writing:
            return
        if not self.writable:
            raise self.refusal()
        if self._engine.catalog.settings.features is None:
            with self._engine.changing:
                upgrading.upgrade(self._engine)
        self.has_begun_writing = self.writable

    def refusal(self) -> StepwellError:
        return closed(self.location) if self.closed else UsageError(f"{self.location} was opened with readonly=True.")

    def is_alone(self) -> bool:
        """Whether no other process has the store open for writing."""
        return self._engine.session.alone()

    def is_gone(self) -> bool:
        """Whether this process's last handle of it has been closed."""
        return not self._shared.is_open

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
        self.closed, self.writable, self.has_begun_writing = True, False, False
        self._shared.release(self._user, self._flushes)
        self._flushes = False
        self._finalizer.detach()

    def snapshot(self, path: str, wanted: Iterable[str] | None) -> None:
        engine = self._open()

        def table_ids() -> list[int]:
            return list(engine.catalog.entries) if wanted is None else [self._table_id(name) for name in wanted]

        with engine.locked:
            table_ids()
        Snapshot(path).take(engine, table_ids, self.rng.state)

    def pickled(self) -> tuple[Any, ...]:
        """The arguments of `unpickle`."""
        files = self._open().files
        holder = (os.getpid(), list(files.fds)) if files.temporary else None
        origin = () if self.writable else self.rng.next_origin()
        evict, compress = self.policy.evict, self.policy.compress
        return files.path, files.uuid, holder, self.ram, not self.writable, evict, self.rng.seed, origin, compress

    def _open(self) -> Engine:
        self.require_open()
        return self._engine

    def _table_id(self, name: object) -> int:
        """Under the lock."""
        ids = self._engine.catalog.ids_by_name
        if not isinstance(name, str) or name not in ids:
            raise Missing(f"{self.location} has no table {name!r:.80}. It has {names.some(ids)}.")
        return ids[name]


def open_store(path: str | None, options: Options, policy: WritePolicy, seed: int | None) -> StoreHandle:
    """With no path, the store is temporary."""
    if path is None:
        return _open_files(Files(mounts.temporary_folder(), temporary=True), options, policy, seed)
    return _open_files(Files(path, readonly=options.readonly, must_exist=options.must_exist), options, policy, seed)


def _open_files(
    files: Files, options: Options, policy: WritePolicy, seed: int | None, origin: tuple[int, ...] = ()
) -> StoreHandle:
    with holding(sharing.lock):
        if shared := None if files.temporary else sharing.at_path(files.path):
            shared.join(files.path, options)
        shared = shared or Shared(files, options)
        return StoreHandle(shared, options.readonly, policy, shared.rng(seed, origin))


def unpickle(
    path: str,
    uuid: bytes,
    holder: tuple[int, list[int]] | None,
    ram: int,
    readonly: bool,
    evict: bool,
    seed: int | None,
    origin: tuple[int, ...] = (),
    compress: bool = True,
) -> StoreHandle:
    """A handle like the pickled one: one that this process has, if any."""
    options, policy = Options(ram, readonly=readonly), WritePolicy(evict, compress)
    with holding(sharing.lock):
        if shared := _find_open(Address(None if holder else path, uuid)):
            handles: list[StoreHandle] = [handle for handle in shared.handles if not handle.closed]
            for handle in handles:
                writes = (handle.writable, handle.policy.evict, handle.policy.compress)
                if writes == (not readonly, evict, compress) and seed in (None, handle.rng.seed):
                    return handle
            shared.join(path if sharing.at_path(path) is shared else shared.engine.files.path, options)
            return StoreHandle(shared, readonly, policy, shared.rng(seed, origin))
        if holder:
            return _open_files(Files.of_process(path, *holder, uuid), options, policy, seed)
        if not holds_store(path):
            raise NotFound(f"the pickled handle names a store at {path!r}, and there is none. {IF_MOVED}", errno.ENOENT)
        if not is_at(path, uuid):
            raise NotFound(f"the store at {path!r} isn't the one that was pickled. {IF_MOVED}", errno.ENOENT)
        return _open_files(Files(path, readonly=readonly, must_exist=True), options, policy, seed, origin)


def find_open(address: Address) -> StoreHandle | None:
    """A handle that this process has of that store, also if it has moved; a writable one if there is any."""
    shared = _find_open(address)
    handles: list[StoreHandle] = [handle for handle in shared.handles if not handle.closed] if shared else []
    return max(handles, key=lambda handle: handle.writable, default=None)


def _find_open(address: Address) -> Shared | None:
    """A copy has the original's UUID, so the store at the path goes first."""
    if address.path is not None and is_at(address.path, address.uuid):
        return sharing.at_path(address.path)
    return sharing.with_uuid(address.uuid)


def open_copy_of(address: Address) -> str | None:
    """The path of a copy that this process has open, if that store itself isn't open, but is still in its place."""
    if address.path is None or sharing.at_path(address.path) or not is_at(address.path, address.uuid):
        return None
    copy = sharing.with_uuid(address.uuid)
    return copy.engine.files.path if copy else None


def is_at(path: str, uuid: bytes) -> bool:
    if shared := sharing.at_path(path):
        return shared.engine.files.uuid == uuid
    return (identity_at(path) or b"").endswith(uuid)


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
