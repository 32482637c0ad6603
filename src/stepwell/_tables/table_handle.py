"""The one internal interface to a table."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Mapping, Sequence
from types import MappingProxyType
from typing import Any, TypeVar

import numpy as np

from stepwell._engine import reclaim, tables, upgrading
from stepwell._engine.layout import FAN
from stepwell._engine.open_table import OpenTable
from stepwell._errors import Gone, Missing
from stepwell._os.guards import Finally
from stepwell._read import episode_index, subsets
from stepwell._read.batch import Batch
from stepwell._read.reader import MixtureReader
from stepwell._read.reader import Reader as Reader
from stepwell._read.request import ALL_STEPS, Offsets, Rule, Wanted, Window
from stepwell._read.samplers.base import TableSampler, is_empty
from stepwell._read.samplers.choosing import sampler_for
from stepwell._read.subsets import FixedSteps
from stepwell._schema import arguments, schema
from stepwell._schema.convert import Array
from stepwell._schema.field import Field
from stepwell._tables.adding import Rows, add_one, add_rows
from stepwell._tables.store_handle import StoreHandle

# A stream's key, as `arguments.stream` makes it.
Key = int | bytes
Result = TypeVar("Result")


class TableHandle:
    """Each call refuses a closed store, and each that writes a read-only one. Arguments are clean, apart from steps.

    A handle outlives its `OpenTable`: it goes on with a table that has taken that one's place, or with the same table
    in a new engine. A call that this overtakes is made again.
    """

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
        # In this order, a store that is being closed isn't taken for a read-only one.
        may_create, engine = store.writable, store._open()
        with engine.changing:
            if name not in engine.catalog.ids_by_name and may_create:
                return cls(store, tables.create(engine, name, capacity, declared, alpha))
            handle = cls(store, store._table_id(name))
            if operations := tables.changes(handle._table, capacity, declared, alpha):
                if not may_create:
                    raise store.refusal()
                upgrading.upgrade(engine)
                engine.journal.commit(*operations)
            return handle

    @classmethod
    def with_notes(
        cls, store: StoreHandle, name: str, capacity: int, declared: schema.Fields, alpha: float | None, notes: Any
    ) -> TableHandle:
        """Creates a pinned table with these notes. One that exists is left as it is."""
        may_create, engine = store.writable, store._open()
        with engine.changing:
            if name not in engine.catalog.ids_by_name and may_create:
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
        """Tells it from all other tables, also from an earlier one of the same name. A rebuild keeps it."""
        return self._table.entry.lineage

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
        """For a draft, the process that it goes away with. Otherwise None."""
        return self._current().entry.owner

    def span(self) -> tuple[int, int]:
        """The oldest live id, and the next id."""
        table = self._open()
        try:
            return table.native.span()
        except Gone:
            if not self._has_followed(table):
                raise
        return self.span()

    def span_and_notes(self) -> tuple[int, int, Any]:
        """Both from one look at the catalog."""
        return *self.span(), self._table.entry.notes

    def top_priority(self) -> float:
        """The largest so far. Under the lock, unless no other process writes."""
        return self._open().head().top_priority

    def is_same_as(self, other: TableHandle) -> bool:
        return self.store._shared is other.store._shared and self.uid == other.uid

    # Reading.

    def count(self, rule: Rule = ALL_STEPS) -> int:
        """How many steps can be read."""
        first, next_id = self.span()
        if subsets.is_plain(self._table, rule):
            return next_id - first
        return self._on_table(lambda table: subsets.count(table, rule))

    def fix_steps(self, rule: Rule, may_be_empty: bool) -> FixedSteps:
        steps = self._on_table(lambda table: subsets.fix(table, rule))
        if not steps and not may_be_empty:
            raise is_empty(self._table, rule)
        return steps

    def reader(self) -> Reader:
        reader = self._reader = self.reader_of(ALL_STEPS, self._reader)
        return reader

    def reader_of(self, rule: Rule, earlier: Reader | None) -> Reader:
        """A reader for that rule. It reuses `earlier`, unless another table has taken the place of that one's."""
        table = self._open()
        return earlier if earlier and earlier.tables[0] is table else Reader([table], [rule], self.store.rng)

    def get(
        self,
        ids: Array,
        length: int | None,
        fields: Wanted,
        offsets: Offsets | None = None,
        *,
        warn_of_jumps: bool = False,
    ) -> Batch:
        return self._on_table(lambda _: self.reader().get(ids, length, fields, offsets, warn_of_jumps))

    def get_readable(
        self,
        ids: Array,
        length: int | None,
        fields: Wanted,
        offsets: Offsets | None = None,
        *,
        warn_of_jumps: bool = False,
    ) -> Batch:
        """Leaves out the ids that are gone."""
        with contextlib.suppress(Missing):
            return self.get(ids.copy(), length, fields, offsets, warn_of_jumps=warn_of_jumps)
        with self.store.locked:
            return self.get(ids[self.are_readable(ids)], length, fields, offsets, warn_of_jumps=warn_of_jumps)

    def are_readable(self, ids: Array) -> Array:
        found = np.empty(ids.shape, bool)
        with self.store.locked:
            self._current().native.readable(ids, found)
        return found

    def shift(self, ids: Array, by: Array) -> Array:
        return self._on_table(lambda table: episode_index.shift(table, ids, by))

    def remaining(self, ids: Array) -> Array:
        return self._on_table(lambda table: episode_index.remaining(table, ids))

    def sampler(self, window: Window | None = None) -> TableSampler:
        return sampler_for(self._open(), window)

    def priorities(self, ids: Array) -> Array:
        values = np.empty(ids.shape)
        self._on_table(lambda table: table.native.priorities(ids, values))
        return values

    def changed_priorities(self, stamp: int | None) -> tuple[int, Array | None]:
        """Under the lock. Returns a new stamp, and the first id of each run of 64 that has changed since the old one.

        That is None if any may have. New steps don't count.
        """
        native = self._open().native
        now = native.priority_stamp()
        if stamp is None or stamp > now:
            return now, None
        return now, FAN * np.array(native.changed_priorities(stamp) if stamp < now else [], np.int64)

    # Writing steps.

    def add(self, step: Any, key: Key, priority: float | None) -> int:
        store, table = self.store, self._table
        if not store.has_begun_writing:
            store.require_writable()
        try:
            id = table.native.add(step, key, priority, store.policy) if isinstance(step, dict) else None
            return add_one(table, step, key, priority, store.policy) if id is None else id
        except Gone:
            if not self._has_followed(table):
                raise
        return self.add(step, key, priority)

    def add_many(
        self, steps: Any, keys: list[Key] | None, in_turns: bool, mask: Array | None, priorities: Array | None
    ) -> Array:
        """With no keys, the streams are 0, 1, 2 and so on. With `in_turns`, the keys repeat until the steps end."""
        table, policy = self._writable(), self.store.policy
        try:
            is_plain = isinstance(steps, dict) and keys != []
            ids = table.native.add_many(steps, keys or [], in_turns, mask, priorities, policy) if is_plain else None
            if ids is None:
                ids = add_rows(table, steps, Rows(keys, in_turns, mask, priorities), policy)
            return np.frombuffer(ids, np.int64)
        except Gone:
            if not self._has_followed(table):
                raise
        return self.add_many(steps, keys, in_turns, mask, priorities)

    def extend_converting(self, steps: Any, key: Key, priorities: Any) -> Array:
        """For a user's priorities that are too many to convert at once."""
        self.store.require_writable()
        rows = Rows([key], True, None, priorities)
        return np.frombuffer(self._on_table(lambda table: add_rows(table, steps, rows, self.store.policy)), np.int64)

    def add_columns(self, columns: tuple[Any, ...], keys: list[Key], in_turns: bool, priorities: Array | None) -> bool:
        """For steps that `schema.clean` made elsewhere. Returns False if they don't fit the fields."""
        native = self._writable().native
        return native.add_many(columns, keys, in_turns, None, priorities, self.store.policy) is not None

    def end(self, key: Key, *, cut: bool) -> None:
        """Finishes the stream's episode, or ends the stream for good without finishing it."""
        self.store.require_writable()
        self._on_table(lambda table: table.native.end(key, cut=cut))

    def issued(self, ids: Any) -> Array:
        """Cleans ids to write to. One that this table never gave out is a mistake, not a late write."""
        clean, next_id = arguments.ids(ids, self.where), self.span()[1]
        if clean.size and (clean.max() >= next_id or clean.min() < -1):
            wrong = clean.max() if clean.max() >= next_id else clean.min()
            raise Missing(f"{self.where} never had a step {wrong}: its ids are below {next_id}. Nothing was changed.")
        return clean

    def update(self, ids: Array, columns: dict[str, Array]) -> int:
        """Returns how many ids weren't live."""
        self.store.require_writable()
        if not (ids >= 0).any():
            return len(ids)
        values = tuple(columns.values())
        return self._on_table(lambda table: table.native.update(ids, [table.layout.index[n] for n in columns], values))

    def set_priorities(self, ids: Array, priorities: Array) -> int:
        """Returns how many ids weren't live."""
        self.store.require_writable()
        return self._on_table(lambda table: table.native.set_priorities(ids, priorities))

    def discard(self, before: int) -> None:
        self.store.require_writable()
        with self.store._engine.changing:
            table = self._current()
            first, next_id = table.native.span()
            if min(before, next_id) > first:
                reclaim.discard(table, min(before, next_id))

    # Changing the table.

    def declare(self, fields: schema.Fields) -> None:
        self.store.require_writable()
        with self.store._engine.changing:
            table = self._current()
            if operations := tables.changes(table, None, fields, None):
                table.store.journal.commit(*operations)

    def fix_fields(self, fields: schema.Fields) -> None:
        """Fixes the table's fields as a first step would. Does nothing if they are fixed already."""
        declared, fixed = self.field_texts()
        if not fixed:
            tables.fix_fields(self._writable(), declared, fields)

    def set_notes(self, notes: Mapping[str, Any], *, keep_for_good: bool = False) -> None:
        """Sets some notes, which costs a record in the catalog. A draft that is kept for good loses its owner."""
        self.store.require_writable()
        with self.store._engine.changing:
            table = self._current()
            entry = table.entry
            values = {"notes": {**(entry.notes or {}), **notes}, "owner": None if keep_for_good else entry.owner}
            if any(getattr(entry, name) != value for name, value in values.items()):
                table.store.journal.commit(["set", table.table_id, values])

    def clear(self, note: str) -> None:
        """Drops all steps, forgets the largest priority, and sets that note to the next id."""
        self.store.require_writable()
        with self.store._engine.changing:
            table = self._current()
            tables.clear(table, {**(self.notes or {}), note: self.span()[1]})

    def call_it(self, name: str) -> None:
        """Has errors name a draft as the table that it is to become."""
        self._table.where = f"table {name!r}"

    def explain_pinning(self, why: str) -> None:
        """Gives the words with which a full disk budget says why it can't evict from this table."""
        self._table.why_pinned = why

    def _open(self) -> OpenTable:
        if self.store.closed:
            raise self.store.refusal()
        if self._table.is_retired:
            self._has_followed(self._table)
        return self._table

    def _current(self) -> OpenTable:
        """The open table, once it has caught up with the catalog."""
        self.span()
        return self._table

    def _writable(self) -> OpenTable:
        self.store.require_writable()
        return self._open()

    def _on_table(self, job: Callable[[OpenTable], Result]) -> Result:
        while True:
            table = self._open()
            try:
                return job(table)
            except Gone:
                if not self._has_followed(table):
                    raise

    def _has_followed(self, gone: OpenTable) -> bool:
        """Points this handle at the table that has taken the place of `gone`. Returns False if none has."""
        engine = self.store._open()
        if engine.session.in_mid_change():
            return self._follow(gone)
        with engine.locked:
            return self._follow(gone)

    def _follow(self, gone: OpenTable) -> bool:
        engine = self.store._engine
        table_id = engine.catalog.ids_by_name.get(gone.entry.name)
        if table_id is None or engine.catalog.entries[table_id].lineage != gone.entry.lineage:
            return False
        self._table = table = engine.table(table_id)
        table.why_pinned = gone.why_pinned
        return table is not gone


def provisional(handles: Sequence[TableHandle]) -> Finally:
    """Under the lock. At the block's end, a table that has still never had a step gets back its fields and notes."""

    def form(handle: TableHandle) -> dict[str, Any]:
        entry = handle._current().entry
        return {"declared": entry.declared, "fields": entry.fields, "notes": entry.notes}

    def restore() -> None:
        for handle, before in forms:
            if form(handle) != before:
                tables.unfix_fields(handle._table, **before)

    forms = [(handle, form(handle)) for handle in handles]
    return Finally(restore)


def mixture_reader(handles: Sequence[TableHandle], rules: Sequence[Rule], weights: Array, exact: bool) -> Reader:
    return MixtureReader([handle._open() for handle in handles], rules, handles[0].store.rng, weights, exact)


def is_outdated(reader: Reader, handles: Sequence[TableHandle]) -> bool:
    """Whether another table has taken the place of one that the reader reads."""
    return any(handle._open() is not table for handle, table in zip(handles, reader.tables, strict=True))
