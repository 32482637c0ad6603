"""Finds the picture in a step."""

import numpy as np

from stepwell._schema.convert import Array
from stepwell._schema.field import Field, fixed_size
from stepwell._schema.schema import Fields

_MIN_SIDE, _MAX_SIDE = 16, 320


def picture_field(fields: Fields) -> str | None:
    found = [name for name, field in fields.items() if _is_picture(field)]
    return min(found, key=lambda name: (not name.startswith("obs"), name.startswith("next_")), default=None)


def picture(value: Array) -> Array:
    """`[height, width, 1 or 3]` bytes. Of a stack, the last frame."""
    while value.ndim > 3:
        value = value[-1]
    if value.ndim == 2:
        value = value[..., None]
    elif value.shape[0] < value.shape[2]:
        value = np.moveaxis(value, 0, 2)
    skip = -(-max(value.shape[:2]) // _MAX_SIDE)
    value = value[::skip, ::skip, -1 if value.shape[2] % 3 else -3 :]
    if value.dtype == np.uint8 and value.max() > 1:
        return np.ascontiguousarray(value)
    with np.errstate(invalid="ignore"):
        value = np.nan_to_num(value.astype(np.float64), posinf=0, neginf=0) / 2
    low, high = min(0, value.min()), max(0.5, value.max())
    return np.ascontiguousarray(((value - low) / (high - low) * 255).round(), np.uint8)


def _is_picture(field: Field) -> bool:
    if len(field.shape) < 2 or not fixed_size(field) or field.dtype.kind == "c":
        return False
    shape = [length or 0 for length in field.shape[-3:]]
    return min(shape[-2:] if len(shape) == 2 or shape[0] < shape[2] else shape[:2]) >= _MIN_SIDE
