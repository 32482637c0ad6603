"""The one internal interface to a table."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from types import MappingProxyType
from typing import Any

import numpy as np

from stepwell._engine import reclaim, tables
from stepwell._engine.open_table import OpenTable
from stepwell._errors import Missing
from stepwell._read.reader import MixtureReader, Reader
from stepwell._read.request import Window
from stepwell._read.samplers.base import TableSampler
from stepwell._read.samplers.choosing import sampler_for
from stepwell._schema import arguments, schema
from stepwell._schema.convert import Array
from stepwell._schema.field import Field
from stepwell._tables.adding import add_cleaned
from stepwell._tables.store_handle import StoreHandle

# A stream's key, as `arguments.stream` makes it.
Key = int | bytes


class TableHandle:
    """Each call refuses a closed store, and each that writes a read-only one. Arguments are clean, apart from steps."""

    __slots__ = ("_reader", "_table", "store")

    def __init__(self, store: StoreHandle, table_id: int) -> None:
        """Under the lock."""
        self.store, self._table = store, store._engine.table(table_id, within_budget=True)
        self._reader: Reader | None = None

    @classmethod
    def find(cls, store: StoreHandle, name: object) -> TableHandle:
        with store._open().locked:
            return cls(store, store._table_id(name))

    @classmethod
    def get_or_create(
        cls, store: StoreHandle, name: str, capacity: int | None, declared: schema.Fields, alpha: float | None
    ) -> TableHandle:
        """An existing table takes on the options that aren't None."""
        engine = store._open()
        with engine.changing:
            if name not in engine.catalog.ids_by_name and store.writable:
                return cls(store, tables.create(engine, name, capacity, declared, alpha))
            handle = cls(store, store._table_id(name))
            if operations := tables.changes(handle._table, capacity, declared, alpha):
                store.require_writable()
                engine.journal.commit(*operations)
            return handle

    @classmethod
    def with_notes(
        cls, store: StoreHandle, name: str, capacity: int, declared: schema.Fields, alpha: float | None, notes: Any
    ) -> TableHandle:
        """Creates a pinned table with these notes. One that exists is left as it is."""
        engine = store._open()
        with engine.changing:
            if name not in engine.catalog.ids_by_name and store.writable:
                return cls(store, tables.create(engine, name, capacity, declared, alpha, notes=notes))
            return cls(store, store._table_id(name))

    # What the table is.

    @property
    def name(self) -> str:
        return self._table.entry.name

    @property
    def where(self) -> str:
        """How errors name it."""
        return self._table.where

    @property
    def uid(self) -> int:
        """Tells it from all other tables, also from an earlier one of the same name."""
        return self._table.entry.uid

    @property
    def alpha(self) -> float | None:
        return self._table.entry.alpha

    @property
    def capacity(self) -> int | None:
        return self._current().entry.capacity

    @property
    def fields(self) -> Mapping[str, Field]:
        """Before they are fixed, only the declared ones."""
        table = self._current()
        return table.layout.fields or MappingProxyType(schema.from_text(table.entry.declared))

    def field_texts(self) -> tuple[str, str | None]:
        """The declared fields, and the fixed ones if they are, as `schema.to_text` spells them."""
        entry = self._current().entry
        return entry.declared, entry.fields

    @property
    def notes(self) -> Mapping[str, Any] | None:
        """Small values that all processes see. The disk budget never evicts from a table that has some."""
        return self._current().entry.notes

    @property
    def owner(self) -> list[int] | None:
        """Of a draft: the process that it goes away with."""
        return self._current().entry.owner

    def span(self) -> tuple[int, int]:
        """The oldest live id, and the next id."""
        return self._open().native.span()

    def span_and_notes(self) -> tuple[int, int, Any]:
        """Both from one look at the catalog."""
        table = self._open()
        return *table.native.span(), table.entry.notes

    def top_priority(self) -> float:
        """The largest so far. Under the lock, unless no other process writes."""
        return self._open().head().top_priority

    def is_same_as(self, other: TableHandle) -> bool:
        return self._table is other._table

    # Reading.

    def reader(self) -> Reader:
        if self.store.closed:
            raise self.store.refusal()
        if self._reader is None:
            self._reader = Reader([self._table], self.store._shared.rng)
        return self._reader

    def sampler(self, window: Window | None = None) -> TableSampler:
        return sampler_for(self._open(), window)

    def priorities(self, ids: Array) -> Array:
        values = np.empty(ids.shape)
        self._open().native.priorities(ids, values)
        return values

    # Writing steps.

    def add(self, step: Any, key: Key, priority: float | None) -> int:
        store, table = self.store, self._table
        if not store.writable:
            raise store.refusal()
        id = table.native.add(step, key, priority, store.evict) if isinstance(step, dict) else None
        return self._add_converted(step, key, priority) if id is None else id

    def add_many(
        self, steps: Any, keys: list[Key] | None, one_stream: bool, mask: Array | None, priorities: Array | None
    ) -> Array:
        """With no keys, the streams are 0, 1, 2 and so on."""
        table, evict = self._writable(), self.store.evict

        def write(values: Any) -> bytearray | None:
            return table.native.add_many(values, keys or [], one_stream, mask, priorities, evict)

        if (ids := write(steps) if isinstance(steps, dict) and keys != [] else None) is None:
            per_row = {"streams": None if one_stream else keys, "mask": mask, "priorities": priorities}
            ids = add_cleaned(table, steps, write, per_row)
        return np.frombuffer(ids, np.int64)

    def add_columns(
        self, columns: tuple[Any, ...], keys: list[Key], one_stream: bool, priorities: Array | None
    ) -> bool:
        """For steps that `schema.clean` made elsewhere. Returns False if they don't fit the fields."""
        native = self._writable().native
        return native.add_many(columns, keys, one_stream, None, priorities, self.store.evict) is not None

    def end(self, key: Key, *, cut: bool) -> None:
        """Finishes the stream's episode, or ends the stream for good without finishing it."""
        self._writable().native.end(key, cut=cut)

    def issued(self, ids: Any) -> Array:
        """Cleans ids to write to. One that this table never gave out is a mistake, not a late write."""
        clean, next_id = arguments.ids(ids, self.where), self.span()[1]
        if clean.size and (clean.max() >= next_id or clean.min() < -1):
            wrong = clean.max() if clean.max() >= next_id else clean.min()
            raise Missing(f"{self.where} never had a step {wrong}: its ids are below {next_id}. Nothing was changed.")
        return clean

    def update(self, ids: Array, columns: dict[str, Array]) -> int:
        """Returns how many ids weren't live."""
        table = self._writable()
        if not (ids >= 0).any():
            return len(ids)
        return table.native.update(ids, [table.layout.index[name] for name in columns], tuple(columns.values()))

    def set_priorities(self, ids: Array, priorities: Array) -> int:
        """Returns how many ids weren't live."""
        return self._writable().native.set_priorities(ids, priorities)

    def discard(self, before: int) -> None:
        table = self._writable()
        with table.store.changing:
            first, next_id = table.native.span()
            if min(before, next_id) > first:
                reclaim.discard(table, min(before, next_id))

    # Changing the table.

    def declare(self, fields: schema.Fields) -> None:
        table = self._writable()
        with table.store.changing:
            if operations := tables.changes(table, None, fields, None):
                table.store.journal.commit(*operations)

    def fix_fields(self, fields: schema.Fields) -> None:
        """As a first step would, unless they are fixed."""
        declared, fixed = self.field_texts()
        if not fixed:
            tables.fix_fields(self._writable(), declared, fields)

    def set_notes(self, notes: Mapping[str, Any], *, keep_for_good: bool = False) -> None:
        """Sets some of them, which costs a record in the catalog. A draft that is kept for good loses its owner."""
        table = self._writable()
        with table.store.changing:
            entry = self._current().entry
            values = {"notes": {**(entry.notes or {}), **notes}, "owner": None if keep_for_good else entry.owner}
            if any(getattr(entry, name) != value for name, value in values.items()):
                table.store.journal.commit(["set", table.table_id, values])

    def clear(self, note: str) -> None:
        """Drops all steps, forgets the largest priority, and sets that note to the next id."""
        table = self._writable()
        with table.store.changing:
            tables.clear(table, {**(self.notes or {}), note: self.span()[1]})

    def explain_pinning(self, why: str) -> None:
        """Gives the words with which a full disk budget says why it can't evict from this table."""
        self._table.why_pinned = why

    def _add_converted(self, step: Any, key: Key, priority: float | None) -> int:
        table, evict = self._table, self.store.evict
        return add_cleaned(table, step, lambda columns: table.native.add(columns, key, priority, evict))

    def _open(self) -> OpenTable:
        if self.store.closed:
            raise self.store.refusal()
        return self._table

    def _current(self) -> OpenTable:
        """Caught up with the catalog."""
        self._open().native.span()
        return self._table

    def _writable(self) -> OpenTable:
        if not self.store.writable:
            raise self.store.refusal()
        return self._table


def mixture_reader(handles: Sequence[TableHandle], weights: Array, exact: bool) -> Reader:
    return MixtureReader([handle._open() for handle in handles], handles[0].store._shared.rng, weights, exact)
