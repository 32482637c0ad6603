"""Large arrays whose memory is used again, since fresh pages cost more than filling them."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from stepwell._native import ArrayPool
from stepwell._schema.convert import Array

# The C allocator recycles smaller arrays by itself.
_RECYCLE_FROM = 96 << 10


def new_pool(idle_bytes: int) -> ArrayPool:
    """For arrays that belong to no store. It keeps at most `idle_bytes` for later."""
    pool = ArrayPool()
    pool.set_limit(idle_bytes)
    return pool


def maker(pool: ArrayPool, shape: tuple[int, ...], dtype: Any, size: int) -> Callable[[], Array]:
    """Makes uninitialized arrays of `size` bytes."""
    # What the pool could never keep is left to the C allocator too, which may have been told to keep it.
    if not _RECYCLE_FROM <= size <= pool.limit // 2:
        return functools.partial(np.empty, shape, dtype)
    allocate = pool.allocate
    return lambda: np.ndarray(shape, dtype, allocate(size))
