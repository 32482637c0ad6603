"""Copies a whole table into a draft without decoding it, directly or by way of a pickle or a checkpoint."""

import contextlib
import errno
import zlib
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from stepwell._engine import encoded
from stepwell._engine.engine import Engine
from stepwell._engine.files import VERSION
from stepwell._errors import Damaged, UsageError
from stepwell._os.processes import this_process
from stepwell._tables import drafts
from stepwell._tables.store_handle import StoreHandle
from stepwell._tables.table_handle import TableHandle


class Packed(NamedTuple):
    """A table as plain values. Checkpoints hold these, in this order."""

    version: int
    description: Sequence[Any]
    chunks: list[bytes]
    checksums: list[int]


def pack(source: TableHandle) -> Packed:
    """This takes the table's encoded size in RAM."""
    with source.store.locked:
        description = encoded.describe(table := source._open())
        chunks = list(encoded.read(table, description))
    return Packed(VERSION, tuple(description), chunks, _checksums(chunks))


def verify(packed: Packed) -> None:
    if packed.version > VERSION:
        raise UsageError(f"this buffer was saved in format version {packed.version}. Upgrade Stepwell.")
    if _checksums(packed.chunks) != packed.checksums:
        raise Damaged("this saved buffer is damaged: its steps don't match their checksums.", errno.EIO)


def unpack(packed: Packed, store: StoreHandle, prefix: str) -> TableHandle:
    """For what `verify` has passed. As with `drafts.create`, the caller has the lock."""
    return _write(encoded.EncodedTable(*packed.description), packed.chunks, store, prefix)


def copy(source: TableHandle, store: StoreHandle, prefix: str) -> TableHandle:
    """The same steps, ids and priorities, within the RAM budget. The caller has both stores' locks."""
    description = encoded.describe(table := source._open())
    return _write(description, encoded.read(table, description), store, prefix)


@contextlib.contextmanager
def both_locked(one: StoreHandle, other: StoreHandle) -> Iterator[None]:
    first, second = sorted((one._open(), other._open()), key=lambda engine: engine.files.identity())
    with first.locked, second.locked:
        yield


def _write(description: encoded.EncodedTable, chunks: Iterable[bytes], store: StoreHandle, prefix: str) -> TableHandle:
    # The note that says who writes to the original isn't true of a copy.
    notes = {name: value for name, value in description.values["notes"].items() if name != "writer"}

    def make(engine: Engine, name: str) -> int:
        return encoded.write(engine, description, chunks, name=name, owner=this_process(), notes=notes)

    return drafts.create_with(store, prefix, make)


def _checksums(chunks: list[bytes]) -> list[int]:
    return [zlib.crc32(chunk) for chunk in chunks]
