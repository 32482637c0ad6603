"""Guesses from a field's shape where its frames could be."""

import math

from stepwell import _native
from stepwell._schema.field import Field, fixed_size, item_size

_MIN_FRAME = 32


def stacks(field: Field) -> list[tuple[int, int]]:
    """The ways in which the field could be a stack, as a count of frames and a run of bytes, likeliest first."""
    size, shape = fixed_size(field), [length or 0 for length in field.shape]
    found = set()
    for axis, length in enumerate(shape if _native.choose_codec(size) >= 0 else ()):
        joined = axis == 0 or length <= 4 * _native.MAX_STACK
        for count in range(2, _native.MAX_STACK + 1):
            if (length == count or (joined and length % count == 0)) and size // count >= _MIN_FRAME:
                # A whole axis is a likelier stack than part of one, and a short one than a long one.
                found.add((length, -count, math.prod(shape[axis:]) // count * item_size(field)))
    return [(-count, run) for _, count, run in sorted(found)]
