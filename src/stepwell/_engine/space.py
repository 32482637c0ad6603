"""Which parts of the data file are in use."""

from __future__ import annotations

import bisect
from array import array
from collections.abc import Iterable, Iterator

from stepwell._engine.files import PAGE

# Extents start and end at multiples of this, in the file and on their tapes.
GRAIN = 64

Piece = tuple[int, int]  # an offset in the file, and a size


def round_up(size: int, unit: int = GRAIN) -> int:
    return -(-size // unit) * unit


class Extents:
    """The pieces of the file that back one tape: its first address, then an offset and a size for each."""

    __slots__ = ("end", "numbers")

    def __init__(self, numbers: Iterable[int] = (0,)) -> None:
        self.numbers = array("Q", numbers)
        self.end = self.start + sum(self.numbers[2::2])

    @property
    def start(self) -> int:
        return self.numbers[0]

    @property
    def size(self) -> int:
        return self.end - self.start

    @property
    def file_end(self) -> int:
        """Where in the file the last piece ends."""
        return self.numbers[-2] + self.numbers[-1] if self.size else 0

    def pieces(self) -> Iterator[Piece]:
        return zip(self.numbers[1::2], self.numbers[2::2], strict=True)

    def grow(self, offset: int, size: int) -> None:
        if offset == self.file_end:
            self.numbers[-1] += size
        else:
            self.numbers.extend((offset, size))
        self.end += size

    def keep(self, start: int, end: int) -> list[Piece]:
        """Shrinks to these addresses, and returns the pieces that it lets go."""
        if not (self.start <= start <= end and (end <= self.end or start == end)):
            raise ValueError("a tape can't keep what it doesn't have")
        kept, freed, at = array("Q", [start]), [], self.start
        for offset, size in self.pieces():
            low, high = (min(max(address - at, 0), size) for address in (start, end))
            if high > low:
                kept.extend((offset + low, high - low))
            freed += [piece for piece in ((offset, low), (offset + high, size - high)) if piece[1]]
            at += size
        self.numbers, self.end = kept, end
        return freed


class Space:
    """The free pieces of the file, in order.

    A piece that was let go is `pending` until the record that says so is durable. Were it overwritten
    sooner, a power loss could leave a catalog that still points at it.
    """

    def __init__(self, length: int = PAGE, used: Iterable[Piece] = ()) -> None:
        self.length = length
        self.free: list[Piece] = []
        self.pending: list[Piece] = []
        at = PAGE
        for offset, size in (*sorted(used), (length, 0)):
            if offset < at:
                raise ValueError("extents overlap, or lie outside the file")
            if offset > at:
                self.free.append((at, offset - at))
            at = offset + size

    @property
    def pending_bytes(self) -> int:
        return sum(size for _, size in self.pending)

    @property
    def free_bytes(self) -> int:
        return sum(size for _, size in self.free)

    def taken(self) -> Iterator[Piece]:
        """The runs that are neither free nor pending."""
        at = PAGE
        for offset, size in (*sorted(self.free + self.pending), (self.length, 0)):
            if offset > at:
                yield at, offset - at
            at = offset + size

    def free_within(self, offset: int, size: int) -> Iterator[Piece]:
        """The free pieces that overlap that one, whole."""
        index = max(0, bisect.bisect(self.free, (offset + 1,)) - 1)
        while index < len(self.free) and self.free[index][0] < offset + size:
            if sum(self.free[index]) > offset:
                yield self.free[index]
            index += 1

    def take(self, offset: int, size: int) -> None:
        if size <= 0:
            raise ValueError("an extent is empty")
        if offset + size > self.length:
            self._give(self.length, offset + size - self.length)
            self.length = offset + size
        index = bisect.bisect(self.free, (offset + 1,)) - 1
        start, room = self.free[index] if index >= 0 else (0, 0)
        if offset + size > start + room:
            raise ValueError("an extent is in use twice")
        rest = ((start, offset - start), (offset + size, start + room - offset - size))
        self.free[index : index + 1] = [piece for piece in rest if piece[1]]

    def settle(self) -> None:
        while self.pending:
            self._give(*self.pending.pop())

    def used_length(self) -> int:
        return self.free[-1][0] if self.free and sum(self.free[-1]) == self.length else self.length

    def _give(self, offset: int, size: int) -> None:
        index = bisect.bisect(self.free, (offset,))
        if index < len(self.free) and self.free[index][0] == offset + size:
            size += self.free.pop(index)[1]
        if index and sum(self.free[index - 1]) == offset:
            index -= 1
            offset, size = self.free[index][0], size + self.free.pop(index)[1]
        self.free.insert(index, (offset, size))
