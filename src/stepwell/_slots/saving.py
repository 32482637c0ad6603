"""The ways to save a ring. Pickles name the three `_load` functions, so those keep their names and arguments."""

import errno
import zlib
from collections.abc import Callable, Sequence
from typing import Any

from stepwell._api.store import PathLike, Store
from stepwell._api.store import open as open_store
from stepwell._engine import encoded
from stepwell._engine.files import VERSION
from stepwell._errors import Damaged, NotFound, UsageError
from stepwell._pickles import pickled_as
from stepwell._slots import lifetime, tables
from stepwell._slots.ring import Ring
from stepwell._slots.stores import Address, StoreLike, find_store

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
    ring.table._store.snapshot(path, tables=ring.table.name)


def load(path: PathLike, store: StoreLike = None) -> Ring:
    """A fresh copy of what `save` wrote, which stays as it is."""
    target = find_store(store)
    lifetime.sweep(target)
    with open_store(path, ram=target._engine.budget.ram, readonly=True) as saved:
        found = list(saved.tables.values())
        if len(found) != 1 or found[0]._backing.entry.notes is None:
            raise UsageError(f"expected the store of one saved buffer at {path!r}, got {saved.tables}.")
        return tables.copy(found[0], target, Ring.of)


def embed(ring: Ring) -> Reduced:
    """Pickle's memo holds on to every chunk, so this briefly takes the table's encoded size in RAM."""
    return _load_embedded, (VERSION, *Address.of(ring.table._store), *encode(ring))


def encode(ring: Ring) -> tuple[tuple[Any, ...], list[bytes], list[int]]:
    """A description of plain values, the table's bytes in chunks, and their checksums."""
    backing = ring.table._open()
    with backing.engine.locked:
        description = encoded.describe(backing)
        chunks = list(encoded.read(backing, description))
    return tuple(description), chunks, _checksums(chunks)


def decode(store: Store, version: int, description: Sequence[Any], chunks: list[bytes], checksums: list[int]) -> Ring:
    """A fresh table from what `encode` gave."""
    if version > VERSION:
        raise UsageError(f"this buffer was saved in format version {version}. Upgrade Stepwell.")
    if _checksums(chunks) != checksums:
        raise Damaged("this saved buffer is damaged: its steps don't match their checksums.", errno.EIO)
    lifetime.sweep(store)
    return tables.restore(store, encoded.EncodedTable(*description), chunks, Ring.of)


def _checksums(chunks: list[bytes]) -> list[int]:
    return [zlib.crc32(chunk) for chunk in chunks]


@pickled_as("load_embedded_ring")
def _load_embedded(
    version: int, path: str | None, uuid: bytes, description: tuple[Any, ...], chunks: list[bytes], checksums: list[int]
) -> Ring:
    return decode(Address(path, uuid).find_or_temporary(), version, description, chunks, checksums)


def _refer(ring: Ring) -> Reduced:
    table, address = ring.table, Address.of(ring.table._store)
    if address.path is None:
        raise UsageError("can't save a buffer by reference to a temporary store. Give it a `store=` with a path.")
    if table._store._writable:
        # From now on other processes can find the table, so it has to say who writes to it.
        first = table._current().entry.owner and not ring.notes["shared"]
        tables.change(table, {"writer": table._backing.entry.owner} if first else {}, owner=None)
        table._store.flush()
    return _load_reference, (*address, table.name)


@pickled_as("load_ring_by_reference")
def _load_reference(path: str, uuid: bytes, name: str) -> Ring:
    store: Store | None = Address(path, uuid).find()
    if store is None or name not in store.tables:
        raise NotFound(
            f"this buffer was saved by reference to table {name!r} of the store at {path!r}, which isn't there.",
            errno.ENOENT,
        )
    lifetime.sweep(store)
    return Ring.of(store.tables[name]).with_whole_rows()


@pickled_as("load_ring_on_loan")
def _load_loan(table: Any) -> Ring:
    return Ring.of(table)
