"""A store, and the ways to get a handle to one."""

from __future__ import annotations

import os
import weakref
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, Literal, cast

from stepwell._api.handles import handle_of
from stepwell._api.table import Table
from stepwell._api.view import View, fixed_steps, require_table_or_view
from stepwell._errors import Missing, UsageError
from stepwell._pickles import pickled_as
from stepwell._schema import arguments, names, schema
from stepwell._schema.flags import flag
from stepwell._tables import checking, store_handle, transforming, usage
from stepwell._tables.store_handle import Options, Size, StoreHandle, WritePolicy
from stepwell._tables.table_handle import TableHandle

PathLike = str | os.PathLike[str]

_stores: weakref.WeakValueDictionary[StoreHandle, Store] = weakref.WeakValueDictionary()


def open(
    path: PathLike | None = None,
    *,
    ram: Size | None = None,
    disk: Size | None = None,
    on_full: Literal["evict", "error"] = "evict",
    resume: bool = True,
    readonly: bool = False,
    seed: int | None = None,
    compress: bool = True,
) -> Store:
    """Creates the store in the folder `path`, or resumes it.

    Args:
        path: With none, the store is temporary: it is gone when its last user exits, even by a kill.
        ram: The most that it may add to this process's RSS, in bytes or as text such as "512MB".
            By default the lesser of 1 GiB and a quarter of the machine's or the container's memory.
        disk: The most that its files may take. By default the stored setting, else 90% of the free space.
        on_full: At `disk`, either "evict" the oldest steps of the largest table that has a capacity, or "error".
        resume: False refuses an existing store.
        readonly: Refuses every call that would change it, and leaves its files as they are.
        seed: Of the random draws through this handle.
        compress: False stores the frames that are added through this handle raw, though still only once each.

    Example:
        >>> with open(ram="64MB") as store:
        ...     store.table("replay", capacity=1000).add({"obs": [0.5, 1.5], "reward": 1})
        0
    """
    if on_full not in ("evict", "error"):
        raise UsageError(f"on_full: expected 'evict' or 'error', got {on_full!r:.60}.")
    resume, readonly = flag(resume, "resume"), flag(readonly, "readonly")
    if readonly and path is None:
        raise UsageError("a temporary store starts empty, so it can't be readonly. Give a path.")
    seed = None if seed is None else arguments.whole(seed, "seed", 0, 2**128)
    options = Options(*store_handle.clean_budgets(ram, disk), resume=resume, readonly=readonly)
    folder = None if path is None else arguments.path(path)
    policy = WritePolicy(evict=on_full == "evict", compress=flag(compress, "compress"))
    return as_store(store_handle.open_store(folder, options, policy, seed))


def open_for_repair(path: PathLike) -> Store:
    """Makes do with files that are cut short."""
    policy = WritePolicy(evict=True, compress=True)
    return as_store(store_handle.open_store(arguments.path(path), Options(salvage=True), policy, seed=None))


class Store:
    """A folder of tables, inside fixed budgets. Get one from `stepwell.open`; it is a context manager."""

    def __init__(self, handle: StoreHandle) -> None:
        self._handle = handle
        self._tables: weakref.WeakValueDictionary[int, Table] = weakref.WeakValueDictionary()

    def __enter__(self) -> Store:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __repr__(self) -> str:
        handle = self._handle
        place = "(temporary)" if handle.temporary else repr(handle.path)
        return f"<stepwell.Store {place}{' closed' if handle.closed else ''}>"

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpickle, self._handle.pickled()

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
        name = arguments.table_name(name)
        capacity = None if capacity is None else arguments.whole(capacity, "capacity", 1)
        alpha = None if alpha is None else arguments.real(alpha, "alpha", arguments.MAX_ALPHA)
        declared = schema.declare({} if fields is None else fields, f"table {name!r}")
        return as_table(self, TableHandle.get_or_create(self._handle, name, capacity, declared, alpha))

    def copy_table(
        self,
        source: Table | View,
        name: str,
        *,
        transform: transforming.Transform | None = None,
        fields: Mapping[str, Any] | None = None,
        capacity: int | None = None,
        alpha: float | None = None,
    ) -> Table:
        """Makes a new table from a table or a view of any store, with its episodes, cuts, labels and priorities.

        It appears only when it is complete. An option that is left out is the source's.

        Args:
            transform: Is given consecutive steps of one episode, perhaps not all, and returns the fields to store.
            fields: Declares some fields anew, for instance as mutable.
        """
        handle, name = handle_of(require_table_or_view(source, "source")), arguments.table_name(name)
        if transform is not None and not callable(transform):
            raise UsageError(f"transform: expected a function of a batch, got {transform!r:.60}.")
        if fields is not None and not isinstance(fields, Mapping):
            raise UsageError(f"fields: expected a dict of `Field`s, got {fields!r:.60}. To drop some, use `transform`.")
        new = transforming.NewTable(
            name,
            schema.declare({} if fields is None else fields, f"table {name!r}"),
            handle.capacity if capacity is None else arguments.whole(capacity, "capacity", 1),
            handle.alpha if alpha is None else arguments.real(alpha, "alpha", arguments.MAX_ALPHA),
        )
        steps = fixed_steps(source, may_be_empty=isinstance(source, Table))
        transforming.copy_table(handle, steps, self._handle, new, transform)
        return self.tables[name]

    @property
    def tables(self) -> Mapping[str, Table]:
        """A read-only mapping of names to tables, in order of creation."""
        self._handle.require_open()
        return Tables(self)

    def drop(self, name: str) -> None:
        """Removes a table, and frees its space."""
        self._handle.drop(name)

    def flush(self) -> None:
        """Makes all that has been added or changed durable, at a cost that follows how much that is."""
        self._handle.flush()

    def close(self) -> None:
        """Flushes and closes. With this process's last handle, its running episodes are cut."""
        self._handle.close()

    def snapshot(self, path: PathLike, *, tables: str | Table | Iterable[str | Table] | None = None) -> None:
        """Makes a consistent copy at a new path, itself a store, whose draws repeat this one's next draws.

        It appears atomically. Writers wait while the bytes are copied.
        """
        listed = tables if isinstance(tables, Iterable) and not isinstance(tables, str) else [tables]
        wanted = None if tables is None else dict.fromkeys(arguments.table_name(getattr(t, "name", t)) for t in listed)
        self._handle.snapshot(arguments.path(path), wanted)

    def usage(self) -> usage.StoreUsage:
        """The tables' `.steps`, `.episodes` and `.raw_bytes`; `.disk_bytes`, `.ram_bytes` and the budgets."""
        return usage.of_store(self._handle)

    def check(self, *, repair: bool = False) -> list[str]:
        """Verifies every checksum and link, and returns the problems found.

        With `repair`, it keeps all that is sound, and each problem says what was lost.
        """
        return checking.check(self._handle, flag(repair, "repair"))

    def _table_by_uid(self, name: str, uid: int) -> Table:
        """Pickled tables name this method, so it keeps its name and its arguments."""
        table = self.tables[name]
        if handle_of(table).uid != uid:
            raise Missing(f"table {name!r} was dropped from store {self._handle.path!r}, and made anew.")
        return table


@pickled_as("Tables")
class Tables(Mapping[str, Table]):
    def __init__(self, store: Store) -> None:
        self._store = store

    def __getitem__(self, name: str) -> Table:
        return as_table(self._store, TableHandle.find(handle_of(self._store), name))

    def __iter__(self) -> Iterator[str]:
        return iter(handle_of(self._store).table_names())

    def __len__(self) -> int:
        return handle_of(self._store).count_tables()

    def __repr__(self) -> str:
        return f"<tables {names.some(self)}>"


def as_store(handle: StoreHandle) -> Store:
    """The one public object of that handle."""
    return _stores.setdefault(handle, Store(handle))


def as_table(store: Store, handle: TableHandle) -> Table:
    """The one public object that `store` has for that table."""
    return store._tables.setdefault(handle.uid, Table(store, handle))  # noqa: SLF001


def store_of(table: Table) -> Store:
    return cast(Store, table._store)  # noqa: SLF001


@pickled_as("load_store")
def _unpickle(*pickled: Any) -> Store:
    return as_store(store_handle.unpickle(*pickled))
