"""Recycles large arrays, since fresh pages cost more than filling them."""

import collections
import contextlib
import math
import weakref
from typing import Any

import numpy as np

from stepwell._schema.convert import Array

_LEAST, _MOST = 128 << 10, 32 << 20
_spares: collections.deque[Array] = collections.deque(maxlen=6)


def empty(shape: tuple[int, ...], dtype: Any) -> Array:
    size = math.prod(shape) * np.dtype(dtype).itemsize
    if not _LEAST <= size <= _MOST:
        return np.empty(shape, dtype)
    memory = _take(size)
    # NumPy's views keep the last array before a base of another type alive, so this one outlives them all.
    lease = np.frombuffer(memory.data[:size], dtype)
    weakref.finalize(lease, _spares.append, memory).atexit = False
    return lease.reshape(shape)


def _take(size: int) -> Array:
    """Takes no lock, because a finalizer may cut in anywhere."""
    with contextlib.suppress(IndexError):
        for _ in range(len(_spares)):
            if size <= len(memory := _spares.popleft()) <= 2 * size:
                return memory
            _spares.append(memory)
    return np.empty(size, np.uint8)
