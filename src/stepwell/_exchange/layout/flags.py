"""Finds episodes from the arrays that have a row for each step: flags, and episode numbers."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from stepwell._exchange.arrays.column import Column
from stepwell._exchange.layout import vocabulary
from stepwell._exchange.layout.entries import Entry
from stepwell._exchange.layout.runs import Runs
from stepwell._schema.convert import Array
from stepwell._tables.copying import ENDS_STREAM, FINISHES_EPISODE

_NONE = np.zeros(0, np.int64)


class Marks(NamedTuple):
    """What the flags say, as the rows that come after an end."""

    boundaries: Array
    flags: list[Entry]


def rows_where(column: Column, test: Callable[[Array], Array]) -> Array:
    found, done = [_NONE], 0
    for numbers in column.numbers():
        found.append(np.flatnonzero(test(numbers)) + done)
        done += len(numbers)
    return np.concatenate(found)


def is_flag(column: Column) -> bool:
    if not column.has_one_number_a_row:
        return False
    return column.dtype == bool or all(((numbers == 0) | (numbers == 1)).all() for numbers in column.numbers())


def true_rows(column: Column) -> Array:
    return rows_where(column, lambda numbers: numbers != 0)


def find_marks(entries: list[Entry], steps: int) -> Marks:
    per_step = (entry for entry in entries if entry.column.rows == steps and entry.column.has_one_number_a_row)
    marked = {entry: boundaries for entry in per_step if (boundaries := _boundaries(entry)) is not None}
    # d3rlpy's `episode_terminals` has the last word: its `terminals` may be true for several rows.
    marked = {entry: marked[entry] for entry in marked if entry.key == "episode_terminals"} or marked
    return Marks(np.unique(np.concatenate([_NONE, *marked.values()])), list(marked))


def _boundaries(entry: Entry) -> Array | None:
    # A table takes any number but 0 in these two for true.
    if entry.name in ("terminated", "truncated") or (entry.is_called(vocabulary.END_FLAGS) and is_flag(entry.column)):
        return true_rows(entry.column) + 1
    if entry.is_called(vocabulary.GOES_ON_FLAGS) and is_flag(entry.column):
        return rows_where(entry.column, lambda numbers: numbers == 0) + 1
    if entry.is_called(vocabulary.START_FLAGS) and is_flag(entry.column):
        return true_rows(entry.column)
    if entry.is_called({vocabulary.STEP_TYPE}):
        firsts = rows_where(entry.column, lambda step_types: step_types == 0)
        lasts = rows_where(entry.column, lambda step_types: step_types == 2)
        return np.concatenate([firsts, lasts + 1])
    return None


def runs_of_numbers(entry: Entry, entries: list[Entry]) -> Runs:
    """A number that comes back is the same episode again, unless a flag has ended that, as with an env's number."""
    steps = entry.column.rows
    starts, numbers = _changes(entry)
    distinct, streams = np.unique(numbers, return_inverse=True)
    if len(distinct) == len(numbers):
        return Runs.split_at(starts, steps)
    marks = find_marks([each for each in entries if each.is_outcome], steps)
    runs = Runs.split_at(np.concatenate([starts, marks.boundaries]), steps)
    streams = streams[np.searchsorted(starts, runs.starts, side="right") - 1]
    ends = np.where(np.isin(runs.starts + runs.lengths, marks.boundaries), FINISHES_EPISODE, 0)
    last_runs = len(streams) - 1 - np.unique(streams[::-1], return_index=True)[1]
    ends[last_runs] |= ENDS_STREAM if marks.flags else ENDS_STREAM | FINISHES_EPISODE
    return Runs(runs.lengths, ends, streams)


def rows_with_new_number(entry: Entry) -> Array:
    """Empty, if it isn't one number for each step."""
    return _changes(entry)[0] if entry.column.shape[1:] in ((), (1,)) else _NONE


def _changes(entry: Entry) -> tuple[Array, Array]:
    """The rows at which the number changes, and what it changes to."""
    column, done, last = entry.column, 0, None
    if column.shape[1:] not in ((), (1,)):
        raise ValueError(f"{entry.key!r} has the shape {column.shape}, so it isn't an episode's number for each step")
    starts, numbers = [], []
    for block in column.numbers():
        changes = np.flatnonzero(np.concatenate([[last is None or block[0] != last], block[1:] != block[:-1]]))
        starts.append(changes + done)
        numbers.append(block[changes])
        done, last = done + len(block), block[-1]
    return np.concatenate(starts), np.concatenate(numbers)
