"""Text and other objects, as rows of bytes. A row is a packed object and then zeros, or only zeros for None."""

import numpy as np

from stepwell._schema.convert import Array
from stepwell._slots.objects import pack, unpack
from stepwell._slots.ring import Ring
from stepwell.integrations.tianshou._keys import spelled

# A wider row takes a rewrite of the table, so rows grow in large strides. Wide ones are compressed.
_LEAST_WIDTH, _GROWTH = 64, 4


def encode(name: str, objects: Array, ring: Ring) -> Array:
    packed = [b"" if value is None else pack(value, ring, f"key {spelled(name)!r}") for value in objects]
    width = _LEAST_WIDTH
    while width < max(map(len, packed), default=0):
        width *= _GROWTH
    return np.frombuffer(b"".join(each.ljust(width, b"\0") for each in packed), np.uint8).reshape(-1, width)


def decode(rows: Array, shape: tuple[int, ...], ring: Ring) -> Array:
    objects = np.empty((len(rows), *shape), object)
    for row in np.flatnonzero(rows[:, 0]).tolist():
        objects[row] = unpack(rows[row].tobytes().rstrip(b"\0"), ring)
    return objects


def widened(rows: Array, width: int) -> Array:
    return rows if rows.shape[1] == width else np.pad(rows, ((0, 0), (0, width - rows.shape[1])))
