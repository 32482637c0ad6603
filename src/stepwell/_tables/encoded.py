"""Copies a whole table into a draft without decoding it, directly or by way of a pickle or a checkpoint."""

import errno
import zlib
from collections.abc import Iterable, Sequence
from contextlib import AbstractContextManager
from typing import Any, NamedTuple

from stepwell._engine import encoded
from stepwell._engine.catalog import LINEAGE
from stepwell._engine.engine import Engine
from stepwell._engine.files import VERSION
from stepwell._engine.open_store import lock_all
from stepwell._errors import Damaged, UsageError
from stepwell._os.processes import this_process
from stepwell._schema import schema
from stepwell._tables import drafts, episodes
from stepwell._tables.store_handle import StoreHandle
from stepwell._tables.table_handle import TableHandle


class Packed(NamedTuple):
    """A table as plain values. Checkpoints hold these, in this order."""

    version: int
    description: Sequence[Any]
    chunks: list[bytes]
    checksums: list[int]


def pack(source: TableHandle) -> Packed:
    """Reads all of the table's encoded bytes into memory."""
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
    """Makes a draft from a table that `verify` has accepted. The caller has the lock, as for `drafts.create`."""
    return _write(encoded.EncodedTable(*packed.description), packed.chunks, store, prefix)


def copy(source: TableHandle, store: StoreHandle, prefix: str) -> TableHandle:
    """Makes a draft with the same steps, ids and priorities, within `ram`. The caller has both stores' locks."""
    description = encoded.describe(table := source._open())
    return _write(description, encoded.read(table, description), store, prefix)


def blank(like: TableHandle, fields: schema.Fields, first: int, notes: dict[str, Any], prefix: str) -> TableHandle:
    """An empty draft with these fields, whose ids begin at `first`. The caller has the lock.

    If it is given the steps of `like`, those episodes that have their start keep their ids, or nearly.
    """
    table = like._current()
    episode = max(0, table.head().episodes - episodes.count(table))
    description = encoded.blank(table, schema.to_text(fields), first, episode, notes)
    zeros = bytes(sum(size for _, _, size in description.tapes))

    def make(engine: Engine, name: str) -> int:
        return encoded.write(engine, description, [zeros], name=name, owner=this_process())

    return drafts.create_with(like.store, prefix, make)


def both_locked(one: StoreHandle, other: StoreHandle) -> AbstractContextManager[object]:
    return lock_all([one._open(), other._open()])


def _write(description: encoded.EncodedTable, chunks: Iterable[bytes], store: StoreHandle, prefix: str) -> TableHandle:
    # The notes that say who writes to the original, and whose place it has taken, aren't true of a copy.
    notes = {name: value for name, value in description.values["notes"].items() if name not in ("writer", LINEAGE)}

    def make(engine: Engine, name: str) -> int:
        return encoded.write(engine, description, chunks, name=name, owner=this_process(), notes=notes)

    return drafts.create_with(store, prefix, make)


def _checksums(chunks: list[bytes]) -> list[int]:
    return [zlib.crc32(chunk) for chunk in chunks]
