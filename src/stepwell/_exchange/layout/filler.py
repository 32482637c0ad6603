"""Episodes of T steps that are saved as T + 1 rows, each with an observation and the reward that led to it."""

import enum
import re

import numpy as np

from stepwell._exchange.arrays.column import Cursor
from stepwell._exchange.layout import vocabulary
from stepwell._exchange.layout.entries import Entry
from stepwell._exchange.layout.runs import Runs
from stepwell._exchange.source import Account
from stepwell._schema.convert import Array
from stepwell._tables.copying import FINISHES_EPISODE

_SIGNS = {"discount", "is_first", vocabulary.STEP_TYPE}
# What else tells of the step that led to its row.
_WITH_REWARD = {"discount", "logprob", vocabulary.STEP_TYPE}
_LENGTH_IN_NAME = re.compile(r"(?:.*/)?(?:\d{8}T\d{6}|episode)[-_]\w+[-_](\d+)\.npz")
_ROWS_AT_ONCE = 1024


class Filler(enum.Enum):
    """Each value says it to the user."""

    # As DrQ-v2, and Dreamer 1 and 2, save them: a row's action also led to its observation.
    FIRST_ACTION = "Each episode's first action and reward are filler, so a step takes the next row's."
    # As DreamerV3 does: a row's action follows its observation.
    LAST_ACTION = "Each episode's first reward and last action are filler, so a step takes the next row's reward."


def find_filler(name: str, entries: list[Entry], runs: Runs) -> Filler | None:
    rows = int(runs.lengths.sum())
    per_row = [entry for entry in entries if entry.column.rows == rows]
    actions, rewards = [entry for entry in per_row if entry.is_action], [entry for entry in per_row if entry.is_reward]
    has_successors = any(entry.name.startswith("next_") or entry.column.rows > rows for entry in entries)
    if not actions or has_successors or runs.streams is not None or is_chunk(entries):
        return None
    if (stated := _LENGTH_IN_NAME.fullmatch(name)) and int(stated[1]) == rows - 1:
        return Filler.FIRST_ACTION
    firsts = runs.starts[runs.lengths > 0]
    if not any(entry.is_called(_SIGNS) for entry in per_row) or not _are_blank(rewards, firsts):
        return None
    if _are_blank(actions, firsts):
        return Filler.FIRST_ACTION
    # RLDS has these flags too, but with a `discount`, and with each reward in its action's row.
    keys, lasts = {entry.key for entry in per_row}, np.cumsum(runs.lengths)[runs.ends == FINISHES_EPISODE] - 1
    is_dreamers = bool(rewards) and {"is_first", "is_last"} <= keys and "discount" not in keys
    return Filler.LAST_ACTION if is_dreamers and len(lasts) and _are_blank(actions, lasts) else None


def doubt_filler(name: str, filler: Filler, account: Account) -> None:
    """Unless the file is named as Dreamer's and DrQ-v2's are, the zeros may be real actions and rewards."""
    if not _LENGTH_IN_NAME.fullmatch(name):
        account.doubt(
            f"its zeros suggest a file of Dreamer's or DrQ-v2's. {filler.value} "
            "If every row is a real step, use --episodes flat."
        )


def is_chunk(entries: list[Entry]) -> bool:
    """A file of DreamerV3's replay, which may begin and end anywhere in an episode."""
    return {"stepid", "is_first"} <= {entry.key for entry in entries}


def offset_of(entry: Entry, filler: Filler) -> int | None:
    """How many rows after its observation a step finds this. None if it is an observation."""
    if entry.is_called(vocabulary.START_FLAGS) or (filler is Filler.LAST_ACTION and entry.is_action):
        return 0
    return 1 if entry.is_outcome or entry.is_called(_WITH_REWARD) else None


def _are_blank(entries: list[Entry], rows: Array) -> bool:
    if any(np.dtype(entry.column.dtype).kind not in "biuf" or None in entry.column.shape for entry in entries):
        return False
    found = (Cursor(entry.column, _ROWS_AT_ONCE).take(rows) for entry in entries)
    return all(((values == 0) | (values != values)).all() for values in found)
