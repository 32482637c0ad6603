"""The long way into a table: for its first step, and for input that needs converting or refusing."""

# Otherwise each call would evaluate the annotations of its inner functions.
from __future__ import annotations

import functools
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, TypeVar

import numpy as np

from stepwell import _native
from stepwell._engine import tables
from stepwell._engine.layout import END_FLAGS, is_flag
from stepwell._engine.open_table import OpenTable
from stepwell._errors import UsageError, warn
from stepwell._os.guards import Finally
from stepwell._schema import arguments, convert, pieces, schema
from stepwell._schema.convert import Array
from stepwell._schema.field import MAX_STEP_BYTES, Field, dtype_name, fixed_size, is_ragged, is_text
from stepwell._schema.names import flatten

Result = TypeVar("Result")
# Checks the steps against the given fields, and returns a function that adds the steps. That function returns None if
# the table's fields have changed meanwhile.
Prepare = Callable[[schema.Fields], Callable[[], Result | None]]

# Scratch space of up to this size isn't charged to `ram`, whose fixed part has room for it.
_SMALL = _native.MAX_COPIED


class Rows(NamedTuple):
    """The arguments of `TableHandle.add_many`, apart from the steps."""

    keys: list[int | bytes] | None
    in_turns: bool
    mask: Array | None
    priorities: Any  # None, or what `arguments.priorities` takes

    def check(self, count: int, where: str) -> None:
        per_row = {"streams": None if self.in_turns else self.keys, "mask": self.mask, "priorities": self.priorities}
        for name, items in per_row.items():
            if items is not None and len(items) != count:
                raise UsageError(f"{where}: got {count} steps, but {len(items)} items in `{name}`.")


def add_one(table: OpenTable, step: Any, key: int | bytes, priority: float | None, policy: _native.WritePolicy) -> int:
    flat = flatten(step, table.where)

    def prepare(fields: schema.Fields) -> Callable[[], int | None]:
        scratch = _require_scratch(table, sum(_scratch_for(flat[name], f) for name, f in _ragged(fields, flat).items()))
        columns = schema.clean(flat, fields, False, table.where)
        return _with_scratch(table, scratch, lambda: table.native.add(columns, key, priority, policy))

    return add_checked(table, flat, False, prepare)


def add_rows(table: OpenTable, steps: Any, rows: Rows, policy: _native.WritePolicy) -> bytearray:
    flat, where = flatten(steps, table.where), table.where

    def write(values: Any, priorities: Array | None, count: int = 0) -> bytearray | None:
        return table.native.add_many(values, rows.keys or [], rows.in_turns, rows.mask, priorities, policy, count=count)

    def priorities_of(part: slice) -> Array | None:
        if rows.priorities is None:
            return None
        return arguments.priorities(rows.priorities[part], table.entry.alpha, where, part.start)

    def prepare(fields: schema.Fields) -> Callable[[], bytearray | None]:
        ragged = scratch_for_rows(fields, flat)
        scratch = _require_scratch(table, int(np.max(ragged, initial=0)))
        row_bytes = sum(map(fixed_size, fields.values())) + ragged + (0 if rows.priorities is None else 8)
        parts = pieces.split(flat, row_bytes, table.store.budget.piece_bytes)
        if parts is None:
            columns = schema.clean(flat, fields, True, where)
            rows.check(len(columns[0]), where)
            return _with_scratch(table, scratch, functools.partial(write, columns, priorities_of(slice(0, None))))

        def piece_at(start: int) -> tuple[tuple[Any, ...], Array | None]:
            part = parts.starting_at(start)
            return schema.clean(parts.take(part), fields, True, where), priorities_of(part)

        def write_pieces() -> bytearray | None:
            with table.store.locked:
                return write(piece_at, None, parts.count) if table.layout.fields == fields else None

        # A long call is stored in parts, so all is checked before any is.
        rows.check(parts.count, where)
        for part in parts:
            piece_at(part.start)
        return _with_scratch(table, scratch, write_pieces)

    return add_checked(table, flat, True, prepare)


def add_checked(
    table: OpenTable,
    flat: Mapping[str, Any],
    batched: bool,
    prepare: Prepare[Result],
    like: schema.Fields | None = None,
) -> Result:
    """Adds steps through `prepare`, and fixes the table's fields if these steps are its first.

    A field is then as it was declared. If it wasn't, it is as in `like`, or failing that as its values are.
    """
    where = table.where
    while True:
        table.native.span()  # catches up with the catalog
        fixed, declared = table.layout.fields, table.entry.declared
        fields = fixed or schema.infer(flat, {**(like or {}), **schema.from_text(declared)}, batched, where)
        write = prepare(fields)
        if fixed:
            result = write()
        else:
            if not table.entry.pinned:
                warn_of_idle_names(fields, where)
            with table.store.locked:
                table.native.span()
                if table.entry.fields or table.entry.declared != declared:
                    continue
                with Finally(functools.partial(tables.unfix_fields, table)):
                    tables.fix_fields(table, declared, fields)
                    result = write()
        # None: the fields had been fixed without a step, and were taken back.
        if result is not None:
            return result
        if table.layout.fields is fixed:
            raise UsageError(f"{where}: can't read these arrays' memory. Pass plain NumPy arrays.")


def _ragged(fields: schema.Fields, flat: Mapping[str, Any]) -> schema.Fields:
    return {name: field for name, field in fields.items() if is_ragged(field) and name in flat}


def _scratch_for(value: Any, field: Field) -> int:
    """The bytes that converting a ragged value takes: one copy, and another if it has to be cast.

    A value that is too large takes none, since it is refused before it is copied.
    """
    if (size := convert.size_of(value, field)) > MAX_STEP_BYTES:
        return 0
    return size if is_text(field) or (isinstance(value, np.ndarray) and value.dtype == field.dtype) else 2 * size


def scratch_for_rows(fields: schema.Fields, flat: Mapping[str, Any]) -> Any:
    """The bytes that converting each row's ragged values takes; or 0 if there are none, or they will be refused."""
    columns = [(flat[name], field) for name, field in _ragged(fields, flat).items()]
    if not all(pieces.can_slice(values) for values, _ in columns) or len({len(values) for values, _ in columns}) != 1:
        return 0
    # Each value is also an object.
    return sum(np.fromiter((_scratch_for(row, field) + 64 for row in values), np.int64) for values, field in columns)


def _require_scratch(table: OpenTable, size: int) -> int:
    """Refuses scratch space that `ram` has no room for. Returns how much of it has to be charged to `ram`."""
    if size <= _SMALL:
        return 0
    with table.store.locked:
        table.store.budget.require(size, f"{table.where}: a step whose ragged values take {size:,} bytes to convert")
    return size


def _with_scratch(table: OpenTable, size: int, write: Callable[[], Result]) -> Callable[[], Result]:
    store = table.store

    def give_back() -> None:
        store.budget.charge("large step", 0)
        store.session.free_scratch()

    def write_within_ram() -> Result:
        with store.locked, Finally(give_back):
            store.budget.charge("large step", size)
            return write()

    return write_within_ram if size else write


def warn_of_idle_names(fields: schema.Fields, where: str) -> None:
    """Warns of fields that seem meant to have a meaning, and won't."""
    warn_of_unlike_successors(fields, where)
    if "terminated" not in fields and (done := min(fields.keys() & {"done", "dones"}, default=None)):
        warn(f"{where} has `{done}`, which ends no episode. Add `terminated` and `truncated`, or call `end_episode`.")
    for flag in END_FLAGS:
        if any(name.partition("/")[0] == flag for name in fields) and not is_flag(fields.get(flag)):
            warn(f"{where}: `{flag}` isn't one number, so it ends no episode. Give each env or agent its own stream.")


def warn_of_unlike_successors(fields: schema.Fields, where: str) -> None:
    """An X and a next_X that differ only in dtype are seldom meant to. The first such pair stands for all."""
    for name, field in fields.items():
        later = fields.get(f"next_{name}")
        if later and later.shape == field.shape and later.dtype != field.dtype and name != "reward":
            warn(
                f"{where}: {name!r} is {dtype_name(field)} but {'next_' + name!r} is {dtype_name(later)}, so both are "
                "stored in full, and a reset that no flag announces goes unnoticed. Declare both with one dtype."
            )
            return
