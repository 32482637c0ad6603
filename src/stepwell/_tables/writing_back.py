"""Writes a user's updates and priorities back. Many ids and values are converted a piece at a time."""

# Otherwise each call would evaluate the annotations of its inner functions.
from __future__ import annotations

import functools
from collections.abc import Callable, Mapping
from typing import Any

from stepwell._errors import UsageError
from stepwell._schema import arguments, names, pieces, schema
from stepwell._schema.convert import Array
from stepwell._schema.field import fixed_size
from stepwell._tables.table_handle import TableHandle

# Checks some ids and their values, which begin at this row. Returns both, ready to be written.
Clean = Callable[[Any, Mapping[str, Any], int], tuple[Array, Any]]

# An id and a priority, each with a copy on the native side.
_BYTES_FOR_EACH_ID = 32
# Among the columns, the ids have a name that no field can.
_IDS = ""


def update(table: TableHandle, ids: Any, values: Any) -> int:
    """`ids` may have any shape. Returns how many weren't live."""
    fields, flat = table.fields, names.flatten(values, table.where)

    def clean(ids: Any, columns: Mapping[str, Any], first_row: int) -> tuple[Array, dict[str, Array]]:
        ids = table.issued(ids)
        return ids.reshape(-1), schema.clean_update(columns, fields, ids.shape, table.where)

    step_bytes = sum(fixed_size(fields[name]) for name in flat.keys() & fields.keys())
    ids_in_a_row = arguments.ids(ids[:1], table.where).size if pieces.can_slice(ids) else 1
    parts = _split(table, ids, flat, ids_in_a_row * (step_bytes + _BYTES_FOR_EACH_ID))
    if parts is None:
        return table.update(*clean(ids, flat, 0))
    return _write_pieces(table, parts, clean, table.update)


def set_priorities(table: TableHandle, ids: Any, priorities: Any) -> int:
    """Returns how many ids weren't live."""
    columns = {"priority": priorities}
    parts = _split(table, ids, columns, _BYTES_FOR_EACH_ID)
    if parts is None:
        return table.set_priorities(*_clean_priorities(table, ids, columns, 0))
    return _write_pieces(table, parts, functools.partial(_clean_priorities, table), table.set_priorities)


def _clean_priorities(table: TableHandle, ids: Any, columns: Mapping[str, Any], first_row: int) -> tuple[Array, Array]:
    values = arguments.priorities(columns["priority"], table.alpha, table.where, first_row)
    if (ids := table.issued(ids)).size != len(values):
        raise UsageError(f"{table.where}: expected {ids.size} priorities, one for each row, got {len(values)}.")
    return ids, values


def _split(table: TableHandle, ids: Any, columns: Mapping[str, Any], row_bytes: int) -> pieces.Pieces | None:
    most = table.store.piece_bytes
    is_long = pieces.can_slice(ids) and len(ids) * row_bytes > most
    return pieces.split({**columns, _IDS: ids}, row_bytes, most) if is_long else None


def _write_pieces(table: TableHandle, parts: pieces.Pieces, clean: Clean, write: Callable[[Array, Any], int]) -> int:
    def clean_piece(rows: slice) -> tuple[Array, Any]:
        piece = parts.take(rows)
        return clean(piece.pop(_IDS), piece, rows.start)

    # All is checked before any is written.
    for rows in parts:
        clean_piece(rows)
    with table.store.locked:
        return sum(write(*clean_piece(rows)) for rows in parts)
