"""Drafts: tables that go away unless something keeps them. Imports, rebuilds and unnamed buffers are made as drafts.

A draft has an *owner* in the catalog, from its first record on. It is spared while its owner holds it. A sweep drops
it once its owner has let go, or has died. A draft with the note "shared" waits for its owner's workers too.
"""

import collections
import contextlib
import errno
import multiprocessing
import os
import traceback
import weakref
from collections.abc import Callable, Iterable, Iterator
from multiprocessing.process import BaseProcess
from typing import Any

from stepwell._engine import tables
from stepwell._engine.catalog import Entry
from stepwell._engine.engine import Engine
from stepwell._errors import AlreadyExists, StepwellError
from stepwell._os.guards import Finally
from stepwell._os.processes import has_ended, this_process
from stepwell._schema import schema
from stepwell._tables.sharing import Shared
from stepwell._tables.store_handle import StoreHandle
from stepwell._tables.table_handle import TableHandle

# The names of the tables that this process holds, in each store.
_held: weakref.WeakKeyDictionary[Shared, collections.Counter[str]] = weakref.WeakKeyDictionary()


def create(
    store: StoreHandle,
    prefix: str,
    capacity: int | None,
    declared: schema.Fields,
    alpha: float | None,
    notes: dict[str, Any] | None = None,
) -> TableHandle:
    """Makes a draft. The caller has the lock, and must `hold` the draft before it releases the lock."""

    def make(engine: Engine, name: str) -> int:
        return tables.create(engine, name, capacity, declared, alpha, notes=notes, owner=this_process())

    return create_with(store, prefix, make)


def create_with(store: StoreHandle, prefix: str, make: Callable[[Engine, str], int]) -> TableHandle:
    """Like `create`, where `make(engine, name)` makes the table and returns its id."""
    store.require_writable()
    with store._engine.changing:
        return TableHandle(store, make(store._engine, prefix + os.urandom(6).hex()))


@contextlib.contextmanager
def unfinished(
    store: StoreHandle, prefix: str, capacity: int | None, declared: schema.Fields, alpha: float | None, **more: Any
) -> Iterator[TableHandle]:
    """A draft that is dropped at the end of the block, unless it has been published."""
    with store.locked:
        draft = create(store, prefix, capacity, declared, alpha, **more)
        hold(store, name := draft.name)
    try:
        yield draft
    finally:
        let_go(store, name)
        sweep(store, [name])


@contextlib.contextmanager
def new_table(
    store: StoreHandle, prefix: str, name: str, capacity: int | None, declared: schema.Fields, alpha: float | None
) -> Iterator[TableHandle]:
    """A draft that gets its name at the end of the block. If a kill leaves it behind, the next call removes it."""
    make_way(store, name)
    with unfinished(store, prefix, capacity, declared, alpha) as draft:
        draft.call_it(name)
        yield draft
        publish(draft, name)


def make_way(store: StoreHandle, name: str | None) -> None:
    """Refuses the name of a new table if it is taken, and frees the space of the drafts that kills have left."""
    store.require_writable()
    with store.locked:
        if name is not None:
            refuse_taken(store, name)
        sweep(store)


def dropping(draft: TableHandle) -> Finally:
    """Under the lock. Drops a draft that nobody else knows at the block's end, unless it has replaced a table."""
    engine, name = draft.store._engine, draft.name

    def drop() -> None:
        with contextlib.suppress(StepwellError), engine.changing:
            if name in engine.catalog.ids_by_name:
                tables.drop(engine, engine.catalog.ids_by_name[name])

    return Finally(drop)


def publish(draft: TableHandle, name: str) -> None:
    """Gives a draft its name for good, once all of it is durable."""
    store, id = draft.store, draft._table.table_id
    store.flush()
    with store._engine.changing:
        refuse_taken(store, name)
        store._engine.journal.commit(["rename", id, name], ["set", id, {"owner": None}], urgent=True)
    store.flush()


def refuse_taken(store: StoreHandle, name: str) -> None:
    """Under the lock."""
    if name in store._engine.catalog.ids_by_name:
        message = f"{store.location} has a table {name!r} already. Choose another name."
        raise AlreadyExists(message, errno.EEXIST)


def replace(old: TableHandle, draft: TableHandle) -> None:
    """Drops `old`, and gives its name and its owner to `draft`, which must be durable."""
    engine = old.store._engine
    with engine.changing:
        tables.replace(engine, old._current().table_id, draft._table.table_id)


def hold(store: StoreHandle, name: str) -> None:
    _held.setdefault(store._shared, collections.Counter())[name] += 1


def let_go(store: StoreHandle, name: str) -> bool:
    """Returns whether that was the last hold."""
    held = _held.get(store._shared, collections.Counter())
    held[name] -= 1
    if held[name] > 0:
        return False
    del held[name]
    return True


def let_go_of_all() -> None:
    _held.clear()


def sweep_if_free(store: StoreHandle, names: Iterable[str] | None) -> bool | None:
    """For a finalizer: as `sweep`, but it gives None where that would wait, or has cut into a call."""
    session = store._engine.session
    if session.in_use_by_this_thread():
        return None
    with session.locked_if_free() as free:
        return sweep(store, names) if free else None


def sweep(store: StoreHandle, names: Iterable[str] | None = None) -> bool:
    """Drops the unwanted drafts among `names`, or all. Returns False if one has to wait for this process's workers."""
    engine, done = store._engine, True
    if engine.files.readonly:
        return True
    with engine.changing:
        ids, held = engine.catalog.ids_by_name, _held.get(store._shared, collections.Counter())
        for name in (ids.keys() if names is None else ids.keys() & names) - set(held):
            entry = engine.catalog.entries[id := engine.catalog.ids_by_name[name]]
            if _is_unwanted(engine, entry):
                tables.drop(engine, id)
            elif entry.owner == this_process():
                done = False
    return done


def _is_unwanted(engine: Engine, entry: Entry) -> bool:
    if entry.owner is None:
        return False
    ours = entry.owner == this_process()
    if entry.notes and entry.notes.get("shared"):
        return engine.session.alone() and not engine.session.has_readers() and not (ours and _has_workers())
    return ours or engine.session.alone() or has_ended(entry.owner)


def _has_workers() -> bool:
    """They may not have opened the store yet. `start` lets go of its arguments before it lists the new worker."""
    starting = any(frame.f_code is BaseProcess.start.__code__ for frame, _ in traceback.walk_stack(None))
    return starting or bool(multiprocessing.active_children())
