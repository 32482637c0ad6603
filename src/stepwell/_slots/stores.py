"""Which store a buffer lives in. `STEPWELL_RAM` and `STEPWELL_DISK` are the budgets of those opened here."""

import contextlib
import os
import weakref
from typing import NamedTuple

from stepwell._api.store import PathLike, Store, clean_path
from stepwell._api.store import open as open_store
from stepwell._engine.files import DATA
from stepwell._errors import StepwellError
from stepwell._os import sizes
from stepwell._tables import sharing

StoreLike = Store | PathLike | None

# A framework's directory holds other files too, so the store is a folder in it.
FOLDER = "buffers.stepwell"

_opened: weakref.WeakValueDictionary[str | None, Store] = weakref.WeakValueDictionary()


def find_store(store: StoreLike = None, directory: PathLike | None = None) -> Store:
    """`store` or the one at that path; else the one that `directory` shares; else the shared temporary one."""
    if isinstance(store, Store):
        return store
    if store is None and directory is not None:
        store = os.path.join(clean_path(directory), FOLDER)
    path = None if store is None else clean_path(store)
    with sharing.lock:
        found = _opened.get(path)
        if found is None or found._closed or (path and sharing.at_path(path) is not found._shared):
            ram, disk = _budget("STEPWELL_RAM"), _budget("STEPWELL_DISK")
            found = _opened[path] = open_store(path, ram=ram, disk=disk, on_full="error")
        return found


def _budget(variable: str) -> str | None:
    if size := os.environ.get(variable):
        sizes.parse_size(size, variable)
    return size or None


class Address(NamedTuple):
    """Where a store was when something was saved."""

    path: str | None  # None for a temporary one
    uuid: bytes

    @classmethod
    def of(cls, store: Store) -> "Address":
        files = store._engine.files
        return cls(None if files.temporary else files.path, files.uuid)

    def find(self) -> Store | None:
        """That store, if it is still there. Never creates one."""
        if self.path is None:
            shared = sharing.temporary(self.uuid)
            return next((store for store in shared.handles if store._writable), None) if shared else None
        store = find_store(self.path) if os.path.exists(os.path.join(self.path, DATA)) else None
        return store if store and store._engine.files.uuid == self.uuid else None

    def find_or_temporary(self) -> Store:
        """For a copy, which can live anywhere: the store may be gone, read-only or in use on another host."""
        with contextlib.suppress(StepwellError):
            if store := self.find():
                return store
        return find_store()
