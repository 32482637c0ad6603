"""Writes a user's updates and priorities back. Many ids and values are converted a piece at a time."""

import functools
from collections.abc import Callable, Mapping
from typing import Any

from stepwell._errors import UsageError
from stepwell._schema import arguments, names, pieces, schema
from stepwell._schema.field import fixed_size
from stepwell._tables.table_handle import TableHandle

# Checks some ids and their values, which begin at this row. Returns the call that writes them.
Prepare = Callable[[Any, Mapping[str, Any], int], Callable[[], int]]

# An id and a priority, each with a copy on the native side.
_BYTES_FOR_EACH_ID = 32
# Among the columns, the ids have a name that no field can.
_IDS = ""


def update(table: TableHandle, ids: Any, values: Any) -> int:
    """`ids` may have any shape. Returns how many weren't live."""
    fields, flat = table.fields, names.flatten(values, table.where)

    def prepare(ids: Any, columns: Mapping[str, Any], first_row: int) -> Callable[[], int]:
        ids = table.issued(ids)
        clean = schema.clean_update(columns, fields, ids.shape, table.where)
        return functools.partial(table.update, ids.reshape(-1), clean)

    step_bytes = sum(fixed_size(fields[name]) for name in flat.keys() & fields.keys())
    ids_in_a_row = arguments.ids(ids[:1], table.where).size if pieces.can_slice(ids) else 1
    return _write(table, ids, flat, ids_in_a_row * (step_bytes + _BYTES_FOR_EACH_ID), prepare)


def set_priorities(table: TableHandle, ids: Any, priorities: Any) -> int:
    """Returns how many ids weren't live."""

    def prepare(ids: Any, columns: Mapping[str, Any], first_row: int) -> Callable[[], int]:
        values = arguments.priorities(columns["priority"], table.alpha, table.where, first_row)
        if (ids := table.issued(ids)).size != len(values):
            raise UsageError(f"{table.where}: expected {ids.size} priorities, one for each row, got {len(values)}.")
        return functools.partial(table.set_priorities, ids, values)

    return _write(table, ids, {"priority": priorities}, _BYTES_FOR_EACH_ID, prepare)


def _write(table: TableHandle, ids: Any, columns: Mapping[str, Any], row_bytes: int, prepare: Prepare) -> int:
    most = table.store.piece_bytes
    is_long = pieces.can_slice(ids) and len(ids) * row_bytes > most
    if not is_long or (parts := pieces.split({**columns, _IDS: ids}, row_bytes, most)) is None:
        return prepare(ids, columns, 0)()

    def prepare_piece(rows: slice) -> Callable[[], int]:
        piece = parts.take(rows)
        return prepare(piece.pop(_IDS), piece, rows.start)

    # All is checked before any is written.
    for rows in parts:
        prepare_piece(rows)
    with table.store.locked:
        return sum(prepare_piece(rows)() for rows in parts)
