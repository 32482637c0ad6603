"""Finds the pictures in a step."""

import numpy as np

from stepwell._schema.convert import Array
from stepwell._schema.pictures import picture_axes
from stepwell._schema.schema import Fields

_MAX_SIDE, _MAX_CAMERAS = 320, 16


def cameras(fields: Fields) -> list[str]:
    """The fields that hold pictures, but for those that only show the next step's."""
    found = [name for name, field in fields.items() if picture_axes(field)]
    own = [name for name in found if not name.startswith("next_") or name.removeprefix("next_") not in found]
    return sorted(own, key=lambda name: not name.startswith("obs"))[:_MAX_CAMERAS]


def side_by_side(pictures: list[Array]) -> Array:
    """In rows of two, each in a cell of the largest size."""
    height, width, channels = np.max([each.shape for each in pictures], axis=0).tolist()
    sheet = np.zeros((-(-len(pictures) // 2) * height, min(2, len(pictures)) * width, channels), np.uint8)
    for index, each in enumerate(pictures):
        sheet[index // 2 * height :, index % 2 * width :][: each.shape[0], : each.shape[1]] = each
    return sheet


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
