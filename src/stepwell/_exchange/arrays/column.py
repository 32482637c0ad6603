"""An array in a file, whatever the format."""

import abc
import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any, Protocol

import numpy as np

from stepwell._schema.convert import Array

# Some rows: an array, or a list where they are text or differ in length.
Block = Any
_SCANNED_AT_ONCE = 1 << 14


class Pickled(ValueError):
    """The array holds Python objects, so it is never read."""


class Column(abc.ABC):
    """Its first axis counts its rows. A second length of None means that they differ in length."""

    shape: tuple[Any, ...]
    dtype: Any

    @abc.abstractmethod
    def blocks(self, rows: int) -> Iterator[Block]:
        """All of it, in order, about that many rows at a time. A scalar gives one block of one row."""

    @property
    def rows(self) -> int:
        return int(self.shape[0]) if self.shape else 1

    @property
    def row_bytes(self) -> int:
        return int(math.prod(self.shape[1:]) * np.dtype(self.dtype).itemsize)

    @property
    def has_one_number_a_row(self) -> bool:
        return np.dtype(self.dtype).kind in "biuf" and all(length == 1 for length in self.shape[1:])

    def numbers(self) -> Iterator[Array]:
        """For a column that has one number a row."""
        return (np.reshape(block, -1) for block in self.blocks(_SCANNED_AT_ONCE))

    def inner_blocks(self, rows: int) -> Iterator[Block]:
        """As `blocks`, with its first two axes made one."""
        for block in self.blocks(max(1, rows // self.shape[1])):
            yield block.reshape(len(block) * self.shape[1], *self.shape[2:])


class Container(Protocol):
    """A file or folder of arrays, which have keys such as "data/demo_0/actions"."""

    @property
    def keys(self) -> Sequence[str]: ...

    def column(self, key: str) -> Column:
        """Reads none of its values. Raises `Pickled`, or `ValueError` if it can't be read safely."""

    def attributes(self, group: str) -> dict[str, Any]: ...


class InMemory(Column):
    def __init__(self, values: Array) -> None:
        self._values, self.shape, self.dtype = values, values.shape, values.dtype

    def blocks(self, rows: int) -> Iterator[Block]:
        return (self._values[start : start + rows] for start in range(0, self.rows, rows))


class Merged(Column):
    """An array `[episodes, T, ...]` as one of `episodes * T` rows."""

    def __init__(self, column: Column) -> None:
        self._column, self.dtype = column, column.dtype
        self.shape = (column.shape[0] * column.shape[1], *column.shape[2:])

    def blocks(self, rows: int) -> Iterator[Block]:
        return self._column.inner_blocks(rows)


class Sliced(Column):
    """The rows `[start:stop]` of another column."""

    def __init__(self, column: Column, start: int, stop: int) -> None:
        self._column, self._start = column, start
        self.shape, self.dtype = (stop - start, *column.shape[1:]), column.dtype

    @property
    def row_bytes(self) -> int:
        return self._column.row_bytes

    def blocks(self, rows: int) -> Iterator[Block]:
        cursor, stop = Cursor(self._column, rows), self._start + self.rows
        return (cursor.take(np.arange(start, min(start + rows, stop))) for start in range(self._start, stop, rows))


class Cursor:
    """Reads a column once, from its first row to its last, and holds one block of it."""

    def __init__(self, column: Column, rows_at_once: int) -> None:
        self._blocks = column.blocks(rows_at_once)
        self._block: Block = []
        self._start = 0

    def take(self, rows: Array) -> Block:
        """`rows` rise, from no earlier than the last that was taken."""
        parts = []
        while len(rows):
            while rows[0] >= self._start + len(self._block):
                self._advance()
            count = np.searchsorted(rows, self._start + len(self._block))
            parts.append(pick(self._block, rows[:count] - self._start))
            rows = rows[count:]
        if len(parts) == 1:
            return parts[0]
        return list(itertools.chain(*parts)) if isinstance(parts[0], list) else np.concatenate(parts)

    def finish(self) -> None:
        """Reads to the end, where a zip file checks what was read against its checksum."""
        for _ in self._blocks:
            pass

    def _advance(self) -> None:
        self._start, self._block = self._start + len(self._block), []
        if (block := next(self._blocks, None)) is None:
            raise ValueError("an array is cut short")
        self._block = block


def pick(block: Block, rows: Array) -> Block:
    return [block[row] for row in rows] if isinstance(block, list) else block[rows]
