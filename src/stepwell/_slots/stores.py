"""Which store a buffer lives in. `STEPWELL_RAM` and `STEPWELL_DISK` are the budgets of those opened here."""

import contextlib
import os
import weakref

from stepwell._api.handles import handle_of
from stepwell._api.store import PathLike, Store, as_store
from stepwell._errors import StepwellError
from stepwell._os import sizes
from stepwell._os.guards import holding
from stepwell._schema import arguments
from stepwell._tables import sharing
from stepwell._tables.store_handle import Address, Options, WritePolicy, clean_budgets, find_open, is_at, open_store

StoreLike = Store | PathLike | None

# A framework's directory holds other files too, so the store is a folder in it.
FOLDER = "buffers.stepwell"

_opened: weakref.WeakValueDictionary[str | None, Store] = weakref.WeakValueDictionary()


def find_store(store: StoreLike = None, directory: PathLike | None = None) -> Store:
    """`store` or the one at that path; else the one that `directory` shares; else the shared temporary one."""
    if isinstance(store, Store):
        return store
    if store is None and directory is not None:
        store = os.path.join(arguments.path(directory), FOLDER)
    return _open_once(None if store is None else arguments.path(store))


def _open_once(path: str | None, must_exist: bool = False) -> Store:
    with holding(sharing.lock):
        found = _opened.get(path)
        if found is None or handle_of(found).closed or (path and not handle_of(found).is_at_its_path()):
            options = Options(*clean_budgets(_budget("STEPWELL_RAM"), _budget("STEPWELL_DISK")), must_exist=must_exist)
            found = _opened[path] = as_store(
                open_store(path, options, WritePolicy(evict=False, compress=True), seed=None)
            )
        return found


def _budget(variable: str) -> str | None:
    if size := os.environ.get(variable):
        sizes.parse_size(size, variable)
    return size or None


def find_by_address(address: Address) -> Store | None:
    """That store, if it is still there, or has moved and is open. Never creates one."""
    if address.path is not None and is_at(address.path, address.uuid):
        return _open_once(address.path, must_exist=True)
    if (handle := find_open(address)) is None:
        return None
    has_path = not handle.temporary and handle.is_at_its_path()
    return _open_once(handle.path, must_exist=True) if has_path else as_store(handle)


def find_or_temporary(address: Address) -> Store:
    """For a copy, which can live anywhere: the store may be gone, read-only or in use on another host."""
    with contextlib.suppress(StepwellError):
        if (store := find_by_address(address)) and (address.path is None or handle_of(store).is_at_its_path()):
            return store
    return find_store()
