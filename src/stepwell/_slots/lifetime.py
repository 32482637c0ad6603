"""Releases the tables that nothing names any more.

A fresh table has an *owner* in the catalog, from its first record on, until a saved handle keeps it. Its buffer's
finalizer releases it. If the owner is killed, the next process to make a buffer in that store does.
"""

import collections
import contextlib
import multiprocessing
import multiprocessing.util
import os
import traceback
import weakref
from collections.abc import Iterable
from multiprocessing.process import BaseProcess

from stepwell._api.store import Store
from stepwell._engine import tables
from stepwell._engine.catalog import Entry
from stepwell._engine.engine import Engine
from stepwell._errors import StepwellError
from stepwell._os.processes import has_ended, this_process
from stepwell._slots.stores import Address

# The names of the tables that this process's buffers use, in each store.
_held: weakref.WeakKeyDictionary[Engine, collections.Counter[str]] = weakref.WeakKeyDictionary()
# The stores that may have something to release when this process exits; and those with a release put off.
_in_use: weakref.WeakSet[Store] = weakref.WeakSet()
_put_off: set[Store] = set()
_exit_hooks: set[int] = set()


def hold(buffer: object, store: Store, name: str) -> weakref.finalize:  # type: ignore[type-arg]
    """Spares the table until `buffer` is gone, or the result is called."""
    _held.setdefault(store._engine, collections.Counter())[name] += 1
    _in_use.add(store)
    if os.getpid() not in _exit_hooks:
        _exit_hooks.add(os.getpid())
        # Unlike `atexit`, this runs in workers too, and after a parent has waited for its own.
        multiprocessing.util.Finalize(None, _at_exit, exitpriority=-100)
    finalizer = weakref.finalize(buffer, _let_go, store, name)
    finalizer.atexit = False
    return finalizer


def sweep(store: Store) -> None:
    """Releases what killed processes have left in `store`, and whatever has been put off."""
    for other in {store, *_put_off}:
        _put_off.discard(other)
        _release(other, None)


def _let_go(store: Store, name: str) -> None:
    held = _held.get(store._engine, collections.Counter())
    held[name] -= 1
    if held[name] <= 0:
        del held[name]
        _release(store, [name])


def _at_exit() -> None:
    _held.clear()
    for store in {*_in_use, *_put_off}:
        # A temporary store goes by itself, unless it is our parent's.
        if not store._engine.files.temporary or multiprocessing.parent_process():
            _release(store, None)


def _release(store: Store, names: Iterable[str] | None) -> None:
    """What can't be done now, as on a full disk, is left to a later sweep."""
    with contextlib.suppress(StepwellError):
        if not store._engine.files.fds:
            if not store._engine.files.temporary and (reopened := Address.of(store).find()):
                _release(reopened, names)
                reopened.flush()
        elif store._engine.session.in_use_by_this_thread() or not _drop_unwanted(store._engine, names):
            _put_off.add(store)


def _drop_unwanted(engine: Engine, names: Iterable[str] | None) -> bool:
    """Returns False if a table of this process has to wait for its workers."""
    done = True
    with engine.changing:
        catalog, held = engine.catalog, _held.get(engine, collections.Counter())
        for name in catalog.ids_by_name.keys() - held.keys() if names is None else catalog.ids_by_name.keys() & names:
            entry = engine.catalog.entries[table_id := engine.catalog.ids_by_name[name]]
            if _is_unwanted(engine, entry):
                tables.drop(engine, table_id)
            elif entry.owner == this_process():
                done = False
    return done


def _is_unwanted(engine: Engine, entry: Entry) -> bool:
    if entry.owner is None:
        return False
    ours = entry.owner == this_process()
    if entry.notes and entry.notes.get("shared"):
        return engine.session.alone() and not (ours and _has_workers())
    return ours or engine.session.alone() or has_ended(entry.owner)


def _has_workers() -> bool:
    """They may not have opened the store yet. `start` lets go of its arguments before it lists the new worker."""
    starting = any(frame.f_code is BaseProcess.start.__code__ for frame, _ in traceback.walk_stack(None))
    return starting or bool(multiprocessing.active_children())
