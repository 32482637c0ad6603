"""Cuts many steps into pieces, so that converting them takes little memory."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray


class Pieces:
    """Flat steps that all have `count` rows. Iterating gives a slice of the rows for each piece."""

    def __init__(self, steps: Mapping[str, Any], count: int, starts: list[int]) -> None:
        self._steps, self.count = steps, count
        self._stops = dict(zip(starts, [*starts[1:], count], strict=True))

    def __iter__(self) -> Iterator[slice]:
        return (slice(start, stop) for start, stop in self._stops.items())

    def starting_at(self, start: int) -> slice:
        return slice(start, self._stops[start])

    def take(self, rows: slice) -> dict[str, Any]:
        return {name: value[rows] for name, value in self._steps.items()}


def split(steps: Mapping[str, Any], row_bytes: Any, most: int) -> Pieces | None:
    """None if one piece will do, or if they aren't rows that can be sliced, which cleaning them whole will report.

    Args:
        row_bytes: What a row takes once it is converted: one number, or an array with one for each row.
    """
    if not all(map(can_slice, steps.values())) or len(counts := set(map(len, steps.values()))) != 1:
        return None
    count = counts.pop()
    if isinstance(row_bytes, int):
        starts = list(range(0, count, max(1, most // max(1, row_bytes))))
    else:
        piece_of_row = (np.cumsum(row_bytes) - row_bytes) // most
        starts = np.flatnonzero(np.diff(piece_of_row, prepend=-1)).tolist()
    return Pieces(steps, count, starts) if len(starts) > 1 else None


def of_range(numbers: range, size: int) -> Iterator[NDArray[Any]]:
    """Its numbers, `size` at a time."""
    return (np.arange(start, min(start + size, numbers.stop)) for start in numbers[::size])


def can_slice(value: Any) -> bool:
    return isinstance(value, list | tuple | range) or (getattr(value, "ndim", 0) > 0 and hasattr(value, "__getitem__"))
