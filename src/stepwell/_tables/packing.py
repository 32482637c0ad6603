"""Encodes a column of frames as a table would, but into memory."""

from typing import NamedTuple

import numpy as np

from stepwell import _native
from stepwell._schema.convert import Array
from stepwell._schema.field import Field, item_size


class PackedFrames(NamedTuple):
    records: bytes  # X and next_X share them
    refs: Array  # a row for each value
    order: Array  # the index of the value that each of those rows stands for
    field: Field


class FramePacker:
    """For one field, and its successor. It learns what suits them from call to call, for one thread at a time."""

    def __init__(self, field: Field) -> None:
        self._field, self._native = field, _native_packer(field)

    def pack(self, columns: list[Array], order: Array) -> list[PackedFrames]:
        """Takes X, or X and next_X. `order` lists the values' indexes stream by stream, with leading axes as one."""
        now, *later = map(_as_bytes, columns)
        refs = np.empty((len(columns), len(order), _native.REF_SIZE), np.uint8)
        records = self._native.pack(now, later[0] if later else None, order, refs)
        return [PackedFrames(records, own, order, self._field) for own in refs]


def unpack(packed: PackedFrames, to: Array, places: Array) -> None:
    """Puts the first values at these indexes of `to`, whose leading axes count as one."""
    wanted = packed.order < len(places)
    _native_packer(packed.field).unpack(
        packed.records, packed.refs[wanted], places[packed.order[wanted]], _as_bytes(to)
    )


def _native_packer(field: Field) -> _native.FramePacker:
    return _native.FramePacker([length or 0 for length in field.shape], item_size(field))


def _as_bytes(array: Array) -> Array:
    return np.ascontiguousarray(array).view(np.uint8)
