"""Episodes as DrQ-v2 and Dreamer save them.

Each row has an observation, with the action and the reward that led to it. So the first row's are filler.
"""

import re

import numpy as np

from stepwell._exchange.arrays.column import Cursor
from stepwell._exchange.layout import vocabulary
from stepwell._exchange.layout.entries import Entry
from stepwell._exchange.layout.runs import Runs

_SIGNS = {"discount", "is_first", vocabulary.STEP_TYPE}
# What else comes with the action, and not with the observation.
_WITH_ACTION = {"discount", "logprob", vocabulary.STEP_TYPE}
_LENGTH_IN_NAME = re.compile(r"(?:.*/)?(?:\d{8}T\d{6}|episode)[-_]\w+[-_](\d+)\.npz")
_ROWS_AT_ONCE = 1024


def has_filler(name: str, entries: list[Entry], runs: Runs) -> bool:
    rows = int(runs.lengths.sum())
    per_row = [entry for entry in entries if entry.column.rows == rows]
    actions = [entry for entry in per_row if entry.is_action]
    has_successors = any(entry.name.startswith("next_") or entry.column.rows > rows for entry in entries)
    # DreamerV3's chunks, which have a `stepid`, keep the action that follows each observation.
    if not actions or has_successors or runs.streams is not None or any(entry.key == "stepid" for entry in entries):
        return False
    if (stated := _LENGTH_IN_NAME.fullmatch(name)) and int(stated[1]) == rows - 1:
        return True
    outcomes = actions + [entry for entry in per_row if entry.is_reward]
    return any(entry.is_called(_SIGNS) for entry in per_row) and all(_starts_blank(entry, runs) for entry in outcomes)


def comes_with_action(entry: Entry) -> bool:
    return entry.is_outcome or entry.is_called(_WITH_ACTION)


def _starts_blank(entry: Entry, runs: Runs) -> bool:
    if np.dtype(entry.column.dtype).kind not in "biuf" or None in entry.column.shape:
        return False
    firsts = Cursor(entry.column, _ROWS_AT_ONCE).take(runs.starts[runs.lengths > 0])
    return bool(((firsts == 0) | (firsts != firsts)).all())
