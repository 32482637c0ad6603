"""Finds where a flat file's episodes meet with no flag: there, `obs` isn't the previous row's `next_obs`."""

import numpy as np

from stepwell._exchange.arrays.column import Column, Cursor
from stepwell._exchange.layout.entries import Entry
from stepwell._schema import pieces
from stepwell._schema.convert import Array

Pair = tuple[Entry, Entry]
_SUCCESSORS = ("next_{}", "{}_next", "next/{}", "new_{}", "{}_new")


def find_pairs(entries: list[Entry]) -> list[Pair]:
    """A file without `obs` goes by its other pairs of X and next_X."""
    by_name = {entry.name: entry for entry in entries if _is_plain(entry.column)}
    pairs = [
        (entry, later)
        for entry in by_name.values()
        for later in (by_name.get(form.format(entry.name.removesuffix("_old"))) for form in _SUCCESSORS)
        if later and later.column.shape == entry.column.shape
    ]
    return [pair for pair in pairs if pair[0].name.partition("/")[0] == "obs"] or pairs


def find_jumps(pairs: list[Pair], boundaries: Array, piece_bytes: int) -> Array | None:
    """The rows that jump, apart from `boundaries`. None if most do: then `next_obs` was made in some other way."""
    steps = pairs[0][0].column.rows
    at_once = max(1, piece_bytes // (64 + sum(2 * entry.column.row_bytes for entry, _ in pairs)))
    cursors = [(Cursor(entry.column, at_once), Cursor(later.column, at_once)) for entry, later in pairs]
    found, count = [np.zeros(0, np.int64)], 0
    inside = steps - 1 - np.count_nonzero((boundaries > 0) & (boundaries < steps))
    for rows in pieces.of_range(range(1, steps), at_once):
        jumps = np.any([_differ(cursor.take(rows), later.take(rows - 1)) for cursor, later in cursors], axis=0)
        nearby = boundaries[slice(*np.searchsorted(boundaries, [rows[0], rows[-1] + 1]))]
        found.append(np.setdiff1d(rows[jumps], nearby))
        if (count := count + len(found[-1])) * 2 > inside:
            return None
    return np.concatenate(found)


def _is_plain(column: Column) -> bool:
    return np.dtype(column.dtype).kind in "biufc" and None not in column.shape


def _differ(one: Array, other: Array) -> Array:
    """For each row. Floats of two widths are compared in the narrower, and NaN equals itself."""
    if one.dtype.kind == other.dtype.kind == "f":
        narrower = min(one.dtype, other.dtype, key=lambda dtype: dtype.itemsize)
        with np.errstate(over="ignore"):
            one, other = one.astype(narrower, copy=False), other.astype(narrower, copy=False)
    different = (one != other) & ((one == one) | (other == other))
    return np.asarray(different.any(axis=tuple(range(1, one.ndim))))
