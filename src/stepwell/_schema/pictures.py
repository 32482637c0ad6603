"""Tells the fields that hold pictures from the others."""

from stepwell._schema.field import Field, fixed_size

_MIN_SIDE = 16


def picture_axes(field: Field) -> tuple[int, int] | None:
    """The axes of its height and its width, counted from the end; or None if it is no picture, or stack of them."""
    if len(field.shape) < 2 or not fixed_size(field) or field.dtype.kind == "c":
        return None
    shape = [length or 0 for length in field.shape]
    height, width = (-2, -1) if len(shape) == 2 or shape[-3] < shape[-1] else (-3, -2)
    return (height, width) if min(shape[height], shape[width]) >= _MIN_SIDE else None
