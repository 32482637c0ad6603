"""One env's steps. Envs can run at different speeds, so each has a ring of its own."""

from collections.abc import Callable, Collection
from typing import Any

import numpy as np

from stepwell._api.handles import handle_of
from stepwell._schema import arguments, schema
from stepwell._schema.convert import Array
from stepwell._schema.field import Field
from stepwell._slots import resuming
from stepwell._slots.ring import Ring
from stepwell._slots.stores import StoreLike, find_store
from stepwell._tables.table_handle import TableHandle
from stepwell.integrations.tianshou import _objects
from stepwell.integrations.tianshou._keys import IN_RAM
from stepwell.integrations.tianshou._leaves import Leaf, Leaves, Rows

# The fields that aren't keys of a step: whether it is the first after a resume, and its weight in the sum tree.
AFTER_CUT, PRIORITY = "after_cut", "priority"
_MUTABLE = (*IN_RAM, PRIORITY)


class EnvTable:
    """It takes rows that `encoded` has made. It gets a key's field when it is first given that key."""

    def __init__(self, ring: Ring) -> None:
        self.ring = ring
        noted = ring.notes.get("leaves", {})
        self.leaves = {name: Leaf(tuple(shape), dtype, tuple(tensor)) for name, (shape, dtype, tensor) in noted.items()}
        self._fields: dict[str, Any] = dict(ring.table.fields)

    @property
    def writable(self) -> TableHandle:
        return handle_of(self.ring.writable)

    def read(self, ids: Array, wanted: Leaves) -> list[Array]:
        """An array for each, which is blank for a key that it hasn't been given yet."""
        names = tuple(filter(self._fields.__contains__, wanted))
        batch = self.ring.handle.get(ids, None, names) if names else {}
        return [
            self._decoded(batch[name], leaf) if name in names else leaf.blank(len(ids)) for name, leaf in wanted.items()
        ]

    def takes(self, rows: Rows, leaves: Leaves, packed: Collection[str]) -> bool:
        """Whether it needs no `prepare`. `packed` names those of `rows` that are objects."""
        has_fields = rows.keys() <= self._fields.keys() and leaves == self.leaves
        return has_fields and all(rows[name].shape[1] <= self._fields[name].shape[0] for name in packed)

    def prepare(self, rows: Rows, leaves: Leaves, *, to_edit: bool = False) -> None:
        """Gives the table the fields that `rows` need, which rewrites it if it has had steps."""
        wanted = {name: self._field_for(name, array, to_edit) for name, array in rows.items()}
        changed = {name: field for name, field in wanted.items() if field != self._fields.get(name)}
        self._change(changed, leaves, lambda slots: {name: self._kept(name, f, slots) for name, f in changed.items()})

    def recast(self, name: str, values: Array, leaves: Leaves) -> None:
        """Gives a field another shape or dtype, with these values by slot."""
        self._change({name: Field(values.shape[1:], values.dtype)}, leaves, lambda slots: {name: values[slots]})

    def fitted(self, rows: Rows, part: Any, packed: Collection[str]) -> Rows:
        """That part of the rows, with objects as wide as their fields."""
        own = {name: array[part] for name, array in rows.items()}
        return own | {name: _objects.widened(own[name], self._fields[name].shape[0]) for name in packed}

    def _decoded(self, values: Array, leaf: Leaf) -> Array:
        return _objects.decode(values, leaf.shape, self.ring) if leaf.dtype == "object" else values

    def _is_packed(self, name: str) -> bool:
        return name in self.leaves and self.leaves[name].dtype == "object"

    def _field_for(self, name: str, array: Array, to_edit: bool) -> Field:
        if (old := self._fields.get(name)) is None:
            return Field(array.shape[1:], array.dtype, to_edit or name in _MUTABLE)
        return Field(max(old.shape, array.shape[1:]), old.dtype, to_edit or old.mutable)

    def _kept(self, name: str, field: Any, slots: Array) -> Array:
        """What those slots hold in a field that is being added or changed."""
        if name not in self._fields:
            return np.zeros((len(slots), *field.shape), field.dtype)
        values = self.ring.read(slots, [name])[name]
        return _objects.widened(values, field.shape[0]) if self._is_packed(name) else values

    def _change(self, fields: dict[str, Field], leaves: Leaves, fill: Callable[[Array], Rows]) -> None:
        table = self.writable
        notes = {"leaves": {name: [list(leaf.shape), leaf.dtype, list(leaf.tensor)] for name, leaf in leaves.items()}}
        if fields and self._fields:
            self.ring.rebuild(fields, fill, notes)
        elif fields or leaves != self.leaves:
            declared = schema.declare(fields, "the buffer")
            table.set_notes(notes)
            if declared:
                table.fix_fields(declared)
        self.leaves, self._fields = leaves, self._fields | fields


def encoded(rows: Rows, ring: Ring) -> tuple[Rows, list[str]]:
    """The rows as a table takes them, and the names of those that were objects."""
    packed = {name: _objects.encode(name, array, ring) for name, array in rows.items() if array.dtype.kind == "O"}
    return rows | packed, list(packed)


def open_rings(size: int, envs: int | None, store: StoreLike, name: str | None, form: dict[str, Any]) -> list[Ring]:
    """`envs` is None for a buffer that isn't a vector. `form` has the arguments that a resumed buffer must repeat."""
    form = {"buffer_num": envs, **form}
    names: list[str | None] = [None] * (envs or 1)
    if name is not None:
        name = arguments.table_name(name)
        if (name if envs else f"{name}/env_0") in find_store(store).tables:
            raise resuming.refusal(repr(name), f"it {'is not' if envs else 'is'} a vector buffer's")
        names = [f"{name}/env_{env}" for env in range(envs)] if envs else [name]
    return [_checked(Ring.open(size, store=store, name=each), form) for each in names]


def _checked(ring: Ring, form: dict[str, Any]) -> Ring:
    if (stored := ring.notes.get("tianshou")) is None:
        if ring.table.fields:
            raise resuming.refusal(repr(ring.table.name), "it is another framework's")
        ring.note(tianshou=form)
    for option, value in (stored or {}).items():
        if form[option] != value:
            raise resuming.refusal(repr(ring.table.name), f"it has {option}={value}, and this buffer {form[option]}")
    return ring
