"""The ways to save a ring, besides pickling it whole. The `_load` functions keep their arguments, for old pickles."""

import errno
from collections.abc import Callable
from typing import Any

from stepwell._api.handles import handle_of
from stepwell._api.store import PathLike
from stepwell._api.store import open as open_store
from stepwell._errors import NotFound, UsageError, warn
from stepwell._pickles import pickled_as
from stepwell._slots import lifetime
from stepwell._slots.ring import Ring
from stepwell._slots.stores import StoreLike, find_by_address, find_store
from stepwell._tables.store_handle import IF_MOVED, Address, open_copy_of

Reduced = tuple[Callable[..., Ring], tuple[Any, ...]]


class _Handle:
    """Put in a buffer's state in place of its ring: it unpickles as that ring, and deep-copies as a copy of it."""

    def __init__(self, ring: Ring, reduce: Callable[[Ring], Reduced]) -> None:
        self._ring, self._reduce = ring, reduce

    def __reduce__(self) -> Reduced:
        return self._reduce(self._ring)

    def __deepcopy__(self, memo: object) -> Ring:
        return self._ring.__deepcopy__(memo)


def by_reference(ring: Ring) -> Any:
    """Pickles as a path and a name. The table is flushed and kept for good, and goes on changing with its buffer."""
    return _Handle(ring, _refer)


def on_loan(ring: Ring) -> Any:
    """Pickles as a handle for a worker on this host, to a ring that is `shared`. It doesn't keep the table."""
    return _Handle(ring, lambda ring: (_load_loan, (ring.table,)))


def save(ring: Ring, path: PathLike) -> None:
    """Writes a store with just this table at a new path, atomically and within the RAM budget."""
    ring.store.snapshot(path, tables=ring.table.name)


def load(path: PathLike, store: StoreLike = None) -> Ring:
    """A fresh copy of what `save` wrote, which stays as it is."""
    target = find_store(store)
    lifetime.sweep(target)
    with open_store(path, ram=handle_of(target).ram, readonly=True) as saved:
        found = list(saved.tables.values())
        if len(found) != 1 or handle_of(found[0]).notes is None:
            raise UsageError(f"expected the store of one saved buffer at {path!r}, got {saved.tables}.")
        return Ring.copy_of(handle_of(found[0]), target)


def _refer(ring: Ring) -> Reduced:
    table, address = ring.handle, ring.handle.store.address
    if address.path is None:
        raise UsageError("can't save a buffer by reference to a temporary store. Give it a `store=` with a path.")
    if table.store.writable:
        # From now on other processes can find the table, so it has to say who writes to it.
        is_own_draft = table.owner and not ring.notes["shared"]
        table.set_notes({"writer": table.owner} if is_own_draft else {}, keep_for_good=True)
        table.store.flush()
    return _load_reference, (*address, table.name)


@pickled_as("load_ring_by_reference")
def _load_reference(path: str, uuid: bytes, name: str) -> Ring:
    if copy := open_copy_of(Address(path, uuid)):
        warn(
            f"this buffer was saved by reference to the store at {path!r}, and will write there, not to its copy at "
            f"{copy!r}. To go on in a copy, move the original away first, or save the buffer without a reference."
        )
    store = find_by_address(Address(path, uuid))
    if store is None or name not in store.tables:
        raise NotFound(
            f"this buffer was saved by reference to table {name!r} of the store at {path!r}, which isn't there."
            + (f" {IF_MOVED}" if store is None else ""),
            errno.ENOENT,
        )
    lifetime.sweep(store)
    return Ring.of(store.tables[name]).with_whole_rows()


@pickled_as("load_ring_on_loan")
def _load_loan(table: Any) -> Ring:
    return Ring.of(table)
