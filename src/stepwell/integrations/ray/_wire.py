"""Packs columns of steps for another node, with their frames encoded as in the store. Knows nothing of Ray."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from stepwell._schema.convert import Array
from stepwell._schema.field import Field, fixed_size
from stepwell._tables import packing
from stepwell.integrations.ray import _spares

# For a smaller value, packing costs more than it saves.
_MIN_VALUE = 1024


class Framed(NamedTuple):
    frames: packing.PackedFrames
    row_shape: tuple[int, ...]


Column = Array | list[Any] | Framed


class Packer:
    """Remembers what suits each field. A wrong guess costs bytes, never a wrong value."""

    def __init__(self) -> None:
        self._packers: dict[tuple[str, Field], packing.FramePacker] = {}

    def pack(
        self, columns: Mapping[str, Any], fields: Mapping[str, Field], streams: Array | None = None
    ) -> dict[str, Column]:
        """Columns may have several leading axes. `streams` has a number for each row, if several take turns."""
        packed: dict[str, Column] = dict(columns)
        for name in sorted(columns, key=len):
            field, later = fields[name], f"next_{name}"
            if fixed_size(field) < _MIN_VALUE or isinstance(packed[name], Framed):
                continue
            column = columns[name]
            alike = later in columns and (fields[later].shape, fields[later].dtype) == (field.shape, field.dtype)
            names = [name, later] if alike and columns[later].shape == column.shape else [name]
            count = column.nbytes // fixed_size(field)
            order = np.arange(count) if streams is None else np.argsort(streams, kind="stable")
            if (name, field) not in self._packers:
                self._packers[name, field] = packing.FramePacker(field)
            frames = self._packers[name, field].pack([columns[part] for part in names], order)
            packed |= {part: Framed(own, column.shape[1:]) for part, own in zip(names, frames, strict=True)}
        return packed


def unpack(parts: Sequence[tuple[Mapping[str, Column], Array]], count: int) -> dict[str, Any]:
    """Columns of `count` rows that share no memory with the parts. Each part says where its first rows go."""
    columns: dict[str, Any] = {}
    for packed, rows in parts:
        for name, column in packed.items():
            if name not in columns:
                columns[name] = _empty(column, count)
            if isinstance(column, Framed):
                in_row = math.prod(column.row_shape[: -len(column.frames.field.shape)])
                packing.unpack(column.frames, columns[name], (rows[:, None] * in_row + np.arange(in_row)).reshape(-1))
            elif isinstance(column, list):
                for row, value in zip(rows.tolist(), column, strict=False):
                    columns[name][row] = _own(value)
            else:
                columns[name][rows] = column[: len(rows)]
    return columns


def _empty(column: Column, count: int) -> Any:
    if isinstance(column, Framed):
        return _spares.empty((count, *column.row_shape), column.frames.field.dtype)
    return [None] * count if isinstance(column, list) else _spares.empty((count, *column.shape[1:]), column.dtype)


def _own(value: Any) -> Any:
    """Ray's arrays are read-only views of its object store, and would pin it."""
    if isinstance(value, list):
        return [_own(part) for part in value]
    return value.copy() if isinstance(value, np.ndarray) else value
