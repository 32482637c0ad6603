"""A store, and the ways to get a handle to one."""

from __future__ import annotations

import errno
import os
import weakref
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, Literal

from stepwell._api.table import Table
from stepwell._engine import durability, tables
from stepwell._engine.engine import Engine
from stepwell._engine.files import DATA, Files
from stepwell._engine.opening import MIN_DISK, Options
from stepwell._engine.ram_budget import MIN_RAM
from stepwell._engine.snapshot import Snapshot
from stepwell._errors import Missing, NotFound, StepwellError, UsageError, closed
from stepwell._os import mounts, sizes
from stepwell._pickles import pickled_as
from stepwell._schema import arguments, names, schema
from stepwell._tables import checking, sharing, usage
from stepwell._tables.sharing import Shared

PathLike = str | os.PathLike[str]
Size = int | float | str


def open(
    path: PathLike | None = None,
    *,
    ram: Size | None = None,
    disk: Size | None = None,
    on_full: Literal["evict", "error"] = "evict",
    resume: bool = True,
    readonly: bool = False,
    seed: int | None = None,
) -> Store:
    """Creates the store in the folder `path`, or resumes it.

    Args:
        path: With none, the store is temporary: it is gone when its last user exits, even by a kill.
        ram: The most that it may add to this process's RSS, in bytes or as text such as "512MB".
            By default the lesser of 1 GiB and a quarter of the machine's or the container's memory.
        disk: The most that its files may take. By default the stored setting, else 90% of the free space.
        on_full: At `disk`, either "evict" the oldest steps of the largest table that has a capacity, or "error".
        resume: False refuses an existing store.
        readonly: Refuses every call that would change it.
        seed: Of its random draws.

    Example:
        >>> with open(ram="64MB") as store:
        ...     store.table("replay", capacity=1000).add({"obs": [0.5, 1.5], "reward": 1})
        0
    """
    if on_full not in ("evict", "error"):
        raise UsageError(f"on_full: expected 'evict' or 'error', got {on_full!r:.60}.")
    if readonly and path is None:
        raise UsageError("a temporary store starts empty, so it can't be readonly. Give a path.")
    seed = None if seed is None else arguments.whole(seed, "seed", 0, 2**128)
    options = Options(_budget(ram, "ram", MIN_RAM), _budget(disk, "disk", MIN_DISK), bool(resume), bool(readonly))
    files = Files(mounts.temporary_folder(), temporary=True) if path is None else Files(clean_path(path))
    return open_files(files, options, on_full == "evict", seed)


def open_files(files: Files, options: Options, evict: bool, seed: int | None) -> Store:
    with sharing.lock:
        if shared := None if files.temporary else sharing.at_path(files.path):
            shared.join(options)
        return Store(shared or Shared(files, options, seed), options.readonly, evict)


class Store:
    """A folder of tables, inside fixed budgets. Get one from `stepwell.open`; it is a context manager."""

    def __init__(self, shared: Shared, readonly: bool, evict: bool) -> None:
        self._shared, self._engine = shared, shared.engine
        self._closed, self._writable, self._evict = False, not readonly, evict
        self._tables: weakref.WeakValueDictionary[int, Table] = weakref.WeakValueDictionary()
        shared.retain(self)
        self._release = weakref.finalize(self, shared.release, not readonly)

    def __enter__(self) -> Store:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __repr__(self) -> str:
        files = self._engine.files
        return f"<stepwell.Store {'(temporary)' if files.temporary else repr(files.path)}{' closed' * self._closed}>"

    def __reduce__(self) -> tuple[Any, ...]:
        files, shared = self._open().files, self._shared
        holder = (os.getpid(), list(files.fds)) if files.temporary else None
        settings = (self._engine.budget.ram, not self._writable, self._evict, shared.rng.seed)
        return _unpickle, (files.path, files.uuid, holder, *settings)

    def table(
        self,
        name: str,
        *,
        capacity: int | None = None,
        fields: Mapping[str, Any] | None = None,
        alpha: float | None = None,
    ) -> Table:
        """Gets or creates a table. On an existing one, an option left out keeps its stored value.

        Args:
            capacity: The newest this many steps are kept. A table without one is never evicted.
            fields: Declares some or all fields, as `Field`s. The first step fixes the rest.
            alpha: Makes it prioritized: a step is drawn in proportion to `priority ** alpha`.
        """
        engine, name = self._open(), _clean_name(name)
        capacity = None if capacity is None else arguments.whole(capacity, "capacity", 1)
        alpha = None if alpha is None else arguments.real(alpha, "alpha", arguments.MAX_ALPHA)
        declared = schema.declare({} if fields is None else fields, f"table {name!r}")
        with engine.changing:
            if name not in engine.catalog.ids_by_name and self._writable:
                return self._table(tables.create(engine, name, capacity, declared, alpha))
            table = self._table(self._table_id(name))
            if operations := tables.changes(table._backing, capacity, declared, alpha):
                table._writable().engine.journal.commit(*operations)
            return table

    @property
    def tables(self) -> Mapping[str, Table]:
        """A read-only mapping of names to tables, in order of creation."""
        self._open()
        return Tables(self)

    def drop(self, name: str) -> None:
        """Removes a table, and frees its space."""
        if not self._writable:
            raise self._refusal()
        with self._engine.changing:
            tables.drop(self._engine, self._table_id(name))

    def flush(self) -> None:
        """Makes all that has been added or changed durable, at a cost that follows how much that is."""
        self._open()
        if self._writable:
            durability.flush(self._engine)

    def close(self) -> None:
        """Flushes and closes. With this process's last handle, its running episodes are cut."""
        self._closed, self._writable = True, False
        self._release()

    def snapshot(self, path: PathLike, *, tables: str | Table | Iterable[str | Table] | None = None) -> None:
        """Makes a consistent copy at a new path, itself a store, whose draws repeat this one's next draws.

        It appears atomically. Writers wait while the bytes are copied.
        """
        engine = self._open()
        listed = tables if isinstance(tables, Iterable) and not isinstance(tables, str) else [tables]
        wanted = None if tables is None else dict.fromkeys(_clean_name(getattr(t, "name", t)) for t in listed)

        def table_ids() -> list[int]:
            return list(engine.catalog.entries) if wanted is None else [self._table_id(name) for name in wanted]

        with engine.locked:
            table_ids()
        Snapshot(clean_path(path)).take(engine, table_ids, self._shared.rng.state)

    def usage(self) -> usage.StoreUsage:
        """The tables' `.steps`, `.episodes` and `.raw_bytes`; `.disk_bytes`, `.ram_bytes` and the budgets."""
        engine = self._open()
        with engine.locked:
            parts = [
                usage.of_table(engine.table(table_id)) for table_id, e in engine.catalog.entries.items() if e.tapes
            ]
            return usage.StoreUsage(
                steps=sum(part.steps for part in parts),
                episodes=sum(part.episodes for part in parts),
                raw_bytes=sum(part.raw_bytes for part in parts),
                disk_bytes=engine.files.disk_bytes(),
                ram_bytes=engine.budget.used,
                ram_budget=engine.budget.ram,
                disk_budget=engine.catalog.settings.disk,
            )

    def check(self, *, repair: bool = False) -> list[str]:
        """Verifies every checksum and link, and returns the problems found.

        With `repair`, it keeps all that is sound, and each problem says what was lost.
        """
        if self._closed or (repair and not self._writable):
            raise self._refusal()
        return checking.check(self._engine, self.tables, repair)

    def _open(self) -> Engine:
        if self._closed:
            raise self._refusal()
        return self._engine

    def _refusal(self) -> StepwellError:
        path = self._engine.files.path
        return closed(path) if self._closed else UsageError(f"store {path!r} was opened with readonly=True.")

    def _table_id(self, name: object) -> int:
        table_ids = self._engine.catalog.ids_by_name
        if not isinstance(name, str) or name not in table_ids:
            raise Missing(
                f"store {self._engine.files.path!r} has no table {name!r:.80}. It has {names.some(table_ids)}."
            )
        return table_ids[name]

    def _table(self, table_id: int) -> Table:
        backing = self._engine.table(table_id, within_budget=True)
        if (table := self._tables.get(backing.entry.uid)) is None:
            table = self._tables[backing.entry.uid] = Table(self, backing)
        return table

    def _table_by_uid(self, name: str, uid: int) -> Table:
        table = self.tables[name]
        if table._backing.entry.uid != uid:
            raise Missing(f"table {name!r} was dropped from store {self._engine.files.path!r}, and made anew.")
        return table


@pickled_as("Tables")
class Tables(Mapping[str, Table]):
    def __init__(self, store: Store) -> None:
        self._store = store

    def __getitem__(self, name: str) -> Table:
        with self._store._open().locked:
            return self._store._table(self._store._table_id(name))

    def __iter__(self) -> Iterator[str]:
        with self._store._open().locked:
            return iter(list(self._store._engine.catalog.ids_by_name))

    def __len__(self) -> int:
        with self._store._open().locked:
            return len(self._store._engine.catalog.ids_by_name)

    def __repr__(self) -> str:
        return f"<tables {names.some(self)}>"


def clean_path(path: Any) -> str:
    text = os.fsdecode(path) if isinstance(path, str | bytes | os.PathLike) else ""
    if not text or "\0" in text:
        raise UsageError(f"expected the path of a folder, got {path!r:.60}.")
    return os.path.realpath(os.path.expanduser(text))


def _clean_name(name: object) -> str:
    if not isinstance(name, str) or not 0 < len(name) <= names.MAX_NAME or not names.is_unicode(name):
        raise UsageError(f"expected a table's name as a str of 1 to {names.MAX_NAME} characters, got {name!r:.60}.")
    return str.__str__(name)


def _budget(size: Size | None, name: str, least: int) -> int | None:
    if size is None:
        return None
    if (parsed := sizes.parse_size(size, name)) < least:
        raise UsageError(f"{name}={size!r} is too small to work. The minimum is {name}={sizes.show_size(least)!r}.")
    return parsed


@pickled_as("load_store")
def _unpickle(
    path: str,
    uuid: bytes,
    holder: tuple[int, list[int]] | None,
    ram: int,
    readonly: bool,
    evict: bool,
    seed: int | None,
) -> Store:
    """Saved handles name this function, so it keeps its name and its arguments."""
    options = Options(ram, readonly=readonly)
    with sharing.lock:
        shared = sharing.temporary(uuid) if holder else sharing.at_path(path)
        if shared and shared.engine.files.uuid == uuid:
            twins = [s for s in shared.handles if not s._closed and (s._writable, s._evict) == (not readonly, evict)]
            if twins:
                return twins[0]  # type: ignore[no-any-return]
            shared.join(options)
            return Store(shared, readonly, evict)
        if holder:
            return open_files(Files.of_process(path, *holder, uuid), options, evict, seed)
        if not os.path.exists(os.path.join(path, DATA)):
            raise NotFound(f"the pickled handle names a store at {path!r}, and there is none.", errno.ENOENT)
        store = open_files(Files(path), options, evict, seed)
    if store._engine.files.uuid != uuid:
        store.close()
        raise NotFound(f"the store at {path!r} isn't the one that was pickled.", errno.ENOENT)
    return store
