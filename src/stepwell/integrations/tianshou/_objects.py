"""Text and other Python objects, as rows of bytes. A row is a pickle with zeros after it, or only zeros for None."""

import pickle

import numpy as np

from stepwell._errors import FieldError
from stepwell._schema.convert import Array
from stepwell.integrations.tianshou._keys import spelled

# A wider row takes a rewrite of the table, so rows grow in large strides. Wide ones are compressed.
_LEAST_WIDTH, _GROWTH = 64, 4


def encode(name: str, objects: Array) -> Array:
    try:
        pickles = [b"" if value is None else pickle.dumps(value, protocol=4) for value in objects]
    except (pickle.PicklingError, TypeError, AttributeError) as error:
        raise FieldError(
            f"key {spelled(name)!r}: a value that isn't numeric is stored as a pickle, and this one can't be: {error}. "
            "Leave it out of the step."
        ) from error
    width = _LEAST_WIDTH
    while width < max(map(len, pickles), default=0):
        width *= _GROWTH
    return np.frombuffer(b"".join(each.ljust(width, b"\0") for each in pickles), np.uint8).reshape(-1, width)


def decode(rows: Array, shape: tuple[int, ...]) -> Array:
    objects = np.empty((len(rows), *shape), object)
    for row in np.flatnonzero(rows[:, 0]).tolist():
        objects[row] = pickle.loads(rows[row].data)
    return objects


def widened(rows: Array, width: int) -> Array:
    return rows if rows.shape[1] == width else np.pad(rows, ((0, 0), (0, width - rows.shape[1])))
