"""The arrays that messages are packed into and unpacked into."""

import math
from typing import Any

import numpy as np

from stepwell._read import arrays
from stepwell._schema.convert import Array

_pool = arrays.new_pool(idle_bytes=64 << 20)


def empty(shape: tuple[int, ...], dtype: Any) -> Array:
    return arrays.maker(_pool, shape, dtype, math.prod(shape) * np.dtype(dtype).itemsize)()
