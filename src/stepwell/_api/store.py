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
    """Creates a store in the folder `path`, or resumes the store that is there.

    A size is a number of bytes, or text with a unit. "2GB" is decimal, while "2GiB" and a bare "2g" are binary.

    Args:
        path: The store's folder, which is made if it doesn't exist. Without a path the store is temporary: it lies on a
            real disk (in `TMPDIR`, unless that is tmpfs), and is gone when the last process that uses it exits, even by
            a kill.
        ram: The most that the store may add to this process's resident memory. That covers mapped pages, caches,
            indexes, recycled output arrays and every thread's scratch space. It doesn't cover the batches that you
            still hold, or the kernel's unmapped page cache. The default is 1 GiB, or a quarter of the machine's or the
            container's memory if that is less.
        disk: The most that the store's files may take. The default is the value that the store was last given, and for
            a new store 90% of the free space.
        on_full: What happens when `disk` is reached. "evict" drops the oldest steps of the largest table that has a
            `capacity`, and warns once, saying how many steps fit. With "error", or when no table has a `capacity`,
            adding raises `StoreFull`. The choice isn't stored, so give it each time.
        resume: Whether an existing store may be opened. Pass False to be sure of starting with an empty one.
        readonly: Refuses every call that would change the store, and never writes to its files. It needs only
            permission to read them.
        seed: Makes sampling through this handle repeatable, also if the store is open already. Each process still gets
            a random stream of its own, so two workers never draw the same batches. A store that is resumed for writing
            doesn't repeat its earlier draws.
        compress: With False, the frames that are added through this handle are stored raw, though still only once each.
            That is faster and takes more space. The choice isn't stored, and every handle reads both kinds.

    Returns:
        The store. Use it in a `with` block, or call `close` when you are done.

    Raises:
        ValueError: An argument is invalid, or a budget is too small to work. The message gives the minimum.
        FileExistsError: `resume` is False, and the folder holds a store.
        FileNotFoundError: `readonly` is True, and the folder holds no store.
        OSError: The folder holds other files than a store's, can't be used, or holds a store that is damaged.

    Examples:
        >>> import stepwell, tempfile
        >>> folder = tempfile.TemporaryDirectory()
        >>> with stepwell.open(folder.name, ram="64MB", disk="1GB") as store:
        ...     store.table("replay").add({"obs": [0.5, 1.5], "reward": 1})
        0
        >>> with stepwell.open(folder.name, readonly=True) as store:
        ...     len(store.tables["replay"])
        1
        >>> folder.cleanup()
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
    """Opens a store even if its files are cut short or its header is damaged, which `open` refuses."""
    policy = WritePolicy(evict=True, compress=True)
    return as_store(store_handle.open_store(arguments.path(path), Options(salvage=True), policy, seed=None))


class Store:
    """A folder of tables that keeps to fixed budgets of RAM and disk. Get one from `stepwell.open`.

    A store is a context manager, which closes it. Threads can share it. It pickles as a small handle, so it can be
    passed to other processes under fork, spawn and forkserver. Within one process, all handles of one path share one
    open store, under the smallest `ram` that any of them asked for.

    Once a store is closed, a call that reads or changes it or its tables raises `ValueError`. So does a call that would
    change a read-only store.

    Examples:
        >>> import stepwell
        >>> with stepwell.open(ram="64MB") as store:
        ...     replay, demos = store.table("replay", capacity=1000), store.table("demos")
        ...     list(store.tables)
        ['replay', 'demos']
    """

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
        """Returns the table of this name, and creates it if the store has none.

        For a table that exists, an option that you leave out keeps its stored value. A new `capacity` resizes the
        table, unless that would drop steps. To change anything else, use `copy_table`.

        Args:
            name: The table's name, of 1 to 256 characters.
            capacity: How many steps the table keeps. Once it is full, each new step evicts the oldest. A table without
                a capacity is never evicted from, not even to keep to `disk`.
            fields: A dict of `Field`s by name, which declares some or all of the fields. The first step fixes the rest.
            alpha: Makes the table prioritized: a step is drawn in proportion to `priority ** alpha`. It is a number
                from 0 to 10. Without it, all steps are equally likely.

        Returns:
            The table.

        Raises:
            ValueError: An argument is invalid, `alpha` isn't the existing table's, or the table holds more steps than
                the new `capacity`.
            FieldError: `fields` holds something other than `Field`s, or disagrees with the existing table's fields.
            KeyError: The store is read-only, and has no table of this name.

        Examples:
            >>> import stepwell
            >>> store = stepwell.open()
            >>> state = stepwell.Field(8, "float32", mutable=True)
            >>> table = store.table("replay", capacity=1000, alpha=0.6, fields={"state": state})
            >>> store.table("replay").capacity
            1000
            >>> store.table("replay", capacity=2000).capacity
            2000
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
        """Makes a new table in this store from a table or a view of any store.

        The steps keep their order, episodes, cuts, labels and priorities, and get new ids. The copy is made a piece at
        a time, within `ram`. The new table appears only when it is complete, so an error or a kill leaves none.

        Args:
            source: The table or view to copy.
            name: The name of the new table.
            transform: A function that changes the steps on their way. It is given a `Batch` of consecutive steps of one
                episode, perhaps not the whole episode, and returns a dict of the fields to store, with as many rows. If
                it sets an end flag inside an episode, the episode ends there, and the rest becomes another episode with
                the same labels.
            fields: A dict of `Field`s that declares some fields anew, for instance as mutable.
            capacity: The new table's capacity. The default is the source's. If the steps don't all fit, the newest are
                kept, with a warning.
            alpha: The new table's `alpha`. The default is the source's.

        Returns:
            The new table.

        Raises:
            FileExistsError: This store has a table of that name already.
            FieldError: The steps don't fit `fields`, or `transform` returned another number of rows.
            NotEnoughData: `source` is an empty view. An empty table can be copied.
            StoreFull: The copy doesn't fit the disk budget.
            ValueError: An argument is invalid.

        Examples:
            >>> import stepwell
            >>> store = stepwell.open()
            >>> demos = store.table("demos")
            >>> episode = demos.add_episode({"obs": [10, 11, 12], "reward": [0, 0, 1]})
            >>> shifted = store.copy_table(demos, "shifted", transform=lambda b: {**b, "reward": b["reward"] - 1})
            >>> shifted.get(shifted.ids)["reward"].tolist()
            [-1.0, -1.0, 0.0]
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
        """A read-only mapping of names to tables, in the order in which they were created.

        Unlike `table`, it never creates one: an unknown name raises `KeyError`.
        """
        self._handle.require_open()
        return Tables(self)

    def drop(self, name: str) -> None:
        """Removes a table for good, and gives its RAM and its disk blocks back.

        Args:
            name: The table's name.

        Raises:
            KeyError: The store has no table of this name.

        Examples:
            >>> import stepwell
            >>> store = stepwell.open()
            >>> table = store.table("scratch")
            >>> store.drop("scratch")
            >>> "scratch" in store.tables
            False
        """
        self._handle.drop(name)

    def flush(self) -> None:
        """Makes everything that has been added or changed so far safe from a power loss.

        Its cost follows how much has changed since the last flush. You needn't flush to survive a kill: a step is safe
        from that as soon as its `add` has returned. On a read-only store it does nothing.

        Raises:
            OSError: The disk failed to take the data.

        Examples:
            >>> import stepwell
            >>> store = stepwell.open()
            >>> store.table("replay").add({"reward": 1})
            0
            >>> store.flush()
        """
        self._handle.flush()

    def close(self) -> None:
        """Flushes the store, and closes this handle. Closing it again does nothing.

        When a process closes its last handle of a store, the episodes that it has running are cut, as by `Table.cut`.

        Raises:
            OSError: The disk failed to take the data.

        Examples:
            >>> import stepwell
            >>> store = stepwell.open()
            >>> store.close()
            >>> store
            <stepwell.Store (temporary) closed>
        """
        self._handle.close()

    def snapshot(self, path: PathLike, *, tables: str | Table | Iterable[str | Table] | None = None) -> None:
        """Makes a consistent copy of the store in a new folder. The copy is itself a store.

        It has the priorities and the state of the random draws, so its next draws are the same as this store's. It is
        made within `ram`, and appears whole or not at all. Other writers wait while the bytes are copied.

        Args:
            path: The folder to make, which must not exist yet.
            tables: The tables to copy, as one name or `Table`, or a list of them. The default is all.

        Raises:
            FileExistsError: Something is at `path` already.
            KeyError: The store has no table of one of those names.
            StoreFull: The disk has no room for the copy.

        Examples:
            >>> import stepwell, tempfile
            >>> store = stepwell.open()
            >>> ids = store.table("replay").extend({"obs": [10, 11, 12]})
            >>> with tempfile.TemporaryDirectory() as folder:
            ...     store.snapshot(f"{folder}/checkpoint")
            ...     with stepwell.open(f"{folder}/checkpoint") as copy:
            ...         len(copy.tables["replay"])
            3
        """
        listed = tables if isinstance(tables, Iterable) and not isinstance(tables, str) else [tables]
        wanted = None if tables is None else dict.fromkeys(arguments.table_name(getattr(t, "name", t)) for t in listed)
        self._handle.snapshot(arguments.path(path), wanted)

    def usage(self) -> usage.StoreUsage:
        """Measures what the store holds, and how much of its budgets it takes.

        Returns:
            A record of ints. `steps`, `episodes` and `raw_bytes` are summed over the tables, as `Table.usage` gives
                them. `disk_bytes` is what the store's files take, and `ram_bytes` estimates what the store adds to this
                process's memory. `disk_budget` and `ram_budget` are the two limits, in bytes.

        Examples:
            >>> import stepwell
            >>> store = stepwell.open(ram="64MB")
            >>> ids = store.table("replay").extend({"obs": [10, 11, 12]})
            >>> usage = store.usage()
            >>> usage.steps, usage.episodes, usage.raw_bytes, usage.ram_budget
            (3, 1, 24, 64000000)
        """
        return usage.of_store(self._handle)

    def check(self, *, repair: bool = False) -> list[str]:
        """Verifies every checksum, and every link between steps. It works on a store that is in use.

        Args:
            repair: Also mends what it finds, keeping all that is sound. Where the damage lies in the middle of a table,
                the sound steps are added again under new ids, and episodes are cut at the gaps. That takes spare room
                in `disk`.

        Returns:
            A list with a sentence for each problem, which is empty if the store is sound. After a repair, each sentence
                says what was lost.

        Raises:
            ValueError: `repair` is True, and the store is read-only.
            StoreFull: A repair needs more room than `disk` has, and nothing may be evicted.

        Examples:
            >>> import stepwell
            >>> store = stepwell.open()
            >>> ids = store.table("replay").extend({"obs": [10, 11, 12]})
            >>> store.check()
            []
        """
        return checking.check(self._handle, flag(repair, "repair"))

    def _table_by_uid(self, name: str, uid: int) -> Table:
        """Pickled tables name this method, so it keeps its name and its arguments."""
        table = self.tables[name]
        if handle_of(table).uid != uid:
            raise Missing(f"table {name!r} was dropped from {self._handle.location}, and made anew.")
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
