"""Makes the tables behind rings: new, copied, and rebuilt with other fields.

Each function hands its table to `hold` while it still has the lock, so that no sweep can come in between.
"""

from __future__ import annotations

import contextlib
import os
from collections.abc import Callable, Iterable, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from stepwell._api.store import Store, _clean_name
from stepwell._api.table import Table
from stepwell._engine import durability, encoded, reclaim, tables
from stepwell._errors import UsageError
from stepwell._os.processes import this_process
from stepwell._schema import arguments, schema
from stepwell._schema.convert import Array
from stepwell._schema.field import Field

if TYPE_CHECKING:
    from stepwell._slots.ring import Ring

    Hold = Callable[[Table], Ring]

_BYTES_AT_ONCE = 1 << 20


def create(
    store: Store,
    name: str | None,
    capacity: int,
    fields: Mapping[str, Field],
    alpha: float | None,
    notes: dict[str, Any],
    hold: Hold,
) -> Ring:
    capacity = arguments.whole(capacity, "the buffer's size", 1)
    alpha = None if alpha is None else arguments.real(alpha, "alpha", arguments.MAX_ALPHA)
    owner, name = (this_process(), _fresh_name()) if name is None else (None, _clean_name(name))
    declared, engine = schema.declare(fields, "the buffer"), store._open()
    with engine.changing:
        if name not in engine.catalog.ids_by_name and store._writable:
            return hold(store._table(tables.create(engine, name, capacity, declared, alpha, notes=notes, owner=owner)))
        if owner:
            raise store._refusal()
        ring = hold(_resumed(store._table(store._table_id(name)), capacity, declared, alpha, notes))
    if store._writable:
        change(ring.table, {}, owner=None)
    return ring


def _resumed(
    table: Table, capacity: int, fields: Mapping[str, Field], alpha: float | None, notes: Mapping[str, Any]
) -> Table:
    stored = table._backing.entry.notes
    if stored is None:
        raise UsageError(f"{table._backing.where} wasn't made by a drop-in buffer. Choose another `name`.")
    has = _form(table.capacity, table.alpha, stored, table.fields if fields else {})
    for what, wanted in _form(capacity, alpha, notes, fields).items():
        if has[what] != wanted:
            raise UsageError(
                f"can't resume {table._backing.where}: it has {what} {has[what]}, and this buffer {wanted}. "
                "Pass the arguments that it was made with, or choose another `name`."
            )
    return table


def _form(capacity: int | None, alpha: float | None, notes: Mapping[str, Any], fields: schema.Fields) -> dict[str, Any]:
    shapes = {name: Field(field.shape, field.dtype) for name, field in fields.items()}
    return {"envs": notes["width"], "size": capacity, "alpha": alpha, "sharing": notes["shared"], "fields": shapes}


def change(table: Table, notes: Mapping[str, Any], **values: Any) -> None:
    """Sets some of its notes, and other values of its entry."""
    backing = table._writable()
    with backing.engine.changing:
        backing.native.span()
        values["notes"] = {**(backing.entry.notes or {}), **notes}
        if any(getattr(backing.entry, name) != value for name, value in values.items()):
            backing.engine.journal.commit(["set", backing.table_id, values])


def copy(table: Table, store: Store, hold: Hold) -> Ring:
    """A fresh table with the same steps, ids and priorities, made within the RAM budget."""
    backing = table._open()
    with contextlib.ExitStack() as stack:
        for engine in sorted({backing.engine, store._open()}, key=lambda engine: engine.files.identity()):
            stack.enter_context(engine.locked)
        description = encoded.describe(backing)
        return restore(store, description, encoded.read(backing, description), hold)


def restore(store: Store, description: encoded.EncodedTable, chunks: Iterable[bytes], hold: Hold) -> Ring:
    if not store._writable:
        raise store._refusal()
    notes = {name: value for name, value in description.values["notes"].items() if name != "writer"}
    with store._engine.changing:
        table_id = encoded.write(
            store._engine, description, chunks, name=_fresh_name(), owner=this_process(), notes=notes
        )
        return hold(store._table(table_id))


def rebuild(
    ring: Ring, fields: Mapping[str, Field], fill: Callable[[Array], Mapping[str, Any]] | None, hold: Hold
) -> Table:
    """Until its last record, a kill leaves the old table as it was."""
    old = ring.writable
    engine, kept = old._backing.engine, [name for name in old.fields if not (fill and name in fields)]
    with engine.locked:
        (base, stop), width = ring.span(), ring.notes["width"]
        start, stop = old.ids.start + (base - old.ids.start) % width, stop - (stop - base) % width
        notes = {**ring.notes, "base": base - start}
        new = create(old._store, None, ring.capacity, {**old.fields, **fields}, old.alpha, notes, hold)
        at_once = max(1, _BYTES_AT_ONCE // (old._backing.layout.step_bytes * width + 64)) * width
        for first in range(start, stop, at_once):
            ids = np.arange(first, min(stop, first + at_once))
            columns = {**(ring.get(ids, kept) if kept else {}), **(fill(ring.slots(ids)) if fill else {})}
            columns = {name: columns[name] for name in new.table.fields}
            _append(new.table, columns, None if old.alpha is None else old.priorities(ids), width, len(ids))
        durability.flush(engine)
        return swap(old, new.table)


def swap(old: Table, new: Table) -> Table:
    """In one record, drops `old` and gives its name and its owner to `new`, which must be durable."""
    engine = old._backing.engine
    with engine.changing:
        table_id, entry = new._backing.table_id, old._current().entry
        changes = (
            ["drop", old._backing.table_id],
            ["rename", table_id, entry.name],
            ["set", table_id, {"owner": entry.owner}],
        )
        engine.journal.commit(*changes, urgent=True)
        engine.session.touch(old._backing.table_id, False)
        reclaim.return_blocks(engine)
    return new


def _append(table: Table, columns: Mapping[str, Any], priorities: Array | None, width: int, count: int) -> None:
    add, step = (table.extend, count) if width == 1 else (table.add_batch, width)
    for row in (slice(start, start + step) for start in range(0, count, step)):
        add({name: a[row] for name, a in columns.items()}, priorities=None if priorities is None else priorities[row])


def _fresh_name() -> str:
    return f"buffer-{os.urandom(6).hex()}"
