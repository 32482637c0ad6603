"""What HDF5's and Zarr's arrays share: they can be sliced anywhere, but decode a whole chunk for any part of it."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from stepwell._exchange.arrays.column import Block, Column
from stepwell._exchange.source import Request
from stepwell._os.sizes import show_size

# How many times the rows asked for may be read, to decode each chunk less often.
_READ_AHEAD = 8
_MAX_CHUNK_BYTES = 1 << 30


class Chunked(Column):
    def __init__(self, array: Any, chunks: tuple[int, ...] | None) -> None:
        self._array, self.shape, self.dtype = array, tuple(array.shape), array.dtype
        self._chunks = chunks or (1,) * len(self.shape)

    def blocks(self, rows: int) -> Iterator[Block]:
        if not self.shape:
            return iter([np.asarray(self._array[()])[None]])
        return (self._array[part] for part in self._slices(0, rows))

    def inner_blocks(self, rows: int) -> Iterator[Block]:
        if rows >= self.shape[1]:
            return super().inner_blocks(rows)
        return (self._array[outer, part] for outer in range(self.rows) for part in self._slices(1, rows))

    def _slices(self, axis: int, rows: int) -> Iterator[slice]:
        chunk = max(1, self._chunks[axis])
        rows = rows - rows % chunk if chunk <= rows else min(chunk, rows * _READ_AHEAD)
        return (slice(start, start + rows) for start in range(0, self.shape[axis], rows))


def check_chunk_size(chunks: tuple[int, ...], dtype: Any, request: Request) -> None:
    size = math.prod(chunks) * dtype.itemsize
    if size > max(request.ram, _MAX_CHUNK_BYTES):
        raise ValueError(f"has chunks of {show_size(size)}, which must be decoded whole, and that is more than --ram")
    if size > request.ram // 2:
        request.account.doubt("it has chunks too large for --ram. Each is decoded whole, on top of that budget.")
