"""Sweeps a buffer's draft table when the buffer goes, or the process exits.

If the process is killed, the next one to make a buffer in that store sweeps it.
"""

import contextlib
import multiprocessing
import multiprocessing.util
import os
import weakref
from collections.abc import Iterable

from stepwell._api.handles import handle_of
from stepwell._api.store import Store
from stepwell._errors import StepwellError
from stepwell._slots.stores import find_by_address
from stepwell._tables import drafts, sharing
from stepwell._tables.store_handle import find_open

# The stores that may have something to release when this process exits; and those with a release put off.
_in_use: weakref.WeakSet[Store] = weakref.WeakSet()
_put_off: set[Store] = set()
_exit_hooks: set[int] = set()


def hold(buffer: object, store: Store, name: str) -> weakref.finalize:  # type: ignore[type-arg]
    """Spares the table until `buffer` is gone, or the result is called."""
    drafts.hold(handle_of(store), name)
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
    """A finalizer, so it leaves to another thread whatever it would have to wait for."""
    if drafts.let_go(handle_of(store), name) and not _release_if_free(store, name):
        _put_off.add(store)
        sharing.later(lambda: _release(store, [name]))


def _release_if_free(store: Store, name: str) -> bool:
    handle = handle_of(store)
    if handle.is_gone():
        can_reopen = sharing.registry_is_free() and not sharing.in_use_by_this_thread()
        if is_free := can_reopen and not find_open(handle.address):
            _release(store, [name])
        return is_free
    with contextlib.suppress(StepwellError):
        if (done := drafts.sweep_if_free(handle, [name])) is None:
            return False
        if not done:
            _put_off.add(store)
    return True


def _at_exit() -> None:
    drafts.let_go_of_all()
    for store in {*_in_use, *_put_off}:
        # A temporary store goes by itself, unless it is our parent's.
        if not handle_of(store).temporary or multiprocessing.parent_process():
            _release(store, None)


def _release(store: Store, names: Iterable[str] | None) -> None:
    """What can't be done now, as on a full disk, is left to a later sweep."""
    handle = handle_of(store)
    with contextlib.suppress(StepwellError):
        if handle.is_gone():
            if not handle.temporary and (reopened := find_by_address(handle.address)):
                _release(reopened, names)
                reopened.flush()
        elif not drafts.sweep(handle, names):
            _put_off.add(store)
