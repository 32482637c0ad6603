"""Finds episodes from an array that has a row for each: offsets, or lengths. One that doesn't fit is a ValueError."""

import numpy as np

from stepwell._exchange.layout.entries import Entry
from stepwell._exchange.layout.runs import Runs
from stepwell._schema.convert import Array


def whole_numbers(entry: Entry, most_rows: int) -> Array:
    column = entry.column
    if column.has_one_number_a_row and column.dtype != bool and column.rows <= most_rows:
        values = np.concatenate([np.zeros(0, column.dtype), *column.numbers()])
        if ((values >= 0) & (values < 2**62) & (values == np.floor(values))).all():
            return values.astype(np.int64)
    raise ValueError(f"{entry.key!r}, {column.dtype} {column.shape}, isn't a whole number for each episode")


def runs_of_lengths(entry: Entry, steps: int) -> Runs:
    lengths = whole_numbers(entry, 2 * steps)
    if (total := sum(lengths.tolist())) != steps:
        raise ValueError(f"the lengths in {entry.key!r} add up to {total:,}, but there are {steps:,} steps")
    return Runs.of_lengths(lengths)


def runs_of_starts(entry: Entry, steps: int) -> Runs:
    """The first episode's 0 may be left out, and the number of steps may follow the last."""
    offsets = _offsets(entry, steps)
    if not len(offsets) or offsets[0] != 0:
        offsets = np.concatenate([[0], offsets])
    return Runs.of_lengths(np.diff(offsets if offsets[-1] == steps else np.append(offsets, steps)))


def runs_of_ends(entry: Entry, steps: int) -> Runs:
    """Each is the row after its episode. If the last is the last row, each is its episode's last row instead."""
    offsets = _offsets(entry, steps)
    if len(offsets) and offsets[-1] == steps - 1:
        offsets = offsets + 1
    elif len(offsets) and offsets[0] == 0:
        offsets = offsets[1:]
    has_rest = not len(offsets) or offsets[-1] < steps
    return Runs.of_lengths(np.diff([0, *offsets, steps] if has_rest else [0, *offsets]), last_is_cut=has_rest)


def _offsets(entry: Entry, steps: int) -> Array:
    offsets = whole_numbers(entry, 2 * steps)
    if (np.diff(offsets) < 0).any():
        raise ValueError(f"the offsets in {entry.key!r} don't rise")
    if len(offsets) and offsets[-1] > steps:
        raise ValueError(f"the offsets in {entry.key!r} go up to {offsets[-1]:,}, but there are {steps:,} steps")
    return offsets
