"""A table addressed by slot, as the frameworks address their arrays. Every adapter's buffer holds one."""

from __future__ import annotations

import json
import os
import weakref
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from stepwell._api.handles import handle_of
from stepwell._api.store import PathLike, Store, as_table, store_of
from stepwell._api.table import Table
from stepwell._errors import BadIndex, Missing, StoreFull, UsageError, warn
from stepwell._os.processes import has_ended, this_process
from stepwell._pickles import pickled_as
from stepwell._schema import arguments, names, schema
from stepwell._schema.convert import Array
from stepwell._schema.field import Field, fixed_size
from stepwell._slots import lifetime, resuming
from stepwell._slots.stores import StoreLike, find_or_temporary, find_store
from stepwell._tables import copying, drafts, encoded
from stepwell._tables.store_handle import Address
from stepwell._tables.table_handle import Key, TableHandle

_PREFIX = "buffer-"
_WHY_PINNED = "a drop-in buffer never loses steps to the budget, which STEPWELL_DISK or its `store=` sets"

_rings: weakref.WeakValueDictionary[tuple[object, str], Ring] = weakref.WeakValueDictionary()


class Ring:
    """Step `id` is in slot `(id - base) % capacity`. With `width` envs, slot `row * width + env` is in stream `env`.

    Read through `table` and add through `writable`, and keep neither: they change when a forked child gets its
    own copy. The disk budget never evicts from it: `add` raises `StoreFull` instead.

    It pickles and deep-copies with all its steps, into a fresh table. `saving.py` has the other ways.
    """

    table: Table
    handle: TableHandle
    capacity: int
    was_opened_by_name = False
    _streams: list[Key]

    @classmethod
    def open(
        cls,
        capacity: int,
        *,
        store: StoreLike = None,
        directory: PathLike | None = None,
        name: str | None = None,
        fields: Mapping[str, Field] | None = None,
        alpha: float | None = None,
        width: int = 1,
        shared: bool = False,
    ) -> Ring:
        """Makes a fresh table, which goes away with the ring; or with `name`, gets or makes one that stays.

        Args:
            capacity: In steps, so rows times `width`.
            store, directory: As for `find_store`.
            shared: Other processes write to it too. Otherwise a forked child gets a copy at its first write.
        """
        found = find_store(store, directory)
        if name is not None and store is None and directory is None:
            warn(f"name={name!r} is in the temporary store, which ends with this run. Give `store=` a path to keep it.")
        lifetime.sweep(found)
        notes = {"base": 0, "width": width, "shared": shared}
        capacity = arguments.whole(capacity, "the buffer's size", 1)
        alpha = None if alpha is None else arguments.real(alpha, "alpha", arguments.MAX_ALPHA)
        name = None if name is None else arguments.table_name(name)
        declared, handle = schema.declare(fields or {}, "the buffer"), handle_of(found)
        with handle.locked:
            if name is None:
                return cls.of(as_table(found, drafts.create(handle, _PREFIX, capacity, declared, alpha, notes)))
            table = TableHandle.with_notes(handle, name, capacity, declared, alpha, notes)
            resuming.check_form(table, capacity, declared, alpha, notes)
            ring = cls.of(as_table(found, table))
        ring.was_opened_by_name = True
        if handle.writable:
            table.set_notes({}, keep_for_good=True)
        return ring.with_whole_rows()

    @classmethod
    def of(cls, table: Table) -> Ring:
        """The one ring that this process has for an adapter's table. It holds the table, if that is a draft."""
        ring = _rings.get(_key(table))
        if ring is None or not ring.handle.is_same_as(handle_of(table)) or ring.handle.store.closed:
            ring = cls()
            ring._use(table)
        return ring

    @classmethod
    def copy_of(cls, source: TableHandle, store: Store) -> Ring:
        """A fresh table with the same steps, ids and priorities, made within the RAM budget."""
        with encoded.both_locked(source.store, handle_of(store)):
            return cls.of(as_table(store, encoded.copy(source, handle_of(store), _PREFIX)))

    @classmethod
    def unpack(cls, packed: encoded.Packed, store: Store) -> Ring:
        """A fresh table from what `encoded.pack` gave."""
        encoded.verify(packed)
        lifetime.sweep(store)
        with handle_of(store).locked:
            return cls.of(as_table(store, encoded.unpack(packed, handle_of(store), _PREFIX)))

    @property
    def store(self) -> Store:
        return store_of(self.table)

    @property
    def is_named(self) -> bool:
        """Whether its steps were found on disk by a name. Anybody may have written those, so it loads no pickles."""
        return self.was_opened_by_name or not self.table.name.startswith(_PREFIX)

    @property
    def locked(self) -> Any:
        """A context in which nobody else changes the store."""
        return self.handle.store.locked

    def with_whole_rows(self) -> Ring:
        """Drops a resumed table's newest row, if a power loss has left that without its last envs."""
        if self.added % self.notes["width"]:
            self.rebuild({})
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle's memo holds on to every chunk, so this briefly takes the table's encoded size in RAM."""
        version, *contents = encoded.pack(self.handle)
        return _load_embedded, (version, *self.handle.store.address, *contents)

    def __deepcopy__(self, memo: object) -> Ring:
        copy = Ring.copy_of(self.handle, self.store)
        copy.was_opened_by_name = self.is_named
        return copy

    @property
    def notes(self) -> Mapping[str, Any]:
        """Small values that are stored with the table, and that all processes see."""
        return self.handle.notes or {}

    def note(self, **values: Any) -> None:
        """Sets notes, which must be JSON. It costs a record in the catalog, so it isn't for every step."""
        handle_of(self.writable).set_notes(json.loads(json.dumps(values)))

    def span(self) -> tuple[int, int]:
        """The id that slot 0 first had, and the next id."""
        _, stop, notes = self.handle.span_and_notes()
        base: int = notes["base"]
        return base, max(base, stop)

    @property
    def added(self) -> int:
        """Steps since it was made or cleared, the overwritten ones included."""
        base, stop = self.span()
        return stop - base

    @property
    def size(self) -> int:
        return min(self.added, self.capacity)

    @property
    def lost(self) -> int:
        """How many of the oldest slots in `size` have no step, which only a power loss or a repair can cause.

        A sampler must draw again where `ids` gives -1.
        """
        return max(0, self.size - len(self.table))

    @property
    def cursor(self) -> int:
        """The slot of the next step."""
        return self.added % self.capacity

    @property
    def writable(self) -> Table:
        if not self._claimed:
            self._claim()
        return self.table

    def slots(self, ids: Any) -> Any:
        return (ids - self.span()[0]) % self.capacity

    def ids(self, slots: Any) -> Array:
        """The id now in each slot, or -1 if it has none. Negative slots count from `capacity`."""
        slots = arguments.ids(slots, self.handle.where)
        check_slots(slots, self.capacity)
        first, stop, notes = self.handle.span_and_notes()
        ids = stop - 1 - (stop - 1 - notes["base"] - slots) % self.capacity
        return np.asarray(ids) if stop - first == self.capacity else np.where(ids < first, -1, ids)

    def get(self, ids: Array, fields: Sequence[str] | None = None) -> dict[str, Array]:
        """New arrays `[*ids.shape, ...]` by flat name, for live ids."""
        # A rebuild may add a field at any moment.
        wanted = self.table.fields if fields is None else fields
        batch = self.table.get(ids.reshape(-1), fields=fields)
        flat = {name: batch[name] for name in wanted}
        return flat if ids.ndim == 1 else {name: a.reshape(ids.shape + a.shape[1:]) for name, a in flat.items()}

    def get_or_fill(self, ids: Array, fields: Sequence[str] | None = None, fill: int = 0) -> dict[str, Array]:
        """As `get`, with `fill` where an id is -1."""
        written = ids >= 0
        if ids.size and written.all():
            return self.get(ids, fields)
        known: Mapping[str, Any] = self.table.fields
        arrays = {name: np.full(ids.shape + known[name].shape, fill, known[name].dtype) for name in fields or known}
        if written.any():
            for name, values in self.get(ids[written], list(arrays)).items():
                arrays[name][written] = values
        return arrays

    def read(self, slots: Any, fields: Sequence[str] | None = None, fill: int = 0) -> dict[str, Array]:
        """As `get`, by slot. A slot that has never been written holds `fill`, and a lost one raises."""
        ids = self.ids(slots)
        if (ids < 0).any() and self.lost and (np.asarray(slots)[ids < 0] % self.capacity < self.size).any():
            raise Missing(f"{self.handle.where} lost its {self.lost} oldest steps in a crash or a repair.")
        try:
            return self.get_or_fill(ids, fields, fill)
        except Missing:
            # Another writer has overwritten a slot since its id was worked out.
            with self.locked:
                return self.get_or_fill(self.ids(slots), fields, fill)

    def write(self, slots: Any, values: Mapping[str, Any]) -> None:
        """Edits steps in place. Fields that aren't mutable yet become so, which rebuilds the table once."""
        table, flat = self.writable, names.flatten(values, self.handle.where)
        if (self.ids(slots) < 0).any():
            raise BadIndex(f"can't edit a slot that holds no step: the buffer has {self.size} so far.")
        fields = table.fields
        if fixed := [name for name in flat if name in fields and not fields[name].mutable]:
            self.rebuild({name: Field(fields[name].shape, fields[name].dtype, True) for name in fixed})
        with self.locked:
            self.table.update(self.ids(slots), flat)

    def clear(self) -> None:
        """Drops all steps, forgets the largest priority, and goes back to slot 0."""
        table = handle_of(self.writable)
        table.clear(note="base")
        for stream in range(self.notes["width"]):
            table.end(stream, cut=True)

    def extend(self, steps: Mapping[str, Any], priorities: Array | None = None) -> Array:
        """Adds whole rows of the declared fields, `[rows * width, ...]`, or none of them. Returns their ids."""
        table = handle_of(self.writable)
        if len(next(iter(steps.values()))) <= self.capacity:
            return table.add_many(steps, self._streams, True, None, priorities)
        # A table takes that many only in parts, so they go to a new one. None of the old steps would be left anyway.
        with self.locked:
            draft = encoded.blank(table, table.fields, self.span()[1], dict(self.notes), _PREFIX)
            with drafts.dropping(self._explained(draft)):
                ids = draft.add_many(steps, self._streams, True, None, priorities)
                self._move_to(draft)
            return ids

    def rebuild(
        self,
        fields: Mapping[str, Field],
        fill: Callable[[Array], Mapping[str, Any]] | None = None,
        notes: Mapping[str, Any] | None = None,
        new_steps: Mapping[str, Any] | None = None,
    ) -> None:
        """Moves all whole rows to a table in which `fields` are added or replaced, under the same name and ids.

        Until the end, a kill or an error leaves the old table as it was. Every handle then goes on with the new one.

        Args:
            fill: For an array of slots, gives those fields' values, if they change.
            notes, new_steps: To be set and added as part of the same change.
        """
        old = handle_of(self.writable)
        with self.locked:
            (base, stop), width = self.span(), self.notes["width"]
            first = old.span()[0]
            whole_rows = range(first + (base - first) % width, stop - (stop - base) % width)
            declared = schema.declare({**old.fields, **fields}, "the buffer")
            draft = encoded.blank(old, declared, whole_rows.start, {**self.notes, **(notes or {})}, _PREFIX)
            with drafts.dropping(self._explained(draft)):
                try:
                    copying.copy_steps(old, whole_rows, draft, (lambda ids: fill(self.slots(ids))) if fill else None)
                except StoreFull as error:
                    raise self._no_room_to_rebuild(fields, error.errno) from error
                if new_steps:
                    draft.add_many(new_steps, self._streams, True, None, None)
                self._move_to(draft)

    def reshape(self, rows: int, width: int) -> None:
        """Under the lock, for a ring that learns its envs from its first steps. Other processes must `catch_up`."""
        table = handle_of(self.writable)
        self.note(width=width)
        TableHandle.get_or_create(table.store, table.name, rows * width, {}, None)
        self.catch_up()

    def catch_up(self) -> Ring:
        """Takes on the shape of its table, which may have been reshaped or replaced."""
        width, capacity = self.notes["width"], self.handle.capacity
        if capacity and (self.capacity, len(self._streams)) != (capacity, width):
            self.capacity, self._streams = capacity, list(range(width))
        return self

    def replace(self, other: Ring) -> None:
        """Takes over the table of `other`, a fresh copy in the same store, under this one's name."""
        drafts.replace(handle_of(self.writable), other.handle)

    def forget_claim(self) -> None:
        self._claimed = False

    def _explained(self, draft: TableHandle) -> TableHandle:
        """Errors speak of a draft as they would of this table."""
        draft.call_it(self.handle.name)
        draft.explain_pinning(_WHY_PINNED)
        return draft

    def _no_room_to_rebuild(self, fields: Mapping[str, Field], code: int | None) -> StoreFull:
        # A mutable field has two versions.
        size = self.table.usage().disk_bytes + 2 * self.size * sum(map(fixed_size, fields.values()))
        location = self.handle.store.location
        return StoreFull(
            f"{self.handle.where} keeps its {self.size:,} steps, but changing {names.some(fields)} rewrites it, and "
            f"{location} has no room for the second copy of about {size:,} bytes. Raise `disk` or STEPWELL_DISK by "
            f"that much, or if the disk itself is full, make room.{location.advice_if_full}",
            code,
        )

    def _move_to(self, draft: TableHandle) -> None:
        draft.store.flush()
        drafts.replace(self.handle, draft)

    def _use(self, table: Table, claimed: bool = False) -> None:
        let_go = getattr(self, "_let_go", None)
        if let_go and _rings.get(_key(self.table)) is self:
            del _rings[_key(self.table)]
        self.table, self.capacity, self._claimed, self._pid = table, table.capacity or 1, claimed, os.getpid()
        self.handle = handle_of(table)
        self._streams = list(range(self.notes["width"]))
        self.handle.explain_pinning(_WHY_PINNED)
        self._let_go = lifetime.hold(self, self.store, table.name)
        _rings[_key(table)] = self
        if let_go:
            let_go()

    def _claim(self) -> None:
        """Makes this process the table's writer, or gives a forked child a copy. Two writers would mix their steps."""
        table, me = self.handle, this_process()
        table.store.require_writable()
        if not self.notes["shared"] and self._pid != os.getpid() and table.owner is not None:
            copy = Ring.copy_of(table, self.store)
            return self._use(copy.table, claimed=True)
        with self.locked:
            writer = self.notes.get("writer", me)
            if writer != me and not table.store.is_alone() and not has_ended(writer):
                raise UsageError(
                    f"{table.where} in {table.store.location} is being written by process {writer[1]}. "
                    "Stop that process, or work on a `copy.deepcopy` of the buffer."
                )
            if table.owner is None and not self.notes["shared"]:
                table.set_notes({"writer": me})
        self._claimed = True


def check_slots(slots: Array, capacity: int) -> None:
    if slots.size and not -capacity <= slots.min() <= slots.max() < capacity:
        wrong = slots.max() if slots.max() >= capacity else slots.min()
        raise BadIndex(f"index {wrong} is out of bounds for a buffer of size {capacity}.")


@pickled_as("load_embedded_ring")
def _load_embedded(version: int, path: str | None, uuid: bytes, *contents: Any) -> Ring:
    return Ring.unpack(encoded.Packed(version, *contents), find_or_temporary(Address(path, uuid)))


def _key(table: Table) -> tuple[object, str]:
    return handle_of(table).store.address, table.name


def _after_fork() -> None:
    for ring in list(_rings.values()):
        ring.forget_claim()


os.register_at_fork(after_in_child=_after_fork)
